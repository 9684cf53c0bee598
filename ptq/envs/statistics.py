"""What becomes of a wrapper's normalisation statistics outside training."""

import contextlib
import warnings
from collections.abc import Iterator
from typing import Any

import jax

from ptq.envs.base import AbstractEnvironment
from ptq.envs.gymnasium import Gymnasium
from ptq.envs.gymnax import Gymnax
from ptq.envs.gymnax_layers import stateful_wrappers


@contextlib.contextmanager
def evaluating(env: AbstractEnvironment, quietly: bool = False) -> Iterator[None]:
    """Use the statistics that training left, and warn of any that cannot be had."""
    with contextlib.ExitStack() as stack:
        with warnings.catch_warnings(action="ignore") if quietly else contextlib.nullcontext():
            _warn_of_fresh_wrappers(env)
            for adapter in _adapters(env, Gymnasium):
                stack.enter_context(adapter.host.evaluating())
        yield


@contextlib.contextmanager
def untouched(env: AbstractEnvironment) -> Iterator[None]:
    """Afterwards, put the statistics back as they were."""
    with contextlib.ExitStack() as stack:
        for adapter in _adapters(env, Gymnasium):
            stack.enter_context(adapter.host.untouched())
        yield


def _warn_of_fresh_wrappers(env: AbstractEnvironment) -> None:
    for adapter in _adapters(env, Gymnax):
        names = stateful_wrappers(adapter.game, adapter.params)
        if names:
            warnings.warn(
                f"the state of {' and '.join(names)} starts afresh, so any normalisation "
                "statistics in it are not those of training",
                stacklevel=1,
            )


def _adapters(env: AbstractEnvironment, kind: type) -> list[Any]:
    """Those of this class, inside any of ptq's wrappers and sequences."""
    nodes = jax.tree.leaves(env, is_leaf=lambda node: isinstance(node, kind))
    return [node for node in nodes if isinstance(node, kind)]
