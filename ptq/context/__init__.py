"""Contexts: short vectors that describe how the task is now, and how they are inferred."""

import ptq._core.shapes  # noqa: F401
