"""One run of a sweep that lasts a number of steps, with its means in windows."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from ptq._core.errors import ConfigError
from ptq._core.integers import ceil_div
from ptq.envs.base import AbstractEnvironment
from ptq.run.loop import RunState, rollout

_SUMMED = ("reward", "episodes", "return")


def run_steps(
    state: RunState,
    env: AbstractEnvironment,
    measure: Callable[[Any], dict[str, Array]] | None,
    steps: int,
    windows: int,
) -> dict[str, Array]:
    """What `SweepResult.windows` holds, for one run of one environment."""
    period = state.agent.period
    rollouts = ceil_div(steps, period)
    windows = min(windows, rollouts)
    ends = np.arange(1, windows + 1) * rollouts // windows  # In rollouts.
    lengths = np.diff(ends, prepend=0)
    arrays, static = eqx.partition(state, eqx.is_array)
    measured = {} if measure is None else eqx.filter_eval_shape(measure, state.agent)
    for name in measured.keys() & {"step", *_SUMMED}:
        raise ConfigError(f"the name {name!r} is reserved by a sweep's windows")

    def one_rollout(_: Array, carry: tuple[Any, dict[str, Array]]) -> tuple[Any, dict[str, Array]]:
        arrays, row = carry
        state, trace = rollout(eqx.combine(arrays, static), env, measure)
        sums = {
            "reward": row["reward"] + trace["metrics"]["reward"],
            "episodes": row["episodes"] + trace["done"].sum(dtype=jnp.int32),
            "return": row["return"] + jnp.where(trace["done"], trace["returns"], 0).sum(),
        }
        latest = {name: trace["info"][name][-1, 0] for name in measured}
        return eqx.filter(state, eqx.is_array), sums | latest

    def one_window(arrays: Any, length: Int[Array, ""]) -> tuple[Any, dict[str, Array]]:
        row = {"reward": jnp.float32(0), "episodes": jnp.int32(0), "return": jnp.float32(0)}
        row |= jax.tree.map(jnp.zeros_like, measured)
        arrays, row = jax.lax.fori_loop(0, length, one_rollout, (arrays, row))
        means = {"reward": row["reward"] / length, "return": row["return"] / row["episodes"]}
        return arrays, row | means

    _, rows = jax.lax.scan(one_window, arrays, jnp.asarray(lengths, jnp.int32))
    return rows | {"step": jnp.asarray(ends * period, jnp.int32)}
