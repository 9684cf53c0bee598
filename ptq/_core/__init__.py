"""Helpers that know no part."""
