"""The optimiser and its regulariser: their flags and their builders."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal

import ptq
from ptq._core.deferred import PRNGKeyArray, optax
from ptq.catalog.rollout import RolloutFlags, schedule
from ptq.cli.fields import option
from ptq.cli.numbers import Bounds, Count, Fraction, Rate, StepCount

OptimizerName = Literal["radam", "adam", "muon"]
Regularizer = Literal["none", "ewc", "l2-init", "continual-backprop", "reset-head", "reset-all"]

OPTIMIZER = (
    "lr",
    "lr_end",
    "lr_horizon",
    "optimizer",
    "adam_eps",
    "max_grad_norm",
    "weight_decay",
    "minibatches",
)
PENALTIES = ("none", "ewc", "l2-init")  # The regularisers that suit any network.


@dataclass(frozen=True, kw_only=True)
class OptimizerFlags(RolloutFlags):
    help_title: ClassVar[str] = "optimiser"

    lr: Rate = 1e-4
    """Initial learning rate. For pt-dqn it is SGD's, and for stream-q the largest step size."""
    lr_end: Rate | None = 0.0
    """Final learning rate. None keeps the learning rate constant."""
    lr_horizon: StepCount = option(500_000_000, needs="lr_end")
    """Steps over which the learning rate is annealed, linearly."""
    minibatches: Count = 8
    """Gradient steps per pass over a rollout."""
    optimizer: OptimizerName = option("radam", advanced=True)
    """The networks' optimiser. muon applies to hidden layers, with NAdam for the other weights."""
    adam_eps: Rate = option(1e-8, advanced=True)
    """The epsilon in the denominator of Adam and its variants."""
    max_grad_norm: Rate | None = option(1.0, advanced=True)
    """Clip gradients to this global norm."""
    weight_decay: Rate | None = option(None, enables=True)
    """Decoupled weight decay of the permanent network, as a multiple of the learning rate."""
    regularizer: Regularizer = option("none", enables=True)
    """A continual-learning method for the permanent network. Resets use the task boundaries."""
    ewc_strength: Rate = option(10.0, needs=lambda c: c.regularizer == "ewc")
    """The coefficient of the elastic weight consolidation (EWC) penalty."""
    l2_strength: Rate = option(1e-5, needs=lambda c: c.regularizer == "l2-init")
    """The coefficient of the L2 penalty toward the initial weights."""
    replacement_rate: Fraction = option(1e-4, needs="replaces_units")
    """Continual backprop's replacement rate, per mature unit and gradient step."""
    maturity: Annotated[int, Bounds(0, 2**30)] = option(100, needs="replaces_units")
    """Gradient steps before continual backprop may replace a new unit."""

    @property
    def replaces_units(self) -> bool:
        return self.regularizer == "continual-backprop"


@functools.cache
def transformation(name: str, **options: float) -> optax.GradientTransformation:
    """One object for each choice, so that agents with other learning rates share a program."""
    if name == "muon":
        return ptq.muon(**options)
    return getattr(optax, name)(1.0, **options)


def make_optimizer(c: OptimizerFlags, key: PRNGKeyArray, name: str | None = None) -> ptq.Optimizer:
    """The permanent's optimiser. `name` replaces `--optimizer`, and `key` is the regulariser's."""
    return ptq.Optimizer(
        transformation(name) if name else adaptive(c),
        lr=schedule(c.lr, c.lr_end, c.lr_horizon),
        max_grad_norm=c.max_grad_norm,
        regularizer=_make_regularizer(c, key),
        weight_decay=c.weight_decay,
    )


def adaptive(c: OptimizerFlags) -> optax.GradientTransformation:
    return transformation(c.optimizer, eps=c.adam_eps)


def _make_regularizer(c: OptimizerFlags, key: PRNGKeyArray) -> ptq.AbstractRegularizer | None:
    if c.regularizer == "ewc":
        return ptq.EWC(c.ewc_strength)
    if c.regularizer == "l2-init":
        return ptq.L2Init(c.l2_strength)
    if c.regularizer == "continual-backprop":
        return ptq.ContinualBackprop(c.replacement_rate, maturity=c.maturity, key=key)
    if c.regularizer == "reset-head":
        return ptq.Reset("head", key=key)
    if c.regularizer == "reset-all":
        return ptq.Reset("all", key=key)
    return None
