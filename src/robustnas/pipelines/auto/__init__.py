"""The default method: a known good shape, fitted to the limits, the data and the time."""
