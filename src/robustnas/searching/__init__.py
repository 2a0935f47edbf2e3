"""The search itself: the loop, its limits, races among favourites, and results."""
