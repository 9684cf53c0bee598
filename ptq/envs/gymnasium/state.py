"""What a Gymnasium environment keeps from one episode to the next, as JSON holds it."""

import collections
from collections.abc import Mapping
from typing import Any

import numpy as np

from ptq.envs.gymnasium.layers import statistics, wrappers
from ptq.envs.identity import attributes

_MOMENTS = ("mean", "var", "count")
_WATCHERS = ("RecordEpisodeStatistics", "RecordVideo")
_LONGEST_COMPARED = 4096  # Values in an array.


def of_statistics(env: Any) -> list[dict[str, Any]]:
    """The running means and variances of its normalising wrappers."""
    moments = [getattr(wrapper, name) for wrapper, name in statistics(env)]
    return [{name: _encoded(getattr(own, name)) for name in _MOMENTS} for own in moments]


def restore_statistics(env: Any, stored: list[dict[str, Any]]) -> None:
    for (wrapper, name), moments in zip(statistics(env), stored, strict=True):
        vars(getattr(wrapper, name)).update({key: _decoded(x) for key, x in moments.items()})


def of_wrappers(env: Any) -> dict[str, Any]:
    """The arrays in Gymnasium's wrappers that a replay with held statistics would not give back.

    These are the discounted return that scales rewards, and any stack of normalised observations.
    """
    if not statistics(env):
        return {}
    found = {}
    for index, wrapper in enumerate(wrappers(env)):
        if _is_stock(wrapper) and type(wrapper).__name__ not in _WATCHERS:
            for name, value in vars(wrapper).items():
                frames = value if isinstance(value, collections.deque) else [value]
                if frames and all(isinstance(frame, np.ndarray) for frame in frames):
                    found[f"{index}.{name}"] = [_encoded(frame) for frame in frames]
    return found


def restore_wrappers(env: Any, stored: Mapping[str, Any]) -> None:
    for path, encoded in stored.items():
        index, _, name = path.partition(".")
        wrapper = wrappers(env)[int(index)]
        frames = [_decoded(frame) for frame in encoded]
        present = getattr(wrapper, name)
        if isinstance(present, collections.deque):
            setattr(wrapper, name, collections.deque(frames, maxlen=present.maxlen))
        else:
            setattr(wrapper, name, frames[0])


def own_numbers(env: Any) -> dict[str, str]:
    """The numbers among the attributes of its layers that are not Gymnasium's own, as text."""
    found = {}
    for layer in (*wrappers(env), getattr(env, "unwrapped", env)):
        if _is_stock(layer):
            continue
        for name, value in attributes(layer).items():
            is_array = isinstance(value, np.ndarray) and value.size <= _LONGEST_COMPARED
            if is_array or isinstance(value, int | float | np.number):
                found[f"{type(layer).__name__}.{name}"] = str(np.asarray(value).tolist())
    return found


def differences(stored: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    """Each number that a replay has not brought back, in words."""
    return [
        f"{name} was {text[:40]} and is {now.get(name, 'unset')[:40]} after a replay of the episode"
        for name, text in stored.items()
        if now.get(name) != text
    ]


def _is_stock(layer: Any) -> bool:
    return type(layer).__module__.startswith("gymnasium.")


def _encoded(value: Any) -> dict[str, Any]:
    array = np.asarray(value)
    dtype = None if type(value) in (int, float) else str(array.dtype)  # Python's promote otherwise.
    return {"dtype": dtype, "values": array.tolist()}


def _decoded(encoded: Mapping[str, Any]) -> Any:
    if encoded["dtype"] is None:
        return encoded["values"]
    return np.array(encoded["values"], encoded["dtype"])
