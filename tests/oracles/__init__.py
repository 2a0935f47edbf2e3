"""Plain implementations that share no code with the package. Tests and benchmarks compare against them."""
