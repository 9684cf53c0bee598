"""Flags, config files and studies."""
