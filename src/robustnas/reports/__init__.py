"""The sections of each kind of result, and their renderers for a page, a terminal and a notebook."""
