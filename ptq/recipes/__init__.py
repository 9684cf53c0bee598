"""Runnable experiments: `python -m ptq.recipes.<name>`."""
