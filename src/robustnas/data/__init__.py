"""Labelled images: reading them, splitting them and saying what was read."""

DEFAULT_DATA = "fashion-mini"
