"""Holding a changing environment at one task, and its drifting parameters at one level."""

import itertools
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from ptq._core.errors import ArgumentError
from ptq._core.trees import replace
from ptq.envs.base import AbstractEnvironment
from ptq.envs.changing import ChangingRules
from ptq.envs.drifting import Drifting, DriftState
from ptq.envs.drifts import Ramp

Levels = Mapping[str, float]  # By the name of the parameter.


def held(
    env: AbstractEnvironment, task: int | None, level: float | Levels | None
) -> tuple[AbstractEnvironment, dict[str, Any]]:
    """The environment that stays as it is, and the `task` and `level` that it stays at.

    Raises:
        ConfigError: It changes in a way for which nothing is given, or does not in one that is.
    """
    names = [_short_name(node) for node in _drifting(env)]
    if isinstance(level, Mapping):
        levels = dict(level)
    else:
        levels = {} if level is None else {name: float(level) for name in names[:1] or [""]}
    if levels.keys() != set(names):
        drifts = f"{' and '.join(names)} drifts" if names else "nothing drifts"
        raise ArgumentError(
            f"in this environment {drifts}, and `level` must give the value of just that",
            level="--level",
        )
    env = _at_levels(env, levels)
    described: dict[str, Any] = {"level": levels} if levels else {}

    if not has_tasks(env):
        if task:
            raise ArgumentError("this environment has one task, so `task` is 0", task="--task")
        return env, described
    if task is None:
        raise ArgumentError(
            "this environment's task changes: give the number of the one to score as `task`",
            task="--task",
        )
    return _at_task(env, task), described | {"task": task}


def has_tasks(env: AbstractEnvironment) -> bool:
    """Whether it has several tasks or regimes. The levels of a drift are none."""
    return len(_without_drift(env).held_tasks()) > 1


def still_drifts(env: AbstractEnvironment) -> bool:
    return any(not _is_level(node.path) for node in _drifting(env))


def levels_in(env: AbstractEnvironment, states: Any) -> dict[str, float]:
    """The value of each drifting parameter in the first of these states of the environment."""
    values = [float(np.ravel(state.value)[0]) for state in _nested(states, DriftState, "inner")]
    # The tasks of a sequence without restarts share one state.
    pairs = zip(_drifting(env), itertools.cycle(values), strict=False)
    return {_short_name(node): value for node, value in pairs}


def _at_task(env: AbstractEnvironment, task: int) -> AbstractEnvironment:
    """As `held_task`, but through wrappers, since regimes that never return are not all listed."""
    regimes = _nested(env, ChangingRules, "env")
    if not regimes:
        return env.held_task(task)

    def hold(node: Any) -> Any:
        return node.held_task(task) if node is regimes[0] else node

    return jax.tree.map(hold, env, is_leaf=lambda node: node is regimes[0])


def _at_levels(env: AbstractEnvironment, levels: Levels) -> AbstractEnvironment:
    def hold(node: Any) -> Any:
        if not isinstance(node, Drifting):
            return node
        path = Ramp({0: levels[_short_name(node)]})
        return replace(node, env=_at_levels(node.env, levels), path=path)

    return jax.tree.map(hold, env, is_leaf=_is_drifting) if levels else env


def _without_drift(env: AbstractEnvironment) -> AbstractEnvironment:
    def unwrap(node: Any) -> Any:
        return _without_drift(node.env) if isinstance(node, Drifting) else node

    return jax.tree.map(unwrap, env, is_leaf=_is_drifting)


def _drifting(env: AbstractEnvironment) -> list[Drifting]:
    return _nested(env, Drifting, "env")


def _nested(tree: Any, kind: type, inner: str) -> list[Any]:
    """The nodes of this class, each before those within its field `inner`."""
    found = []
    for node in jax.tree.leaves(tree, is_leaf=lambda node: isinstance(node, kind)):
        if isinstance(node, kind):
            found += [node, *_nested(getattr(node, inner), kind, inner)]
    return found


def _is_drifting(node: Any) -> bool:
    return isinstance(node, Drifting)


def _is_level(path: Any) -> bool:
    return isinstance(path, Ramp) and len(path.steps) == 1


def _short_name(node: Drifting) -> str:
    return node.parameter.rpartition(".")[2]
