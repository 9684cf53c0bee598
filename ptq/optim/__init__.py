"""Gradient steps, with their schedules and regularisers."""

import ptq._core.shapes  # noqa: F401
