"""Slow learners, trained by gradient steps."""

import ptq._core.shapes  # noqa: F401
