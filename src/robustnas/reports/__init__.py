"""The HTML page, figures and paper-style tables."""
