"""Trains several candidates under one recipe, over several seeds, and sums them up."""
