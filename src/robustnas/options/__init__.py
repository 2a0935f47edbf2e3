"""Every command's options, declared once. Nothing here imports torch, so that `--help` is quick."""
