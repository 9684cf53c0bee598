"""Observations to vectors or token sets."""

import ptq._core.shapes  # noqa: F401
