"""Networks as graphs of layers, and the ways to run them."""
