"""Benchmark tables of known results."""
