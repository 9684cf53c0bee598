"""The training loop, and what a run logs as it goes."""
