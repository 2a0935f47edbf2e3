"""Threats, the gradient loop, attacks and suites."""
