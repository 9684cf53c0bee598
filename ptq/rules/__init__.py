"""Targets, schedules, exploration, optimisation and consolidation."""
