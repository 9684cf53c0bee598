"""Environments, behind one interface."""

from typing import Any

from ptq._errors import ConfigError
from ptq.envs.atari import atari
from ptq.envs.base import AbstractEnvironment, Outcome, Transition
from ptq.envs.checks import check
from ptq.envs.craftax import Craftax, CraftaxClassic
from ptq.envs.finite import FiniteTasks
from ptq.envs.gymnasium import BODIES, Gymnasium
from ptq.envs.gymnax import Gymnax, minatar, registered, unknown_environment
from ptq.envs.image import ImageMDP
from ptq.envs.sequence import TaskSequence
from ptq.envs.small import chain, gridworld, maze
from ptq.envs.wrappers import FrameStack, StickyActions, TimeLimit
from ptq.features.layout import Layout, OneHot, Scalar

__all__ = [
    "AbstractEnvironment",
    "Craftax",
    "CraftaxClassic",
    "FiniteTasks",
    "FrameStack",
    "Gymnasium",
    "Gymnax",
    "ImageMDP",
    "Layout",
    "OneHot",
    "Outcome",
    "Scalar",
    "StickyActions",
    "TaskSequence",
    "TimeLimit",
    "Transition",
    "atari",
    "chain",
    "check",
    "gridworld",
    "make",
    "make_continuous",
    "maze",
    "minatar",
]

_ENVIRONMENTS = {
    "craftax-classic": CraftaxClassic,
    "craftax": Craftax,
    "gridworld": gridworld,
    "chain": chain,
    "maze": maze,
}


def make(name: str, **options: Any) -> AbstractEnvironment:
    """The environment of that name. `options` go to its constructor.

    The name is one of ptq's own, gymnax's or Foragax's; a MuJoCo body such as `Hopper-v5`; `ALE/`
    and an Atari game; or `gymnasium/` and any name of Gymnasium's.
    """
    if name in _ENVIRONMENTS:
        return _ENVIRONMENTS[name](**options)
    if name.startswith("ALE/"):
        return atari(name, **options)
    if name.startswith("gymnasium/") or name.partition("-v")[0] in BODIES:
        return Gymnasium(name.removeprefix("gymnasium/"), **options)
    if name.startswith("Foragax") or name in registered():
        return Gymnax(name, **options)
    bodies = [f"{body}-v5" for body in BODIES]
    raise unknown_environment(name, [*_ENVIRONMENTS, *registered(), *bodies])


def make_continuous(name: str, **options: Any) -> AbstractEnvironment:
    """As `make`, but continuous actions stay continuous, and any others are refused."""
    numbered = name in _ENVIRONMENTS or name.startswith("ALE/")
    if not numbered and (env := make(name, action_levels=None, **options)).continuous:
        return env
    raise ConfigError(f"the actions of {name} are not continuous")
