"""The Python API: one job a command."""
