"""Parts as a stored run had them, where a constructor's default has changed since."""

from collections.abc import Mapping
from typing import Any, TypeVar

import jax

from ptq._core.arrays import dotted
from ptq._core.trees import replace
from ptq.envs.base import AbstractEnvironment
from ptq.envs.drifting import Drifting
from ptq.permanent.norm import AbstractNorm, BatchRenorm, RunningNorm
from ptq.store import migrations

T = TypeVar("T")

_CHANGED_DEFAULTS = 3  # The revision that changed them.
_DERIVED = ("total_mass", "polemass_length")  # Of CartPole's parameters.


def as_stored(part: T, stored: Mapping[str, Any] | None) -> T:
    """An agent or an environment, as the run whose `config.json` this is built it."""
    if stored is None or migrations.revision_of(stored) >= _CHANGED_DEFAULTS:
        return part
    if isinstance(part, AbstractEnvironment):
        return _with_stored_physics(_without_deriving(part), stored["parts"])
    return _with_ioffes_norm(part) if "BatchRenorm" in stored["parts"].values() else part


def _with_ioffes_norm(agent: T) -> T:
    """It was built both by name and by default. Today's parts for those have the same arrays."""

    def restored(node: Any) -> Any:
        if isinstance(node, BatchRenorm):
            return replace(node, form="ioffe")
        if isinstance(node, RunningNorm) and node.gain is not None:
            blank = BatchRenorm(1, form="ioffe")
            return replace(blank, gain=node.gain, bias=node.bias, moments=node.moments)
        return node

    return jax.tree.map(restored, agent, is_leaf=lambda node: isinstance(node, AbstractNorm))


def _without_deriving(env: T) -> T:
    """A drift moved its one parameter, and no other."""

    def restored(node: Any) -> Any:
        if not isinstance(node, Drifting):
            return node
        return replace(node, env=_without_deriving(node.env), derives=False)

    return jax.tree.map(restored, env, is_leaf=lambda node: isinstance(node, Drifting))


def _with_stored_physics(env: T, parts: Mapping[str, str]) -> T:
    """Derived parameters kept their defaults when the others were set."""

    def restored(path: Any, leaf: Any) -> Any:
        name = f"env.{dotted(path)}"
        is_derived = name.rpartition(".")[2] in _DERIVED and type(leaf) is float
        return float(parts[name]) if is_derived and name in parts else leaf

    return jax.tree.map_with_path(restored, env)
