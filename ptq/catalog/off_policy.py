"""GEM and its baselines, as rows for a recipe that also offers the permanent-transient agents."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import ptq
from ptq._core.deferred import PRNGKeyArray
from ptq._core.errors import ConfigError
from ptq.catalog.gem import DEEP_GEM
from ptq.catalog.gem_continuous import ContinuousFlags, build_td3, check_n_step_td3
from ptq.catalog.gem_discrete import DiscreteFlags, build_double_dqn
from ptq.catalog.spec import AgentSpec, Task, flags_of

F = TypeVar("F")

ACTOR = ("actor_lr", "policy_delay", "noise", "target_noise", "noise_clip")
EPSILON = ("epsilon_start", "epsilon_end", "epsilon_horizon", "filters")
_LEARNER = (
    "width",
    "depth",
    "layer_norm",
    "lr",
    "minibatches",
    "batch_size",
    "replay_capacity",
    "learn_after",
)


def off_policy_agents(
    build_continuous_gem: Callable[..., ptq.AbstractAgent],
    build_discrete_gem: Callable[..., ptq.AbstractAgent],
) -> tuple[AgentSpec, ...]:
    """The rows. `gem` is whichever of the two suits the task's actions."""

    def build_gem(c: Any, task: Task, key: PRNGKeyArray) -> ptq.AbstractAgent:
        if task.continuous:
            return build_continuous_gem(_continuous(c), task, key)
        return build_discrete_gem(_discrete(c), task, key)

    return (
        AgentSpec(
            name="gem",
            summary="Generalizable Episodic Memory, for either kind of action",
            settings=(*_LEARNER, *DEEP_GEM, *ACTOR, *EPSILON),
            build=build_gem,
        ),
        AgentSpec(
            name="td3",
            summary="An actor, and twin critics with one-step targets",
            settings=(*_LEARNER, *ACTOR, "tau"),
            build=_build_td3,
        ),
        AgentSpec(
            name="n-step-td3",
            summary="TD3 with n-step targets",
            settings=(*_LEARNER, *ACTOR, "tau", "max_horizon"),
            build=_build_td3,
            check=check_n_step_td3,
        ),
        AgentSpec(
            name="double-dqn",
            summary="DQN with double Q-learning's targets",
            settings=(*_LEARNER, *EPSILON, "target_every"),
            build=lambda c, task, key: build_double_dqn(_discrete(c), task, key),
        ),
    )


def _build_td3(c: Any, task: Task, key: PRNGKeyArray) -> ptq.TD3:
    if not task.continuous:
        raise ConfigError(
            f"{c.agent} needs continuous actions, and those of {c.env} are discrete: choose "
            "another --agent, such as gem, dqn or ptq-memory"
        )
    return build_td3(_continuous(c), task, key)


def _continuous(c: Any) -> ContinuousFlags:
    flags = _as_group(ContinuousFlags, c, width=(c.width,))
    flags.check()
    return flags


def _discrete(c: Any) -> DiscreteFlags:
    return _as_group(DiscreteFlags, c, filters=c.filters or DiscreteFlags.filters)


def _as_group(group: type[F], c: Any, **own: Any) -> F:
    """A group of flags, with the values that the settings have under the same names."""
    shared = set(flags_of(group)) & set(flags_of(type(c)))
    return group(**{name: getattr(c, name) for name in shared} | own)
