"""Environments, behind one interface."""

from typing import Any

from ptq.envs.base import AbstractEnvironment, Outcome, Transition
from ptq.envs.checks import check
from ptq.envs.craftax import Craftax, CraftaxClassic
from ptq.envs.finite import FiniteTasks
from ptq.envs.gymnasium import Gymnasium
from ptq.envs.gymnax import Gymnax, minatar, registered, unknown_environment
from ptq.envs.image import ImageMDP
from ptq.envs.sequence import TaskSequence
from ptq.envs.small import chain, gridworld
from ptq.envs.wrappers import StickyActions, TimeLimit
from ptq.features.layout import Layout, OneHot, Scalar

__all__ = [
    "AbstractEnvironment",
    "Craftax",
    "CraftaxClassic",
    "FiniteTasks",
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
    "chain",
    "check",
    "gridworld",
    "make",
    "minatar",
]

_ENVIRONMENTS = {
    "craftax-classic": CraftaxClassic,
    "craftax": Craftax,
    "gridworld": gridworld,
    "chain": chain,
}


def make(name: str, **options: Any) -> AbstractEnvironment:
    """The environment of that name. `options` go to its constructor.

    The name is one of ptq's own, gymnax's or Foragax's, or `gymnasium/` and one of Gymnasium's.
    """
    if name in _ENVIRONMENTS:
        return _ENVIRONMENTS[name](**options)
    if name.startswith("gymnasium/"):
        return Gymnasium(name.removeprefix("gymnasium/"), **options)
    if name.startswith("Foragax") or name in registered():
        return Gymnax(name, **options)
    raise unknown_environment(name, [*_ENVIRONMENTS, *registered()])
