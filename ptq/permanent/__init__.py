"""Slow learners, trained by gradient steps."""
