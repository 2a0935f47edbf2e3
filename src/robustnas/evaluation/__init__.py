"""Accuracy under attack, streamed over a set of images."""
