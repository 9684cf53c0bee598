"""Fast learners, updated after every transition."""

import ptq._core.shapes  # noqa: F401
