"""What each command prints. A module is named as its options' is, and has `summary(result)`."""
