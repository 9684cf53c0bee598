"""What the seeds of a run begin with."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from ptq._core.arrays import first_difference, named_arrays, signatures
from ptq._core.checks import as_size
from ptq._core.errors import ConfigError
from ptq.agents.base import AbstractAgent, respecting_mask
from ptq.envs.base import AbstractEnvironment
from ptq.run.program import Start
from ptq.store.description import describe


def make_starts(agent: Any, env: Any, key: Any, seed: int, num_seeds: int | None) -> list[Start]:
    """One `Start` for each seed, from values that are shared or listed as `train` takes them."""
    if num_seeds is None:
        num_seeds = len(agent) if isinstance(agent, Sequence) else 1
    count = as_size("num_seeds", num_seeds)
    if seed + count > 2**32:
        raise ConfigError(f"seeds must be below 2**32, but the last is {seed + count - 1}")
    agents = _per_seed("agent", agent, count)
    envs = _per_seed("env", env, count)
    keys = _per_seed("key", _keys(key, seed=seed, count=count), count)
    return [make_start(agents[i], envs[i], keys[i]) for i in range(count)]


def make_start(agent: Any, env: Any, key: Any) -> Start:
    """The three together, with the agent told of any action mask."""
    if isinstance(agent, AbstractAgent) and isinstance(env, AbstractEnvironment):
        agent = respecting_mask(agent, env.layout)
    return Start(agent=agent, env=env, key=key)


def describe_starts(starts: Sequence[Start]) -> dict[str, str]:
    """The parts as built, and the keys. One program runs all seeds, so they must be alike."""
    first = _structure(starts[0])
    for start in starts[1:]:
        difference = first_difference(theirs=first, ours=_structure(start))
        if difference:
            name, in_first, in_other = difference
            raise ConfigError(
                f"the seeds of a run must be built alike, but {name} is {in_first} in one and "
                f"{in_other} in another"
            )
    words = [np.asarray(jax.random.key_data(start.key)).tolist() for start in starts]
    return _parts(starts[0]) | {"key": " ".join(str(own) for own in words)}


def _keys(key: Any, seed: int, count: int) -> Sequence[Any]:
    """A list of keys, from no key, one key, an array of keys or a list of them."""
    if key is None:
        return [jax.random.key(seed + index) for index in range(count)]
    if isinstance(key, Sequence):
        return key
    is_array_of_keys = jax.random.key_data(key).ndim > 1
    if is_array_of_keys:
        return list(key)
    if count == 1:
        return [key]
    return list(jax.random.split(key, count))


def _per_seed(name: str, value: Any, count: int) -> Sequence[Any]:
    """A value for each seed, from a list of them or from one that all share."""
    if not isinstance(value, Sequence):
        return [value] * count
    if len(value) != count:
        raise ConfigError(f"{name} has {len(value)} entries for {count} seeds")
    return value


def _parts(start: Start) -> dict[str, str]:
    return describe("agent", start.agent) | describe("env", start.env)


def _structure(start: Start) -> dict[str, str]:
    """The parts, with each array's type and shape in place of any value."""
    arrays = named_arrays({"agent": start.agent, "env": start.env})
    return _parts(start) | signatures(arrays)
