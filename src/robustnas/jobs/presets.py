"""Moved to robustnas.presets."""

from robustnas.presets import sized_recipe as sized_recipe
