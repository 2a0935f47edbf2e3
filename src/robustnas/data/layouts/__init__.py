"""The forms in which people keep images, one file a form."""
