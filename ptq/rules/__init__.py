"""Targets, schedules, exploration, optimisation and consolidation."""

import ptq._core.shapes  # noqa: F401
