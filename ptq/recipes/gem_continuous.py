"""Learn continuous control with GEM, TD3 or n-step TD3."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import ptq
from ptq._core.deferred import PRNGKeyArray
from ptq.catalog.environments import EnvironmentFlags
from ptq.catalog.gem import DEEP_GEM
from ptq.catalog.gem_continuous import ContinuousFlags, make_actor_critic, make_noise, make_replay
from ptq.catalog.learner import LearnerConfig, build_agent
from ptq.catalog.spec import AgentSpec, Task
from ptq.cli.launch import launch
from ptq.cli.numbers import Count
from ptq.cli.preset import Preset

__all__ = ["Config", "build", "main"]

_HORIZONS = {"Ant": 1000, "HalfCheetah": 1000, "Swimmer": 1000}
_QUICK = {"steps": 15_000, "width": (64,), "learn_after": 1000, "log_every": 1000}
_SMALL = {"steps": 200_000, "width": (128,), "learn_after": 10_000, "replay_capacity": 50_000}


def build_gem(c: ContinuousFlags, task: Task, key: PRNGKeyArray) -> ptq.ContinuousGEM:
    return ptq.ContinuousGEM(
        networks=make_actor_critic(c, task, key, num_critics=4),
        replay=make_replay(c, task),
        planner=ptq.Planner(c.max_horizon, floor=c.floor),
        period=c.period,
        minibatches=c.minibatches,
        batch_size=c.batch_size,
        tau=c.tau,
        under_weight=c.under_weight,
        learn_after=c.learn_after,
        gamma=c.gamma,
        exploration=make_noise(c),
    )


GEM = AgentSpec(
    name="gem",
    family="gem_continuous",
    summary="An actor, and four critics that learn toward returns planned over the replay",
    settings=DEEP_GEM,
    build=build_gem,
)


@dataclass(frozen=True, kw_only=True)
class Config(EnvironmentFlags, ContinuousFlags, LearnerConfig):
    """Learn the task named by --env with Generalizable Episodic Memory (GEM). The baselines have
    GEM's networks, replay buffer and number of gradient steps."""

    presets: ClassVar[dict[str, dict[str, Any]]] = {
        "paper": Preset("The paper's hyperparameters."),
        "small": Preset("200k steps, sized for a MuJoCo body on a CPU.", _SMALL),
        "quick": Preset("15k steps, sized for Pendulum.", _QUICK),
    }
    cpu_presets = ("quick", "small")
    agent_family = "gem_continuous"
    extra_agents = (GEM,)

    env: str = "Pendulum-v1"
    """A gymnax name, a MuJoCo body such as Hopper-v5, or gymnasium/NAME."""
    max_horizon: Count | None = 5
    """The most steps that a target looks ahead. Ant, HalfCheetah and Swimmer default to 1000."""

    @classmethod
    def defaults(cls, chosen: Mapping[str, Any]) -> dict[str, Any]:
        body = chosen.get("env", cls.env).removeprefix("gymnasium/").partition("-v")[0]
        of_body = {"max_horizon": _HORIZONS.get(body, cls.max_horizon)}
        return of_body | super().defaults(chosen)


def build(c: Config, key: PRNGKeyArray) -> tuple[ptq.AbstractAgent, ptq.envs.AbstractEnvironment]:
    """The agent and the environment."""
    env = ptq.envs.make_continuous(c.env, **(c.env_options or {}))
    return build_agent(c, env, key), env


def main(args: Sequence[str] | None = None) -> None:
    """Run the recipe with these flags, or with the command line's."""
    launch("gem_continuous", Config, build, args)


if __name__ == "__main__":
    main()
