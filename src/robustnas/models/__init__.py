"""Models as users name them: loading, saving and export."""
