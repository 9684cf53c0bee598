"""State that is in no array of a run, such as a wrapper's normalisation statistics."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import jax

from ptq._core.errors import ConfigError
from ptq.envs.base import AbstractEnvironment
from ptq.envs.gymnasium.adapter import Gymnasium
from ptq.envs.gymnasium.host import Host
from ptq.envs.gymnax.adapter import Gymnax
from ptq.envs.gymnax.layers import stateful_wrappers
from ptq.envs.lasting_state import remembers_earlier_episodes


@contextlib.contextmanager
def evaluating(env: AbstractEnvironment, untrained: bool = False) -> Iterator[None]:
    """Use the statistics that training left, and refuse any that cannot be had."""
    _refuse_fresh_statistics(env)
    with contextlib.ExitStack() as stack:
        for adapter in _adapters(env, Gymnasium):
            stack.enter_context(adapter.host.evaluating(untrained))
        yield


def python_state(envs: Sequence[AbstractEnvironment]) -> list[Any]:
    """What a checkpoint needs of these environments' Python objects."""
    return [host.snapshot() for host in _hosts(envs)]


def restore_python_state(
    envs: Sequence[AbstractEnvironment], stored: list[Any] | None, allow_inexact: bool
) -> None:
    """The inverse of `python_state`. A checkpoint from before that was kept gives `None`."""
    hosts = _hosts(envs)
    if stored is None or len(stored) != len(hosts):
        stored = [None] * len(hosts)
    for host, snapshot in zip(hosts, stored, strict=True):
        host.restore(snapshot, allow_inexact)


def _hosts(envs: Sequence[AbstractEnvironment]) -> list[Host]:
    hosts = [adapter.host for env in envs for adapter in _adapters(env, Gymnasium)]
    return list(dict.fromkeys(hosts))  # Seeds may share one.


@contextlib.contextmanager
def untouched(env: AbstractEnvironment) -> Iterator[None]:
    """Afterwards, put the statistics back as they were."""
    with contextlib.ExitStack() as stack:
        for adapter in _adapters(env, Gymnasium):
            stack.enter_context(adapter.host.untouched())
        yield


def _refuse_fresh_statistics(env: AbstractEnvironment) -> None:
    for adapter in _adapters(env, Gymnax):
        names = stateful_wrappers(adapter.game, adapter.params)
        if names and remembers_earlier_episodes(adapter):
            raise ConfigError(
                f"the state of {' or '.join(names)} outlives episodes, and would start afresh in "
                "an evaluation, so the agent would see other values than it learned on: normalise "
                'with input_norm="running" instead'
            )


def _adapters(env: AbstractEnvironment, kind: type) -> list[Any]:
    """Those of this class, inside any of ptq's wrappers and sequences."""
    nodes = jax.tree.leaves(env, is_leaf=lambda node: isinstance(node, kind))
    return [node for node in nodes if isinstance(node, kind)]
