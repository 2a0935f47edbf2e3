"""The method es-crna-me on residual networks: one training that yields models of several sizes."""
