"""Learn continuous control with GEM, TD3 or n-step TD3."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import ptq
from ptq.catalog import gem
from ptq.catalog.gem_settings import ContinuousConfig
from ptq.catalog.learner import build_agent
from ptq.catalog.spec import task_of
from ptq.cli.numbers import Count, StepCount
from ptq.recipes._shared.envs import check_options
from ptq.recipes._shared.launch import launch

if TYPE_CHECKING:
    from jaxtyping import PRNGKeyArray

__all__ = ["Config", "build", "main"]

_HORIZONS = {"Ant": 1000, "HalfCheetah": 1000, "Swimmer": 1000}
_QUICK = {"steps": 15_000, "width": (64,), "learn_after": 1000, "log_every": 1000}
_SMALL = {"steps": 200_000, "width": (128,), "learn_after": 10_000, "replay_capacity": 50_000}


@dataclass(frozen=True, kw_only=True)
class Config(ContinuousConfig):
    """Learn the task named by --env, with the paper's settings. The baselines have GEM's networks,
    buffer and gradient steps. `--preset quick` is sized for Pendulum, and `--preset small` for a
    MuJoCo body on a CPU."""

    presets: ClassVar[dict[str, dict[str, Any]]] = {"paper": {}, "small": _SMALL, "quick": _QUICK}
    cpu_presets: ClassVar[tuple[str, ...]] = ("quick", "small")

    env: str = "Pendulum-v1"
    """A name of gymnax's, a MuJoCo body such as Hopper-v5, or gymnasium/NAME."""
    env_options: dict[str, Any] | None = None
    """Options of the environment's constructor, or gymnax's parameters, such as g=5.0."""
    max_horizon: Count | None = 5
    """The most steps that a target looks ahead. Ant, HalfCheetah and Swimmer default to 1000."""

    steps: StepCount = 1_000_000

    @property
    def task_name(self) -> str:
        return self.env

    @classmethod
    def defaults(cls, chosen: Mapping[str, Any]) -> dict[str, Any]:
        body = chosen.get("env", cls.env).removeprefix("gymnasium/").partition("-v")[0]
        of_body = {"max_horizon": _HORIZONS.get(body, cls.max_horizon)}
        return of_body | super().defaults(chosen)

    def check(self) -> None:
        super().check()
        check_options(self.env_options)


def build(c: Config, key: PRNGKeyArray) -> tuple[ptq.AbstractAgent, ptq.envs.AbstractEnvironment]:
    """The agent and the environment. GEM is put together here in full."""
    env = ptq.envs.make_continuous(c.env, **(c.env_options or {}))
    if c.agent != "gem":
        return build_agent(c, env, key), env  # A baseline, from the table of agents.

    task = task_of(env)
    agent = ptq.ContinuousGEM(
        networks=gem.make_actor_critic(c, task, key, num_critics=4),
        replay=gem.make_continuous_replay(c, task),
        planner=ptq.Planner(c.max_horizon, floor=c.floor),
        period=c.period,
        minibatches=c.minibatches,
        batch_size=c.batch_size,
        tau=c.tau,
        under_weight=c.under_weight,
        learn_after=c.learn_after,
        gamma=c.gamma,
        exploration=gem.make_noise(c),
    )
    return agent, env


def main(args: Sequence[str] | None = None) -> None:
    """Run the recipe with these flags, or with the command line's."""
    launch("gem_continuous", Config, build, args)


if __name__ == "__main__":
    main()
