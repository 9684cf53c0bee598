"""The permanent-transient agent, its baselines, and the base class of wrappers."""

import ptq._core.shapes  # noqa: F401
