"""Learn continuous control with GEM, TD3 or n-step TD3."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import ptq
from ptq._core.deferred import jax
from ptq.catalog.agents import transformation
from ptq.catalog.settings import Depth
from ptq.cli.config import Count, Rate, Steps
from ptq.recipes._shared.envs import check_options
from ptq.recipes._shared.gem import ReplayConfig
from ptq.recipes._shared.launch import launch

if TYPE_CHECKING:
    from jaxtyping import PRNGKeyArray

__all__ = ["Config", "build", "main"]

_HORIZONS = dict.fromkeys(["Ant", "HalfCheetah", "Swimmer"], 1000)
_QUICK = {"steps": 15_000, "width": (64,), "learn_after": 1000, "log_every": 1000}
_SMALL = {"steps": 200_000, "width": (128,), "learn_after": 10_000, "replay_capacity": 50_000}


@dataclass(frozen=True, kw_only=True)
class Config(ReplayConfig):
    """Learn the task named by --env, with the paper's settings. The baselines have GEM's networks,
    buffer and gradient steps. `--preset quick` is sized for Pendulum, and `--preset small` for a
    MuJoCo body on a CPU."""

    presets: ClassVar[dict[str, dict[str, Any]]] = {"paper": {}, "small": _SMALL, "quick": _QUICK}
    agent_defaults: ClassVar[dict[str, dict[str, dict[str, Any]]]] = {
        "": {"td3": {"tau": 0.005}, "n-step-td3": {"tau": 0.005}}
    }

    env: str = "Pendulum-v1"
    """A name of gymnax's, a MuJoCo body such as Hopper-v5, or gymnasium/NAME."""
    env_options: dict[str, Any] | None = None
    """Options of the environment's constructor, or gymnax's parameters, such as g=5.0."""
    agent: Literal["gem", "td3", "n-step-td3"] = "gem"
    """The learner."""
    max_horizon: Count | None = 5
    """The most steps that a target looks ahead. Ant, HalfCheetah and Swimmer default to 1000."""
    width: tuple[Count, ...] = (400, 300)
    """Units in each hidden layer, or one number for them all."""
    depth: Depth = 2
    """Hidden layers."""
    actor_lr: Rate | None = None
    """The actor's learning rate, if it is not --lr."""
    policy_delay: Count = 2
    """The critics' gradient steps for each of the actor's."""
    noise: Rate = 0.1
    """The standard deviation of the noise on actions, which span -1 to 1. Until learning starts,
    actions are random."""
    target_noise: Rate = 0.2
    """The same for the target actor's actions."""
    noise_clip: Rate = 0.5
    """The most that the target noise moves an action."""

    steps: Steps = 1_000_000

    @classmethod
    def defaults(cls, chosen: Mapping[str, Any]) -> dict[str, Any]:
        body = chosen.get("env", cls.env).removeprefix("gymnasium/").partition("-v")[0]
        horizon = None if chosen.get("agent") == "td3" else _HORIZONS.get(body, cls.max_horizon)
        return super().defaults(chosen) | {"max_horizon": horizon}

    def check(self) -> None:
        super().check()
        check_options(self.env_options)
        if self.agent == "n-step-td3" and self.max_horizon is None:
            raise ptq.ConfigError("n-step-td3 needs a --max-horizon")
        if len(self.width) not in (1, self.depth):
            raise ptq.ConfigError(
                f"--width lists {len(self.width)} layers, and --depth {self.depth}"
            )
        if self.minibatches % self.policy_delay:
            raise ptq.ConfigError(f"--policy-delay must divide --minibatches ({self.minibatches})")


def build(c: Config, key: PRNGKeyArray) -> tuple[ptq.AbstractAgent, ptq.envs.AbstractEnvironment]:
    """The agent and the environment."""
    env = ptq.envs.make_continuous(c.env, **(c.env_options or {}))

    def network(inputs: int, outputs: int, key: PRNGKeyArray) -> ptq.PermanentMLP:
        width = c.width * (c.depth if len(c.width) == 1 else 1)
        options: dict[str, Any] = {"input_norm": "none", "layer_norm": c.layer_norm, "key": key}
        return ptq.PermanentMLP(inputs, outputs, width, c.depth, **options)

    actor_key, *keys = jax.random.split(key, 5 if c.agent == "gem" else 3)
    networks = ptq.ActorCritic(
        network(env.obs_size, env.num_actions, actor_key),
        [network(env.obs_size + env.num_actions, 1, key) for key in keys],
        c.optimizer,
        None if c.actor_lr is None else ptq.Optimizer(transformation("adam"), c.actor_lr),
        policy_delay=c.policy_delay,
        target_noise=c.target_noise,
        noise_clip=c.noise_clip,
    )
    replay = ptq.Replay(env.obs_size, c.replay_capacity, c.num_envs, action_size=env.num_actions)
    options: dict[str, Any] = c.replay_options() | {"tau": c.tau}
    options["exploration"] = ptq.GaussianNoise(c.noise, float(c.learn_after))
    if c.agent == "gem":
        options["under_weight"] = c.under_weight
        return ptq.ContinuousGEM(networks, replay, c.planner, **options), env
    return ptq.TD3(networks, replay, max_horizon=c.max_horizon or 1, **options), env


def main(args: Sequence[str] | None = None) -> None:
    """Run the recipe with these flags, or with the command line's."""
    launch("gem_continuous", Config, build, args)


if __name__ == "__main__":
    main()
