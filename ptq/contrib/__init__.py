"""Parts that were made for one benchmark. The rest of ptq does not depend on them."""

import ptq._core.shapes  # noqa: F401
