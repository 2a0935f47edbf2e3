"""What a layer can do: one class an operation."""
