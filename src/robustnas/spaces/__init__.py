"""Search spaces and named architectures."""
