"""Flags and config files, and training as they say."""
