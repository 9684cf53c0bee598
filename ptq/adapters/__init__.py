"""Adapters, which infer the current regime and translate between it and a learner."""

import ptq._core.shapes  # noqa: F401
