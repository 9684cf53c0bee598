"""The parameters of a Gymnasium simulator that can change while it runs."""

import inspect
import weakref
from collections.abc import Mapping
from typing import Any

import numpy as np

from ptq._core.errors import ConfigError
from ptq.envs.gymnasium.layers import wrappers

# Attributes that CartPole computes once, from others.
_CARTPOLE_SOURCES = ("masscart", "masspole", "length")


def defaults_of_parameters(env: Any) -> dict[str, float]:
    """Each parameter that can change, with its present value."""
    base = getattr(env, "unwrapped", env)
    if _is_mujoco(base):
        found = {"gravity": -float(base.model.opt.gravity[2]), "mass": 1.0, "friction": 1.0}
        changes_rewards = any("Reward" in type(wrapper).__name__ for wrapper in wrappers(env))
        if {"x_velocity", "reward_forward"} <= _words_in_methods(base) and not changes_rewards:
            found["target_velocity"] = 1.0
        return found

    read = set().union(*map(_words_in_methods, (base, *wrappers(env))))
    if _is_cartpole(base):
        read.update(_CARTPOLE_SOURCES)
    numbers = {name: x for name, x in vars(base).items() if isinstance(x, float | np.floating)}
    return {name: float(x) for name, x in numbers.items() if name in read}


def require_parameter(env: Any, name: str) -> float:
    """The parameter's present value."""
    known = defaults_of_parameters(env)
    if name not in known:
        raise ConfigError(
            f"{type(getattr(env, 'unwrapped', env)).__name__} has no parameter named {name} that "
            f"can change while it runs; it has {', '.join(known) or 'none'}"
        )
    return known[name]


class Simulators:
    """Sets parameters on any of the objects of one environment.

    An object's physics depends only on the latest values, and not on those that it had before, so
    any object can replay any episode.
    """

    def __init__(self, first: Any) -> None:
        self._applied: weakref.WeakKeyDictionary[Any, dict[str, float]] = (
            weakref.WeakKeyDictionary()
        )
        base = getattr(first, "unwrapped", first)
        self._original = {}
        if _is_mujoco(base):
            names = ("body_mass", "body_inertia", "geom_friction", "pair_friction")
            self._original = {name: getattr(base.model, name).copy() for name in names}

    def apply(self, env: Any, values: dict[str, float]) -> None:
        base = getattr(env, "unwrapped", env)
        if self._applied.get(base) == values:
            return
        self._applied[base] = values
        if self._original:
            self._apply_to_model(base.model, values)
            return
        vars(base).update(values)
        if _is_cartpole(base) and values.keys() & _CARTPOLE_SOURCES:
            base.total_mass = base.masspole + base.masscart
            base.polemass_length = base.masspole * base.length

    def reward(self, reward: float, info: Mapping[str, Any], values: dict[str, float]) -> float:
        """With a target velocity, −|velocity − target| replaces the reward for moving forward."""
        if not (self._original and "target_velocity" in values):
            return reward
        error = abs(info["x_velocity"] - values["target_velocity"])
        return float(reward - info["reward_forward"] - error)

    def _apply_to_model(self, model: Any, values: dict[str, float]) -> None:
        import mujoco

        original = self._original
        if "gravity" in values:
            model.opt.gravity[2] = -values["gravity"]
        if "friction" in values:  # The first one or two coefficients are those for sliding.
            model.geom_friction[:, 0] = values["friction"] * original["geom_friction"][:, 0]
            model.pair_friction[:, :2] = values["friction"] * original["pair_friction"][:, :2]
        if "mass" in values:
            model.body_mass[:] = values["mass"] * original["body_mass"]
            model.body_inertia[:] = values["mass"] * original["body_inertia"]
            # MuJoCo derives constants from the masses, and overwrites the state that it is lent.
            mujoco.mj_setConst(model, mujoco.MjData(model))  # pyright: ignore[reportAttributeAccessIssue]


def check_range(env: Any, name: str, least: float) -> None:
    """Refuse a factor that MuJoCo would simulate without complaint, to no physical meaning."""
    is_factor = _is_mujoco(getattr(env, "unwrapped", env)) and name in ("mass", "friction")
    if is_factor and least <= 0:
        raise ConfigError(f"{name} multiplies the body's own, so it must be above 0, got {least:g}")


def _is_mujoco(base: Any) -> bool:
    return type(getattr(base, "model", None)).__name__ == "MjModel"


def _is_cartpole(base: Any) -> bool:
    return any(cls.__module__.endswith("classic_control.cartpole") for cls in type(base).__mro__)


def _words_in_methods(layer: Any) -> set[str]:
    """The attribute names and strings in the methods that may run during an episode."""
    words = set()
    for cls in type(layer).__mro__:
        for name, member in vars(cls).items():
            function = member.fget if isinstance(member, property) else member
            if inspect.isfunction(function) and name != "__init__" and "render" not in name:
                words |= _words_in(inspect.unwrap(function).__code__)
    return words


def _words_in(code: Any) -> set[str]:
    words = set(code.co_names)
    for constant in code.co_consts:
        if inspect.iscode(constant):
            words |= _words_in(constant)
        else:
            members = constant if isinstance(constant, tuple) else (constant,)
            words.update(member for member in members if isinstance(member, str))
    return words
