"""The flags and parts of GEM for discrete actions, and its baseline, double DQN."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

import ptq
from ptq._core.deferred import PRNGKeyArray
from ptq.catalog.exploration import EpsilonFlags, make_epsilon_greedy
from ptq.catalog.gem import Delay, OffPolicyFlags
from ptq.catalog.network import Depth
from ptq.catalog.replay import fits_bytes
from ptq.catalog.spec import AgentSpec, Task
from ptq.cli.numbers import Count, Fraction, StepCount


@dataclass(frozen=True, kw_only=True)
class DiscreteFlags(OffPolicyFlags, EpsilonFlags):
    help_title: ClassVar[str] = "learning"

    filters: tuple[Count, ...] = (16,)
    """Channels of each convolution, for observations with a grid."""
    kernels: tuple[Count, ...] | None = None
    """The kernel size of each convolution. By default 3."""
    strides: tuple[Count, ...] | None = None
    """The stride of each convolution. By default 1."""
    width: Count = 128
    """Units in each dense hidden layer."""
    depth: Depth = 1
    """Number of dense hidden layers."""
    clip_rewards: bool = False
    """Learn from rewards clipped to -1 and 1. The logs hold the unclipped rewards."""
    target_every: Count = 1000
    """Steps between updates of double DQN's target network."""

    learn_after: Delay = 20_000
    epsilon_start: Fraction = 1.0
    epsilon_end: Fraction | None = 0.01
    epsilon_horizon: StepCount = 62_500


def make_q_network(c: DiscreteFlags, task: Task, key: PRNGKeyArray) -> ptq.AbstractPermanent:
    """Dense layers, after convolutions if the task has a grid."""
    if not task.layout.cell:
        return ptq.PermanentMLP(
            obs_size=task.layout.size,
            num_actions=task.num_actions,
            width=c.width,
            depth=c.depth,
            input_norm="none",
            layer_norm=c.layer_norm,
            key=key,
        )
    return ptq.PermanentConv(
        task.layout,
        num_actions=task.num_actions,
        filters=c.filters,
        width=c.width,
        depth=c.depth,
        kernel=c.kernels or 3,
        stride=c.strides or 1,
        input_norm="none",
        layer_norm=c.layer_norm,
        key=key,
    )


def make_replay(c: DiscreteFlags, task: Task) -> ptq.Replay:
    return ptq.Replay(
        obs_size=task.layout.size,
        capacity=c.replay_capacity,
        num_envs=c.num_envs,
        as_bytes=fits_bytes(task.layout),
        frames=task.frames,
        clip_rewards=c.clip_rewards,
    )


def build_double_dqn(c: DiscreteFlags, task: Task, key: PRNGKeyArray) -> ptq.DQN:
    return ptq.DQN(
        make_q_network(c, task, key),
        c.optimizer,
        make_replay(c, task),
        period=c.period,
        minibatches=c.minibatches,
        batch_size=c.batch_size,
        target_every=c.target_every,
        double=True,
        learn_after=c.learn_after,
        gamma=c.gamma,
        exploration=make_epsilon_greedy(c),
    )


AGENTS = (
    AgentSpec(
        name="double-dqn",
        family="gem_discrete",
        summary="DQN with double Q-learning's targets",
        settings=("target_every",),
        build=build_double_dqn,
    ),
)
