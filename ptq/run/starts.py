"""What the seeds of a run begin with."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from ptq._core.arrays import first_difference, named_arrays, signatures
from ptq._core.checks import as_size
from ptq._core.errors import ConfigError
from ptq.run.program import Start
from ptq.store.description import describe


def make_starts(agent: Any, env: Any, key: Any, seed: int, num_seeds: int | None) -> list[Start]:
    """One `Start` for each seed, from values that are shared or listed as `train` takes them."""
    if num_seeds is None:
        num_seeds = len(agent) if isinstance(agent, Sequence) else 1
    count = as_size("num_seeds", num_seeds)
    if seed + count > 2**32:
        raise ConfigError(f"seeds must be below 2**32, but the last is {seed + count - 1}")
    if key is None:
        key = [jax.random.key(seed + index) for index in range(count)]
    elif not isinstance(key, Sequence):
        if jax.random.key_data(key).ndim > 1:
            key = list(key)
        elif count > 1:
            key = list(jax.random.split(key, count))
    columns = [x if isinstance(x, Sequence) else [x] * count for x in (agent, env, key)]
    for name, column in zip(Start._fields, columns, strict=True):
        if len(column) != count:
            raise ConfigError(f"{name} has {len(column)} entries for {count} seeds")
    return [Start(*row) for row in zip(*columns, strict=True)]


def describe_starts(starts: Sequence[Start]) -> dict[str, str]:
    """The parts as built, and the keys. One program runs all seeds, so they must be alike."""

    def parts(start: Start) -> dict[str, str]:
        return describe("agent", start.agent) | describe("env", start.env)

    def structure(start: Start) -> dict[str, str]:
        arrays = named_arrays({"agent": start.agent, "env": start.env})
        return parts(start) | signatures(arrays)

    first, *others = map(structure, starts)
    for other in others:
        if found := first_difference(first, other):
            raise ConfigError(
                "the seeds of a run must be built alike, but {} is {} in one and {} in "
                "another".format(*found)
            )
    keys = " ".join(str(np.asarray(jax.random.key_data(s.key)).tolist()) for s in starts)
    return parts(starts[0]) | {"key": keys}
