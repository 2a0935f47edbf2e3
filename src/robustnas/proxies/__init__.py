"""Training-free scores. Higher is always better."""
