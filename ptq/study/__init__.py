"""Studies: grids of runs, their jobs, and hyperparameter searches."""
