"""Gradient steps, and the rates and regularisers that go with them."""

import ptq._core.shapes  # noqa: F401
