"""Observations to vectors or token sets."""
