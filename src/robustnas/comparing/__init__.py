"""Trains several entrants under one recipe, over several seeds, and sums them up."""
