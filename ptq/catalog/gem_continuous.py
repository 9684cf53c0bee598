"""The flags and parts of GEM for continuous actions, and its baseline, TD3."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

import ptq
from ptq._core.deferred import PRNGKeyArray, jax
from ptq._core.errors import ConfigError
from ptq.catalog.gem import OffPolicyFlags, TargetFlags
from ptq.catalog.network import Depth
from ptq.catalog.optimizer import transformation
from ptq.catalog.spec import AgentSpec, Task
from ptq.cli.numbers import Count, Rate


@dataclass(frozen=True, kw_only=True)
class ActorFlags(TargetFlags):
    help_title: ClassVar[str] = "actor and critic"

    actor_lr: Rate | None = None
    """The actor's learning rate. By default --lr."""
    policy_delay: Count = 2
    """Critic updates per actor update."""
    noise: Rate = 0.1
    """The standard deviation of the exploration noise on actions, which span -1 to 1. Until
    learning starts, actions are random."""
    target_noise: Rate = 0.2
    """The standard deviation of the target policy smoothing noise."""
    noise_clip: Rate = 0.5
    """The limit of the target policy smoothing noise."""


@dataclass(frozen=True, kw_only=True)
class ContinuousFlags(ActorFlags, OffPolicyFlags):
    help_title: ClassVar[str] = "actor and critic"

    width: tuple[Count, ...] = (400, 300)
    """Units in each hidden layer, or one number for them all."""
    depth: Depth = 2
    """Number of hidden layers."""

    def check(self) -> None:
        super().check()
        if len(self.width) not in (1, self.depth):
            raise ConfigError(f"--width lists {len(self.width)} layers, and --depth {self.depth}")
        if self.minibatches % self.policy_delay:
            raise ConfigError(f"--policy-delay must divide --minibatches ({self.minibatches})")


def make_actor_critic(
    c: ContinuousFlags, task: Task, key: PRNGKeyArray, num_critics: int
) -> ptq.ActorCritic:
    widths = c.width * c.depth if len(c.width) == 1 else c.width

    def network(key: PRNGKeyArray, *, inputs: int, outputs: int) -> ptq.PermanentMLP:
        return ptq.PermanentMLP(
            obs_size=inputs,
            num_actions=outputs,
            width=widths,
            depth=c.depth,
            input_norm="none",
            layer_norm=c.layer_norm,
            key=key,
        )

    keys = jax.random.split(key, 1 + num_critics)
    actor = network(keys[0], inputs=task.layout.size, outputs=task.num_actions)
    critic_inputs = task.layout.size + task.num_actions
    critics = [network(critic_key, inputs=critic_inputs, outputs=1) for critic_key in keys[1:]]
    actor_optimizer = None
    if c.actor_lr is not None:
        actor_optimizer = ptq.Optimizer(transformation("adam"), c.actor_lr)
    return ptq.ActorCritic(
        actor,
        critics,
        optimizer=c.optimizer,
        actor_optimizer=actor_optimizer,
        policy_delay=c.policy_delay,
        target_noise=c.target_noise,
        noise_clip=c.noise_clip,
    )


def make_replay(c: ContinuousFlags, task: Task) -> ptq.Replay:
    return ptq.Replay(
        obs_size=task.layout.size,
        capacity=c.replay_capacity,
        num_envs=c.num_envs,
        action_size=task.num_actions,
    )


def make_noise(c: ContinuousFlags) -> ptq.GaussianNoise:
    return ptq.GaussianNoise(scale=c.noise, random_steps=float(c.learn_after))


def build_td3(c: ContinuousFlags, task: Task, key: PRNGKeyArray) -> ptq.TD3:
    return ptq.TD3(
        make_actor_critic(c, task, key, num_critics=2),
        make_replay(c, task),
        period=c.period,
        minibatches=c.minibatches,
        batch_size=c.batch_size,
        max_horizon=c.max_horizon or 1,
        tau=c.tau,
        learn_after=c.learn_after,
        gamma=c.gamma,
        exploration=make_noise(c),
    )


def check_n_step_td3(c: ContinuousFlags) -> None:
    if c.max_horizon is None:
        raise ConfigError("n-step-td3 needs a --max-horizon")


AGENTS = (
    AgentSpec(
        name="td3",
        family="gem_continuous",
        summary="An actor, and twin critics with one-step targets",
        settings=("tau",),
        defaults={"tau": 0.005, "max_horizon": None},
        build=build_td3,
    ),
    AgentSpec(
        name="n-step-td3",
        family="gem_continuous",
        summary="TD3 with n-step targets",
        settings=("max_horizon", "tau"),
        defaults={"tau": 0.005},
        build=build_td3,
        check=check_n_step_td3,
    ),
)
