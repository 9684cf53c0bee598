"""Many small runs at once, in memory: the training loop under `vmap`."""

import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int, PRNGKeyArray

from ptq._core.checks import as_size, as_table
from ptq._core.compiler import compiler_options
from ptq._core.errors import ConfigError, RunError
from ptq._core.integers import ceil_div
from ptq._core.trees import scan
from ptq.agents.base import AbstractAgent
from ptq.envs.base import AbstractEnvironment
from ptq.run.loop import RunState, initial_state, rollout
from ptq.run.windows import run_steps
from ptq.system import machine
from ptq.system.memory import require_memory

_STEPS_PER_BLOCK = 64  # Episodes are recorded, and the runs checked for their end, this often.
_MOST_BLOCKS = 2**31 - 1  # They are counted in an int32.


class _Progress(NamedTuple):
    """How far one run has come."""

    blocks: Int[Array, ""] | int
    episodes: Int[Array, ""] | int
    arrays: Any  # Those of its `RunState`.
    records: dict[str, Array]  # A row for each episode.


@dataclass(frozen=True)
class SweepResult:
    """What `sweep` measured.

    Attributes:
        episodes: `return`, `length`, the environment's `info` and the measures, each as
            `[settings, seeds, episodes, ...]`. It is empty in a sweep of `steps`.
        seconds: Time spent running, without compilation.
        windows: In a sweep of `steps`, each as `[settings, seeds, windows, ...]`: the `step` at
            which a window ends, its `reward` per step, how many `episodes` ended in it, their mean
            `return`, which is NaN if none did, and the measures at its last step.
    """

    episodes: dict[str, np.ndarray]
    seconds: float
    windows: dict[str, np.ndarray] = field(default_factory=dict)


def sweep(
    make_agent: Callable[..., AbstractAgent],
    env: AbstractEnvironment,
    settings: Mapping[str, Any],
    *,
    seeds: Sequence[int],
    episodes: int | None = None,
    measure: Callable[[Any], dict[str, Array]] | None = None,
    max_steps: int | float = 1e7,
    steps: int | float | None = None,
    windows: int = 100,
) -> SweepResult:
    """Run every setting with every seed on one environment, in one compiled program.

    A run follows the same course as `train` with the same `seed`, up to rounding. Settings share a
    seed's random numbers, which makes their differences more precise.

    Args:
        make_agent: Builds the agent from one value of each setting, given by keyword.
        env: The environment.
        settings: Rates by name, as sequences of equal length. Empty runs one agent.
        seeds: The seeds.
        episodes: How many episodes each run lasts.
        measure: Named arrays to read from the agent after an episode's last update, and before any
            consolidation that follows it. It runs on every step, so keep it cheap.
        max_steps: Give up, with a `RunError`, on a run that needs more steps than this.
        steps: In place of `episodes`, how many steps each run lasts, rounded up to whole rollouts.
        windows: Into how many nearly equal parts those steps are cut, at most one for each rollout.

    Example:
        ```python
        result = ptq.sweep(make_agent, env, {"lr": [0.01, 0.1]}, seeds=range(30), episodes=200)
        mean_returns = result.episodes["return"].mean(axis=(1, 2))  # One for each rate.
        ```
    """
    if (episodes is None) == (steps is None):
        raise ConfigError("a sweep needs either episodes or steps")
    num_episodes = 0 if episodes is None else as_size("episodes", episodes)
    num_steps = 0 if steps is None else as_size("steps", steps, high=2**31 - 2**20)
    windows = as_size("windows", windows)
    columns = {name: as_table(name, values) for name, values in settings.items()}
    num_settings = _common_length(columns)
    if num_settings == 0 or len(seeds) == 0:
        raise ConfigError("a sweep needs seeds, and settings that are sequences of one length")
    for extreme in (np.min, np.max):  # Under `vmap` the constructors could not check the rates.
        make_agent(**{name: float(extreme(column)) for name, column in columns.items()})
    rates = {name: column.astype(np.float32) for name, column in columns.items()}
    seed_array = np.array([as_size("seed", seed, low=0) for seed in seeds], np.uint32)
    key_groups = _share_among_cores(jax.vmap(jax.random.key)(seed_array))
    step_limit = as_size("max_steps", max_steps)

    def run(values: dict[str, Array], key: PRNGKeyArray) -> tuple[Array, dict[str, Array]]:
        state = initial_state(make_agent(**values), env, num_envs=1, key=key)
        if num_steps:
            return jnp.int32(0), run_steps(state, env, measure, steps=num_steps, windows=windows)
        return _run_episodes(state, env, measure, episodes=num_episodes, max_steps=step_limit)

    over_seeds = jax.vmap(run, in_axes=(None, 0), axis_name="seeds")
    grid = jax.vmap(over_seeds, in_axes=(0, None), axis_name="settings", axis_size=num_settings)
    traced = jax.jit(grid).trace(rates, key_groups[0])
    _, record_shapes = traced.out_info
    require_memory({"episodes": [record_shapes] * len(key_groups)}, jax.devices()[0])
    compiled = traced.lower().compile(compiler_options())

    began = time.perf_counter()
    with ThreadPoolExecutor(len(key_groups)) as pool:
        results = pool.map(lambda keys: jax.device_get(compiled(rates, keys)), key_groups)
    counts, records = jax.tree.map(lambda *groups: np.concatenate(groups, axis=1), *results)
    seconds = time.perf_counter() - began
    if num_steps:
        return SweepResult(episodes={}, seconds=seconds, windows=records)
    if counts.min() < num_episodes:
        raise RunError(
            f"a run ended only {counts.min()} of {episodes} episodes in max_steps = {max_steps:g}"
        )
    return SweepResult(episodes=records, seconds=seconds)


