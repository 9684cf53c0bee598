"""The presets that are too long to stand in a recipe, or that several recipes share."""
