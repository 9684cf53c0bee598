"""Targets, reward transforms, exploration and replay."""

import ptq._core.shapes  # noqa: F401
