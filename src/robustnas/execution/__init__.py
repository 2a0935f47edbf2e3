"""Where candidates are measured: this process, local workers or a Ray cluster."""
