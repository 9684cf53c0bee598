"""The training loop, the run folder and the command line."""
