"""Errors, settings, the registry, seeds and file handling that every layer uses."""
