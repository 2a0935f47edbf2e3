"""The public functions. Each declares its options, parses them into objects, and calls one pipeline.

A command imports its pipeline when it is called, so that `--help` starts without torch.
"""
