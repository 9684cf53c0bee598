"""Parts put together."""

import ptq._core.shapes  # noqa: F401
