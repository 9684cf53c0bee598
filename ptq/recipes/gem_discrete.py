"""Learn MinAtar or Atari with GEM or double DQN."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import ptq
from ptq._core.deferred import PRNGKeyArray, jax
from ptq.catalog.environments import StickyFlags, make_environment
from ptq.catalog.exploration import make_epsilon_greedy
from ptq.catalog.gem import DEEP_GEM
from ptq.catalog.gem_discrete import DiscreteFlags, make_q_network, make_replay
from ptq.catalog.learner import LearnerConfig, build_agent
from ptq.catalog.spec import AgentSpec, Task
from ptq.cli.launch import launch
from ptq.cli.preset import Preset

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


def build_gem(c: DiscreteFlags, task: Task, key: PRNGKeyArray) -> ptq.DiscreteGEM:
    return ptq.DiscreteGEM(
        twins=[make_q_network(c, task, twin_key) for twin_key in jax.random.split(key)],
        optimizer=c.optimizer,
        replay=make_replay(c, task),
        planner=ptq.Planner(c.max_horizon, floor=c.floor),
        period=c.period,
        minibatches=c.minibatches,
        batch_size=c.batch_size,
        tau=c.tau,
        under_weight=c.under_weight,
        learn_after=c.learn_after,
        gamma=c.gamma,
        exploration=make_epsilon_greedy(c),
    )


GEM = AgentSpec(
    name="gem",
    family="gem_discrete",
    summary="Twin networks that learn toward returns planned over the replay",
    settings=DEEP_GEM,
    build=build_gem,
)


@dataclass(frozen=True, kw_only=True)
class Config(StickyFlags, DiscreteFlags, LearnerConfig):
    """Learn the game named by --env with Generalizable Episodic Memory (GEM). An Atari game has the
    usual larger network, and its rewards are clipped for learning."""

    presets: ClassVar[dict[str, dict[str, Any]]] = {
        "paper": Preset(
            "The paper's hyperparameters, and Rainbow's where it gives none.", {"sticky": 0.0}
        ),
        "quick": Preset("100k steps, sized for MinAtar on a CPU.", _QUICK),
    }
    cpu_presets = ("quick",)
    agent_family = "gem_discrete"
    extra_agents = (GEM,)
    task_dependent_flags = ("action_mask", "filters", "kernels", "strides")

    env: str = "Breakout-MinAtar"
    """A gymnax name, an Atari game such as ALE/Pong-v5, or gymnasium/NAME."""

    @classmethod
    def defaults(cls, chosen: Mapping[str, Any]) -> dict[str, Any]:
        atari = _ATARI if chosen.get("env", cls.env).startswith("ALE/") else {}
        return atari | super().defaults(chosen)


def build(c: Config, key: PRNGKeyArray) -> tuple[ptq.AbstractAgent, ptq.envs.AbstractEnvironment]:
    """The agent and the environment."""
    env = make_environment(c)
    return build_agent(c, env, key), env


def main(args: Sequence[str] | None = None) -> None:
    """Run the recipe with these flags, or with the command line's."""
    launch("gem_discrete", Config, build, args)


if __name__ == "__main__":
    main()
