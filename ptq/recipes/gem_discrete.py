"""Learn MinAtar or Atari with GEM or double DQN."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import ptq
from ptq._core.deferred import jax
from ptq.catalog import gem
from ptq.catalog.gem_settings import DiscreteConfig
from ptq.catalog.learner import build_agent
from ptq.catalog.spec import task_of
from ptq.cli.numbers import Fraction, StepCount
from ptq.recipes._shared.envs import check_options, sticky_by_name, sticky_env
from ptq.recipes._shared.launch import launch

if TYPE_CHECKING:
    from jaxtyping import PRNGKeyArray

__all__ = ["Config", "build", "main"]

_ATARI = {
    "filters": (32, 64, 64),
    "kernels": (8, 4, 3),
    "strides": (4, 2, 1),
    "width": 512,
    "clip_rewards": True,
}
_QUICK = {
    "steps": 100_000,
    "log_every": 4000,
    "period": 400,
    "minibatches": 100,
    "batch_size": 32,
    "replay_capacity": 20_000,
    "learn_after": 2000,
    "epsilon_horizon": 20_000,
}


@dataclass(frozen=True, kw_only=True)
class Config(DiscreteConfig):
    """Learn the game named by --env. The settings are the paper's, and Rainbow's where it gives
    none. An Atari game brings the usual larger network, and clips rewards for learning.
    `--preset quick` is sized for MinAtar on a CPU."""

    presets: ClassVar[dict[str, dict[str, Any]]] = {"paper": {"sticky": 0.0}, "quick": _QUICK}
    cpu_presets: ClassVar[tuple[str, ...]] = ("quick",)

    env: str = "Breakout-MinAtar"
    """A name of gymnax's, an Atari game such as ALE/Pong-v5, or gymnasium/NAME."""
    env_options: dict[str, Any] | None = None
    """Options of the environment's constructor, or gymnax's parameters, such as size=5."""
    sticky: Fraction = 0.0
    """The chance that the last action is repeated: on each step, or for Atari on each frame.
    ALE's -v5 names mean 0.25, but the paper's preset has 0, as Rainbow's protocol does."""

    steps: StepCount = 1_000_000

    @property
    def task_name(self) -> str:
        return self.env

    @classmethod
    def defaults(cls, chosen: Mapping[str, Any]) -> dict[str, Any]:
        name = chosen.get("env", cls.env)
        atari = _ATARI if name.startswith("ALE/") else {}
        return atari | sticky_by_name(name) | super().defaults(chosen)

    def check(self) -> None:
        super().check()
        check_options(self.env_options)


def build(c: Config, key: PRNGKeyArray) -> tuple[ptq.AbstractAgent, ptq.envs.AbstractEnvironment]:
    """The agent and the environment. GEM is put together here in full."""
    env = sticky_env(c.env, c.sticky, options=c.env_options)
    if c.agent != "gem":
        return build_agent(c, env, key), env  # A baseline, from the table of agents.

    task = task_of(env)
    agent = ptq.DiscreteGEM(
        twins=[gem.make_q_network(c, task, twin_key) for twin_key in jax.random.split(key)],
        optimizer=c.optimizer,
        replay=gem.make_discrete_replay(c, task),
        planner=ptq.Planner(c.max_horizon, floor=c.floor),
        period=c.period,
        minibatches=c.minibatches,
        batch_size=c.batch_size,
        tau=c.tau,
        under_weight=c.under_weight,
        learn_after=c.learn_after,
        gamma=c.gamma,
        exploration=gem.make_epsilon_greedy(c),
    )
    return agent, env


def main(args: Sequence[str] | None = None) -> None:
    """Run the recipe with these flags, or with the command line's."""
    launch("gem_discrete", Config, build, args)


if __name__ == "__main__":
    main()
