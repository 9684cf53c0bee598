"""Libraries that take seconds to import, for the modules that `--help` needs.

Each is imported when one of its names is first used.
"""

import importlib
from typing import TYPE_CHECKING, Any

__all__ = ["PRNGKeyArray", "compilation_cache", "eqx", "jax", "multihost_utils", "optax"]


class _Deferred:
    """Stands for a module, and imports it when an attribute is asked for."""

    def __init__(self, module: str) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        return getattr(importlib.import_module(self._module), name)


if TYPE_CHECKING:
    import equinox as eqx
    import jax
    import optax
    from jax.experimental import multihost_utils
    from jax.experimental.compilation_cache import compilation_cache
    from jaxtyping import PRNGKeyArray
else:
    PRNGKeyArray = Any  # For annotations only.
    eqx = _Deferred("equinox")
    jax = _Deferred("jax")
    optax = _Deferred("optax")
    multihost_utils = _Deferred("jax.experimental.multihost_utils")
    compilation_cache = _Deferred("jax.experimental.compilation_cache.compilation_cache")
