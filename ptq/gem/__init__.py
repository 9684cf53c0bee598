"""Generalizable Episodic Memory (Hu et al., 2021): its planner, agents and baselines."""

import ptq._core.shapes  # noqa: F401
