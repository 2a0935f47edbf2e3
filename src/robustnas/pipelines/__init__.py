"""What each command does, given objects. Nothing here sees an option or parses a user's text."""
