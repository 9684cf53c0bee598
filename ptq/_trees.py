"""The old home of `ptq._core.trees`, which users' parts had to import. Use `ptq.replace`."""

from ptq._core.trees import *  # noqa: F403
