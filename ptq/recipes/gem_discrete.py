"""Learn MinAtar or Atari with GEM or double DQN."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

import ptq
from ptq._core.deferred import jax
from ptq.catalog.agents import fits_bytes, schedule
from ptq.catalog.settings import Depth
from ptq.cli.config import Bounds, Count, Fraction, Steps
from ptq.recipes._shared.envs import check_env, sticky_env
from ptq.recipes._shared.gem import ReplayConfig
from ptq.recipes._shared.launch import launch

if TYPE_CHECKING:
    from jaxtyping import PRNGKeyArray

__all__ = ["Config", "build", "main"]

_ATARI = {"filters": (32, 64, 64), "kernels": (8, 4, 3), "strides": (4, 2, 1), "width": 512}
_ATARI |= {"clip_rewards": True}
_QUICK = {"steps": 100_000, "period": 400, "minibatches": 100, "batch_size": 32, "log_every": 4000}
_QUICK |= {"replay_capacity": 20_000, "learn_after": 2000, "epsilon_horizon": 20_000}


@dataclass(frozen=True, kw_only=True)
class Config(ReplayConfig):
    """Learn the game named by --env. The settings are the paper's, and Rainbow's where it gives
    none. An Atari game brings the usual larger network, and clips rewards for learning.
    `--preset quick` is sized for MinAtar on a CPU."""

    presets: ClassVar[dict[str, dict[str, Any]]] = {"paper": {}, "quick": _QUICK}

    env: str = "Breakout-MinAtar"
    """A name of gymnax's, an Atari game such as ALE/Pong-v5, or gymnasium/NAME."""
    env_options: dict[str, Any] | None = None
    """Options of the environment's constructor, or gymnax's parameters, such as size=5."""
    sticky: Fraction = 0.0
    """The chance that the last action is repeated: on each step, or for Atari on each frame."""
    agent: Literal["gem", "double-dqn"] = "gem"
    """The learner."""
    epsilon_start: Fraction = 1.0
    """The chance of a random action at first."""
    epsilon_end: Fraction | None = 0.01
    """The chance of a random action in the end. None keeps the first."""
    epsilon_horizon: Steps = 62_500
    """Steps over which epsilon moves from start to end."""
    filters: tuple[Count, ...] = (16,)
    """Channels of each convolution, for tasks with a grid."""
    kernels: tuple[Count, ...] | None = None
    """The side of each convolution's window. By default 3."""
    strides: tuple[Count, ...] | None = None
    """The stride of each convolution. By default 1."""
    width: Count = 128
    """Units in each dense hidden layer."""
    depth: Depth = 1
    """Dense hidden layers."""
    target_every: Count = 1000
    """double-dqn only: steps between copies to the target network."""
    clip_rewards: bool = False
    """Learn from rewards clipped to -1 and 1. The logs hold the true ones."""

    steps: Steps = 1_000_000
    learn_after: Annotated[int, Bounds(0, 2**62)] = 20_000

    @classmethod
    def defaults(cls, chosen: Mapping[str, Any]) -> dict[str, Any]:
        atari = _ATARI if chosen.get("env", "").startswith("ALE/") else {}
        return atari | super().defaults(chosen)

    def unused(self) -> set[str]:
        # Whether these count depends on the environment. Where they do, the parts show it.
        unused = super().unused() | {"filters", "kernels", "strides"}
        unused.add("target_every" if self.agent == "gem" else "tau")
        if self.epsilon_end is None:
            unused.add("epsilon_horizon")
        return unused

    def check(self) -> None:
        super().check()
        check_env(self.env, self.env_options, self.sticky)


def build(c: Config, key: PRNGKeyArray) -> tuple[ptq.AbstractAgent, ptq.envs.AbstractEnvironment]:
    """The agent and the environment."""
    env = sticky_env(c.env, c.sticky, options=c.env_options)

    def network(key: PRNGKeyArray) -> ptq.AbstractPermanent:
        options: dict[str, Any] = {"input_norm": "none", "layer_norm": c.layer_norm, "key": key}
        if not env.layout.cell:
            return ptq.PermanentMLP(env.obs_size, env.num_actions, c.width, c.depth, **options)
        options |= {"kernel": c.kernels or 3, "stride": c.strides or 1}
        return ptq.PermanentConv(
            env.layout, env.num_actions, c.filters, c.width, c.depth, **options
        )

    replay = ptq.Replay(
        env.obs_size,
        c.replay_capacity,
        c.num_envs,
        as_bytes=fits_bytes(env.layout),
        frames=env.frames if isinstance(env, ptq.envs.FrameStack) else 1,
        clip_rewards=c.clip_rewards,
    )
    epsilon = schedule(c.epsilon_start, c.epsilon_end, c.epsilon_horizon)
    options: dict[str, Any] = c.replay_options() | {"exploration": ptq.EpsilonGreedy(epsilon)}
    if c.agent == "double-dqn":
        options |= {"target_every": c.target_every, "double": True}
        return ptq.DQN(network(key), c.optimizer, replay, **options), env
    twins = [network(key) for key in jax.random.split(key)]
    options |= {"tau": c.tau, "under_weight": c.under_weight}
    return ptq.DiscreteGEM(twins, c.optimizer, replay, c.planner, **options), env


def main(args: Sequence[str] | None = None) -> None:
    """Run the recipe with these flags, or with the command line's."""
    launch("gem_discrete", Config, build, args)


if __name__ == "__main__":
    main()
