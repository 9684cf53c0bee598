"""Importing this has the signatures of the parts checked, and those of no other package.

The checks run while JAX traces, so compiled steps pay nothing.
"""

# A library that is first imported under the hook is compiled anew, and in a read-only installation
# on every start.
import beartype  # noqa: F401
import equinox  # noqa: F401
import optax  # noqa: F401
from jaxtyping import install_import_hook

_PARTS = (
    "features",
    "transient",
    "permanent",
    "consolidation",
    "context",
    "agents",
    "gem",
    "rules",
    "optim",
    "adapters",
    "contrib",
    "envs",
)

install_import_hook([f"ptq.{name}" for name in _PARTS], "beartype.beartype")
