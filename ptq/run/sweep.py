"""Many small runs at once, in memory: the training loop under `vmap`."""

import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ptq._core.checks import as_size, as_table
from ptq._core.errors import ConfigError, RunError
from ptq._core.kernel import compile_for_short_rows
from ptq._core.trees import scan
from ptq.agents.base import AbstractAgent
from ptq.envs.base import AbstractEnvironment
from ptq.run.loop import RunState, initial_state, rollout
from ptq.system import machine

_STEPS_PER_BLOCK = 64


@dataclass(frozen=True)
class SweepResult:
    """What `sweep` measured.

    Attributes:
        episodes: `return`, `length`, the environment's `info` and the measures, each as
            `[settings, seeds, episodes, ...]`.
        seconds: Time spent running, without compilation.
    """

    episodes: dict[str, np.ndarray]
    seconds: float


def sweep(
    make_agent: Callable[..., AbstractAgent],
    env: AbstractEnvironment,
    settings: Mapping[str, Any],
    *,
    seeds: Sequence[int],
    episodes: int,
    measure: Callable[[Any], dict[str, Array]] | None = None,
    max_steps: int | float = 1e7,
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
    """
    episodes = as_size("episodes", episodes)
    columns = {name: as_table(name, values) for name, values in settings.items()}
    shapes = {column.shape for column in columns.values()} or {(1,)}
    if len(shapes) > 1 or len(min(shapes)) != 1 or not min(shapes)[0] or not len(seeds):
        raise ConfigError("a sweep needs seeds, and settings that are sequences of one length")
    (size,) = shapes.pop()
    for extreme in (np.min, np.max):  # Under `vmap` the constructors could not check the rates.
        make_agent(**{name: float(extreme(column)) for name, column in columns.items()})
    keys = jax.vmap(jax.random.key)(np.array([as_size("seed", s, 0) for s in seeds], np.uint32))

    def run(values: dict[str, Array], key: Array) -> tuple[Array, dict[str, Array]]:
        state = initial_state(make_agent(**values), env, 1, key)
        return _until(episodes, state, env, measure, as_size("max_steps", max_steps))

    over_seeds = jax.vmap(run, (None, 0), axis_name="seeds")
    grid = jax.jit(jax.vmap(over_seeds, (0, None), axis_name="settings", axis_size=size))
    rates = {name: column.astype(np.float32) for name, column in columns.items()}
    # These arrays are too small for XLA to share among cores, so each core takes some seeds.
    cores = machine.usable_cores() if jax.default_backend() == "cpu" else 1
    groups = jnp.split(keys, max(n for n in range(1, cores + 1) if len(keys) % n == 0))
    traced = grid.trace(rates, groups[0])
    machine.require_memory({"episodes": [traced.out_info[1]] * len(groups)}, jax.devices()[0])
    compiled = compile_for_short_rows(traced.lower())
    began = time.perf_counter()
    with ThreadPoolExecutor(len(groups)) as pool:
        parts = pool.map(lambda group: jax.device_get(compiled(rates, group)), groups)
    counts, records = jax.tree.map(lambda *xs: np.concatenate(xs, axis=1), *parts)
    if counts.min() < episodes:
        raise RunError(
            f"a run ended only {counts.min()} of {episodes} episodes in max_steps = {max_steps:g}"
        )
    return SweepResult(records, time.perf_counter() - began)


def _until(
    episodes: int, state: RunState, env: AbstractEnvironment, measure: Any, max_steps: int
) -> tuple[Array, dict[str, Array]]:
    """Go on until every run has ended enough episodes. Returns this run's count and records."""
    rollouts = max(1, _STEPS_PER_BLOCK // state.agent.period)
    blocks = min(-(-max_steps // (rollouts * state.agent.period)), 2**31 - 1)
    arrays, static = eqx.partition(state, eqx.is_array)

    def step(state: RunState, _: Any) -> tuple[RunState, tuple[Array, dict[str, Array]]]:
        state, trace = rollout(state, env, measure)
        rows = {"return": trace["returns"], "length": trace["lengths"][1], **trace["info"]}
        return state, (trace["done"], rows)

    @jax.jit
    def block(arrays: Any) -> tuple[Any, Any]:
        state, rows = scan(step, eqx.combine(arrays, static), jnp.arange(rollouts))
        flat = jax.tree.map(lambda x: x.reshape(rollouts * x.shape[1], *x.shape[3:]), rows)
        return eqx.filter(state, eqx.is_array), flat

    def unfinished(carry: tuple[Any, ...]) -> Array:
        # One answer for all runs. With one each, `vmap` would copy every state on every turn.
        fewest = jax.lax.pmin(jax.lax.pmin(carry[1], "seeds"), "settings")
        return (fewest < episodes) & (carry[0] < blocks)

    def body(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        turn, count, arrays, records = carry
        arrays, (done, rows) = block(arrays)
        places = jnp.where(done, count + jnp.cumsum(done) - 1, episodes)
        records = jax.tree.map(lambda xs, x: xs.at[places].set(x, mode="drop"), records, rows)
        return turn + 1, count + done.sum(), arrays, records

    shapes = jax.eval_shape(block, arrays)[1][1]
    records = jax.tree.map(lambda x: jnp.zeros((episodes, *x.shape[1:]), x.dtype), shapes)
    _, count, _, records = jax.lax.while_loop(unfinished, body, (0, 0, arrays, records))
    return count, records
