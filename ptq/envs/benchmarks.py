"""Changing tasks by name: three published benchmarks, and ptq's own versions of Craftax-Classic."""

from collections.abc import Sequence

from jaxtyping import PRNGKeyArray

from ptq._core.checks import Size
from ptq._core.errors import ConfigError
from ptq._core.protocols import BENCHMARK_STEPS
from ptq.envs.base import AbstractEnvironment
from ptq.envs.changes import (
    CostlyAchievements,
    ObservationOffset,
    ShuffledActions,
    ShuffledChannels,
)
from ptq.envs.changing import ChangingRules
from ptq.envs.craftax.games import CraftaxClassic
from ptq.envs.gymnax.adapter import minatar
from ptq.envs.names import make
from ptq.envs.sequence import TaskSequence
from ptq.envs.wrappers import PeriodicReset

# The environment, the number of levels and the offsets' standard deviation.
_SHIFTED = {
    "shifted-acrobot": ("Acrobot-v1", 10, 2.0),
    "shifted-cartpole": ("CartPole-v1", 10, 2.0),
    "shifted-lunarlander": ("gymnasium/LunarLander-v3", 10, 2.0),
    "shifted-mountaincar": ("MountainCar-v0", 5, 0.02),
}


def benchmark(
    name: str, *, told: bool = False, announced: bool = False, key: PRNGKeyArray
) -> AbstractEnvironment:
    """A published continual benchmark, with its authors' protocol. Train in one environment.

    Args:
        name: `continual-minatar` (Anand and Precup, 2023), for 3.5M steps; `shifted-acrobot`,
            `shifted-cartpole`, `shifted-lunarlander` or `shifted-mountaincar` (Tang et al., 2025),
            for 1.6M steps; or `foragax-unending`, for 10M steps.
        told: Add the number of the game or the level to the observation, as for an oracle.
        announced: Set `task_ended` on the last step before a switch.
        key: Draws the order of the games, or the offsets.

    Example:
        ```python
        env = ptq.envs.benchmark("shifted-cartpole", key=jax.random.key(0))
        ```
    """
    if name not in BENCHMARK_STEPS:
        raise ConfigError(f"unknown benchmark {name!r}; choose from {', '.join(BENCHMARK_STEPS)}")
    if name == "continual-minatar":
        games = [minatar(game) for game in ("breakout", "space-invaders", "freeway")]
        return TaskSequence(
            games, 500_000, order="random", announced=announced, shown=told, key=key
        )
    if name == "foragax-unending":
        if told or announced:
            raise ConfigError(
                f"{name} changes at every step, so it has no regime to be told and no boundary to "
                "announce: choose an agent that needs neither"
            )
        return make("ForagaxUnendingTasks-v1", aperture_size=9, observation_type="rgb")

    game, levels, scale = _SHIFTED[name]
    level_steps = BENCHMARK_STEPS[name] // levels
    return ChangingRules(
        PeriodicReset(make(game, time_limit=400), steps=800),
        changes=[ObservationOffset(scale)],
        num_regimes=levels,
        phase_steps=(level_steps, level_steps),
        shown=told,
        cycle=True,
        announced=announced,
        key=key,
    )


def changing_craftax(
    scenario: str,
    *,
    told: bool = False,
    phase_steps: Sequence[Size | float] = (8000, 24_000),
    key: PRNGKeyArray,
) -> ChangingRules:
    """Craftax-Classic with changing rules. One key gives every scenario the same phases.

    Args:
        scenario: What a regime decides. `controls`: what each action does, apart from noop and the
            moves. `rewards`: which 7 of the 22 achievements cost 1. `looks`: which channel shows
            which block. These have four regimes. `novel` is `controls` with a new regime in every
            phase, and in `still` a regime decides nothing.
        told: The game as it is to an agent that knows the regime. Such an agent can undo a
            shuffle, so there is none. In `rewards`, the regime's number is shown.
        phase_steps: As in `ChangingRules`.
        key: Draws the regimes and the phases.

    Example:
        ```python
        env = ptq.envs.changing_craftax("controls", key=jax.random.key(0))
        ```
    """
    controls = ShuffledActions(kept=range(5))
    scenarios = {
        "controls": [controls],
        "rewards": [CostlyAchievements()],
        "looks": [ShuffledChannels("block")],
        "novel": [controls],
        "still": [],
    }
    if scenario not in scenarios:
        raise ConfigError(f"unknown scenario {scenario!r}; choose from {', '.join(scenarios)}")
    is_undone = told and scenario != "rewards"
    return ChangingRules(
        CraftaxClassic(),
        changes=[] if is_undone else scenarios[scenario],
        num_regimes=None if scenario == "novel" else 4,
        phase_steps=phase_steps,
        shown=told and not is_undone,
        key=key,
    )
