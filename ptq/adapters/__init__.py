"""Transients that hold what is true now, and stand between a changing world and a learner."""

import ptq._core.shapes  # noqa: F401
