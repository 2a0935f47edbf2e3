"""Ways to measure a candidate architecture."""
