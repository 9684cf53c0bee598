"""What passes to and from a Gymnasium environment, checked against its spaces.

What runs at every step is marked `no_type_check`, since the checks would cost more than the work.
"""

import math
import reprlib
from collections.abc import Mapping
from typing import Any, NamedTuple, no_type_check

import numpy as np
from jaxtyping import Float32, Shaped

from ptq._core.errors import ConfigError
from ptq.envs.spaces import assemble, is_composite, is_discrete, is_whole


class Reply(NamedTuple):
    """What a reset or a step gave. `obs` has a flat array for each simple part of the space."""

    obs: list[np.ndarray]
    reward: float = 0.0
    terminated: bool = False
    truncated: bool = False


def read_reset(space: Any, result: Any) -> Reply:
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise ConfigError(f"reset must return (observation, info), and gave {_shown(result)}")
    return Reply(_observation(space, result[0], "observation"))


@no_type_check
def read_step(space: Any, result: Any) -> Reply:
    if not isinstance(result, tuple | list) or len(result) != 5:
        raise ConfigError(
            "step must return (observation, reward, terminated, truncated, info), "
            f"and gave {_shown(result)}"
        )
    obs, reward, terminated, truncated, _ = result
    return Reply(
        obs=_observation(space, obs, "observation"),
        reward=_number(reward, "reward"),
        terminated=_number(terminated, "terminated") != 0,
        truncated=_number(truncated, "truncated") != 0,
    )


@no_type_check
def mask_in(env: Any, result: Any) -> Any:
    """The action mask after a reset or a step, or `None`. Libraries keep it in three places."""
    for holder in (result[-1], result[0]):  # The info, and then the observation.
        if isinstance(holder, Mapping) and "action_mask" in holder:
            return holder["action_mask"]
    if hasattr(env, "has_wrapper_attr") and env.has_wrapper_attr("action_masks"):
        return env.get_wrapper_attr("action_masks")()
    return None


@no_type_check
def read_mask(env: Any, result: Any, num_actions: int) -> np.ndarray:
    mask = mask_in(env, result)
    if mask is None:
        raise ConfigError("action mask is missing after a reset or a step: give it every time")
    array = _numbers(mask, "action_mask").ravel()
    if array.size != num_actions:
        raise ConfigError(f"action_mask has {array.size} values for {num_actions} actions")
    return (array > 0).astype(np.float32)


@no_type_check
def action_in(space: Any, numbers: Shaped[np.ndarray, " axes"]) -> Any:
    """The action of this space that has these numbers."""
    return assemble(space, numbers, _action_part)


@no_type_check
def _action_part(space: Any, numbers: np.ndarray) -> Any:
    if is_whole(space):
        numbers = np.rint(numbers)
    action = np.asarray(numbers).astype(space.dtype)
    if hasattr(space, "low"):
        # The numbers came as float32, and the nearest to a bound of another type may lie beyond it.
        action = np.clip(action, space.low, space.high)
    return action if action.ndim else action.item()


@no_type_check
def _observation(space: Any, value: Any, name: str) -> list[np.ndarray]:
    if not is_composite(space):
        return [_simple_observation(space, value, name)]
    children = space.spaces
    if isinstance(children, Mapping):
        keys = sorted(children)
        if not isinstance(value, Mapping) or set(value) != set(keys):
            found = f"has {list(value)}" if isinstance(value, Mapping) else f"is {_shown(value)}"
            raise ConfigError(f"{name} must be a dict with the keys {keys}, and {found}")
    else:
        keys = range(len(children))
        listed = isinstance(value, tuple | list) or np.ndim(value) > 0
        if not listed or len(value) != len(keys):
            raise ConfigError(f"{name} must be a tuple of {len(keys)}, and is {_shown(value)}")
    parts = []
    for key in keys:
        parts += _observation(children[key], value[key], f"{name}[{key!r}]")
    return parts


@no_type_check
def _simple_observation(space: Any, value: Any, name: str) -> Float32[np.ndarray, " values"]:
    array = _numbers(value, name)
    if array.shape != space.shape and not _same_order(array.shape, space.shape):
        raise ConfigError(f"{name} has the shape {array.shape}, and its space has {space.shape}")
    if is_discrete(space):
        level = array.item() - int(space.start)
        if not 0 <= level < space.n or level % 1:
            raise ConfigError(f"{name} is {array.item()}, which is not in {space}")
    return array.astype(np.float32).ravel()


def _same_order(shape: tuple[int, ...], declared: tuple[int, ...]) -> bool:
    """The shapes differ only by axes of length 1, or one of them is the other flattened."""
    own = [length for length in shape if length != 1]
    other = [length for length in declared if length != 1]
    if math.prod(own) != math.prod(other):
        return False
    return own == other or len(own) == 1 or len(other) == 1


@no_type_check
def _number(value: Any, name: str) -> float:
    if isinstance(value, int | float):  # The usual case, at no cost.
        return float(value)
    array = _numbers(value, name)
    if array.size != 1:
        raise ConfigError(f"{name} must be one number, and has the shape {array.shape}")
    return float(array.item())


@no_type_check
def _numbers(value: Any, name: str) -> np.ndarray:
    try:
        array = np.asarray(value)
        if array.dtype.kind in "OV":  # Fractions and the like. `float` refuses None.
            array = np.reshape([float(x) for x in array.ravel()], array.shape)
        if array.dtype.kind in "biuf":
            return array
    except (TypeError, ValueError):
        pass
    raise ConfigError(f"{name} must be made of real numbers, and is {_shown(value)}")


def _shown(value: Any) -> str:
    if isinstance(value, tuple | list):
        return f"a {type(value).__name__} of {len(value)}"
    return " ".join(reprlib.repr(value).split())
