"""Environments, behind one interface."""

from typing import Any

from ptq._errors import ConfigError
from ptq.envs.base import AbstractEnvironment, Outcome, Transition
from ptq.envs.craftax import Craftax, CraftaxClassic
from ptq.envs.finite import FiniteTasks
from ptq.envs.small import chain, gridworld
from ptq.features.layout import Layout, OneHot, Scalar

__all__ = [
    "AbstractEnvironment",
    "Craftax",
    "CraftaxClassic",
    "FiniteTasks",
    "Layout",
    "OneHot",
    "Outcome",
    "Scalar",
    "Transition",
    "chain",
    "gridworld",
    "make",
]

_ENVIRONMENTS = {
    "craftax-classic": CraftaxClassic,
    "craftax": Craftax,
    "gridworld": gridworld,
    "chain": chain,
}


def make(name: str, **options: Any) -> AbstractEnvironment:
    """The environment of that name. `options` go to its constructor."""
    if name not in _ENVIRONMENTS:
        raise ConfigError(f"unknown environment {name!r}; choose from {', '.join(_ENVIRONMENTS)}")
    return _ENVIRONMENTS[name](**options)
