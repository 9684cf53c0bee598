"""Rules that move knowledge from the transient part into the permanent part."""

import ptq._core.shapes  # noqa: F401