def _common_length(columns: Mapping[str, np.ndarray]) -> int:
    """How many settings there are, or 0 unless the columns are sequences of one length."""
    if not columns:
        return 1
    first, *others = columns.values()
    if first.ndim != 1 or any(other.shape != first.shape for other in others):
        return 0
    return len(first)


def _share_among_cores(keys: PRNGKeyArray) -> list[PRNGKeyArray]:
    """The seeds' keys in groups of one size, so that one compiled program serves them all.

    A sweep's arrays are too small for XLA to share among cores, so each core takes a group.
    """
    cores = machine.usable_cores() if jax.default_backend() == "cpu" else 1
    num_groups = max(count for count in range(1, cores + 1) if len(keys) % count == 0)
    return jnp.split(keys, num_groups)


def _run_episodes(
    state: RunState,
    env: AbstractEnvironment,
    measure: Callable[[Any], dict[str, Array]] | None,
    episodes: int,
    max_steps: int,
) -> tuple[Array, dict[str, Array]]:
    """Go on until every run has ended enough episodes. Returns this run's count and records."""
    period = state.agent.period
    rollouts_per_block = max(1, _STEPS_PER_BLOCK // period)
    steps_per_block = rollouts_per_block * period
    max_blocks = min(ceil_div(max_steps, steps_per_block), _MOST_BLOCKS)
    arrays, static = eqx.partition(state, eqx.is_array)

    def one_rollout(state: RunState, _: Any) -> tuple[RunState, tuple[Array, dict[str, Array]]]:
        state, trace = rollout(state, env, measure)
        _, lengths = trace["lengths"]  # The low word is enough here.
        rows = {"return": trace["returns"], "length": lengths} | trace["info"]
        return state, (trace["done"], rows)

    def by_step(array: Array) -> Array:
        """From `[rollouts, period, 1, ...]`, with its one environment, to `[steps, ...]`."""
        return array.reshape(steps_per_block, *array.shape[3:])

    @jax.jit  # So that it is traced once, for the shapes of the records and for the loop.
    def one_block(arrays: Any) -> tuple[Any, Array, dict[str, Array]]:
        state = eqx.combine(arrays, static)
        state, (done, rows) = scan(one_rollout, state, jnp.arange(rollouts_per_block))
        return eqx.filter(state, eqx.is_array), by_step(done), jax.tree.map(by_step, rows)

    def unfinished(progress: _Progress) -> Bool[Array, ""]:
        # One answer for all runs. With one each, `vmap` would copy every state on every turn.
        fewest = jax.lax.pmin(progress.episodes, "seeds")
        fewest = jax.lax.pmin(fewest, "settings")
        return (fewest < episodes) & (progress.blocks < max_blocks)

    def advance(progress: _Progress) -> _Progress:
        arrays, done, rows = one_block(progress.arrays)
        # A step that ends no episode points past the last row, where writes are dropped.
        indices = jnp.where(done, progress.episodes + jnp.cumsum(done) - 1, episodes)
        records = jax.tree.map(
            lambda old, new: old.at[indices].set(new, mode="drop"), progress.records, rows
        )
        return _Progress(
            blocks=progress.blocks + 1,
            episodes=progress.episodes + jnp.count_nonzero(done),
            arrays=arrays,
            records=records,
        )

    def empty_record(rows: jax.ShapeDtypeStruct) -> Array:
        return jnp.zeros((episodes, *rows.shape[1:]), rows.dtype)

    _, _, row_shapes = jax.eval_shape(one_block, arrays)
    records = jax.tree.map(empty_record, row_shapes)
    start = _Progress(blocks=0, episodes=0, arrays=arrays, records=records)
    end = jax.lax.while_loop(unfinished, advance, start)
    return jnp.asarray(end.episodes), end.records
