"""What `run` can do to find and train a network. A method is one record."""
