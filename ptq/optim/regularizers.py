"""Ways to keep a network stable or plastic. They attach to an `Optimizer`, and so to any agent."""

import abc
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray, Shaped

from ptq._core.checks import Size, as_rate, as_size
from ptq._core.errors import ConfigError
from ptq._core.keys import HOLDS_KEY, KeyWords, to_key, to_words
from ptq._core.trees import cond, join_trainable, replace, split_trainable
from ptq.optim.unit_counts import as_if_counted_by_unit
from ptq.permanent.base import AbstractPermanent
from ptq.permanent.network import ACTIVITY_MOMENTUM, AbstractNetwork, Activity

R = TypeVar("R", bound="AbstractRegularizer")


class GradientPass(NamedTuple):
    """A pass of gradient steps that has just been taken.

    Attributes:
        loss: `loss(model, minibatch)`, as `Optimizer.fit` takes it.
        minibatches: Arrays of shape `[minibatches, size, ...]`.
        task_ended: A task announced its end during the rollout.
        fresh_state: Gives the optimiser's first state for a model.
    """

    loss: Callable[[Any, Any], Any]
    minibatches: Any
    task_ended: Bool[Array, ""]
    fresh_state: Callable[[Any], Any]


class AbstractRegularizer(eqx.Module):
    """Adds to the loss, or changes the model after each rollout's gradient steps, or both."""

    def init(self: R, model: Any) -> R:
        """The regulariser with whatever state it needs for `model`."""
        return self

    def penalty(self, model: Any) -> Float[Array, ""]:
        """What is added to each step's loss. The logged loss leaves it out."""
        return jnp.zeros((), jnp.float32)

    def adjust_updates(
        self,
        updates: Any,
        transformation: optax.GradientTransformation,
        state: Any,
        taken: Int[ArrayLike, ""],
    ) -> Any:
        """The optimiser's updates as they are applied, `taken` steps since this was last called."""
        return updates

    @abc.abstractmethod
    def __call__(self: R, model: Any, state: Any, fit: GradientPass) -> tuple[R, Any, Any]:
        """The new regulariser, model and optimiser state."""


class EWC(AbstractRegularizer):
    """Elastic weight consolidation (Kirkpatrick et al., 2017), without task boundaries.

        penalty = strength / 2 · Σ F (θ − θ̄)²

    After each rollout, F moves by `tau` toward the mean over its examples of the loss's squared
    gradient, and θ̄ toward θ.
    """

    strength: Float[Array, ""]
    tau: Float[Array, ""]
    importance: Any
    anchor: Any

    def __init__(self, strength: ArrayLike = 1.0, tau: ArrayLike = 0.01) -> None:
        self.strength = as_rate("strength", strength)
        self.tau = as_rate("tau", tau, high=1)
        self.importance = self.anchor = None

    def init(self, model: Any) -> "EWC":
        anchor = _parameters(model)
        return replace(self, anchor=anchor, importance=[jnp.zeros_like(x) for x in anchor])

    def penalty(self, model: Any) -> Float[Array, ""]:
        terms = zip(self.importance, _parameters(model), self.anchor, strict=True)
        return self.strength / 2 * sum((f * jnp.square(x - x0)).sum() for f, x, x0 in terms)

    def __call__(self, model: Any, state: Any, fit: GradientPass) -> tuple["EWC", Any, Any]:
        parameters, rest = split_trainable(model)

        @jax.grad
        def gradient(parameters: Any, example: Any) -> Array:
            return fit.loss(_Acting(join_trainable(parameters, rest)), example)[0]

        def add(totals: list[Array], example: Any) -> tuple[list[Array], None]:
            leaves = jax.tree.leaves(gradient(parameters, example))
            return [total + jnp.square(x) for total, x in zip(totals, leaves, strict=True)], None

        # One at a time, since a gradient for each example of a large rollout would not fit.
        examples = jax.tree.map(lambda x: x.reshape(-1, 1, *x.shape[2:]), fit.minibatches)
        count = len(jax.tree.leaves(examples)[0])
        totals = jax.lax.scan(add, [jnp.zeros_like(x) for x in self.anchor], examples)[0]
        importance, anchor = jax.tree.map(
            lambda old, new: old + self.tau * (new - old),
            (self.importance, self.anchor),
            ([total / count for total in totals], _parameters(model)),
        )
        return replace(self, importance=importance, anchor=anchor), model, state


class ContinualBackprop(AbstractRegularizer):
    """Replaces mature units of low utility (Dohare et al., 2024).

        utility = the unit's running mean output · Σ |its outgoing weights|

    With each gradient step, a layer becomes due for `replacement_rate` new units per mature one.
    They are made at the end of the rollout. A new unit has fresh incoming weights, and zero for
    its outgoing weights and the optimiser's moments. The old unit's mean output moves into the next
    layer's bias, and Adam's bias correction counts from the unit's birth. The paper averages the
    whole product over time; here the outgoing weights are the current ones.

    Args:
        replacement_rate: Replacements per mature unit and gradient step.
        maturity: Gradient steps for which a new unit is spared.
        key: Draws the new weights.
    """

    replacement_rate: Float[Array, ""]
    ages: list[Int[Array, " _"]]
    due: Float[Array, " layers"]
    key: KeyWords = eqx.field(metadata=HOLDS_KEY)
    maturity: int = eqx.field(static=True)

    def __init__(
        self, replacement_rate: ArrayLike = 1e-4, maturity: Size = 100, *, key: PRNGKeyArray
    ) -> None:
        self.replacement_rate = as_rate("replacement_rate", replacement_rate, high=1)
        self.maturity = as_size("maturity", maturity, low=0)
        self.ages = []
        self.due = jnp.zeros(0, jnp.float32)
        self.key = to_words(key)

    def init(self, model: Any) -> "ContinualBackprop":
        layers = _network(model, "ContinualBackprop").layers
        if not layers:
            raise ConfigError("ContinualBackprop needs a network with a hidden layer")
        ages = [jnp.zeros(len(layer.bias), jnp.int32) for layer in layers]
        return replace(self, ages=ages, due=jnp.zeros(len(layers), jnp.float32))

    def adjust_updates(
        self,
        updates: AbstractNetwork,
        transformation: optax.GradientTransformation,
        state: Any,
        taken: Int[ArrayLike, ""],
    ) -> AbstractNetwork:
        counts = [age + taken + 1 for age in self.ages]
        return as_if_counted_by_unit(updates, counts, transformation, state)

    def __call__(
        self, model: AbstractNetwork, state: Any, fit: GradientPass
    ) -> tuple["ContinualBackprop", AbstractNetwork, Any]:
        steps = len(jax.tree.leaves(fit.minibatches)[0])
        ages = [jnp.minimum(age, 2**30) + steps for age in self.ages]
        mature = jnp.stack([(age > self.maturity).sum(dtype=jnp.float32) for age in ages])
        self = replace(self, ages=ages, due=self.due + self.replacement_rate * steps * mature)
        return cond((self.due >= 1).any(), _replace_units, (self, model, state))


def _replace_units(
    parts: tuple[ContinualBackprop, AbstractNetwork, Any],
) -> tuple[ContinualBackprop, AbstractNetwork, Any]:
    rule, model, state = parts
    counts = jnp.floor(rule.due)
    chosen = []
    lost_outputs = []
    layers = zip(rule.ages, model.activity.means, model.outgoing_sizes(), counts, strict=True)
    for age, activity, outgoing, count in layers:
        # An average that starts at zero is too low while it is young.
        mean_output = activity / (1 - ACTIVITY_MOMENTUM ** age.astype(jnp.float32))
        utility = outgoing * mean_output
        rank = jnp.argsort(jnp.argsort(jnp.where(age > rule.maturity, utility, jnp.inf)))
        chosen.append((age > rule.maturity) & (rank.astype(jnp.float32) < count))
        lost_outputs.append(jnp.where(chosen[-1], mean_output, 0.0))

    def forget(node: Any) -> Any:
        moments = isinstance(node, AbstractNetwork)
        return node.with_units_of(jax.tree.map(jnp.zeros_like, node), chosen) if moments else node

    def cleared(rows: Any) -> list[Array]:
        return [jnp.where(mask, 0, row) for mask, row in zip(chosen, rows, strict=True)]

    key, draw_key = jax.random.split(to_key(rule.key))
    model = model.with_outputs_in_biases(lost_outputs)
    model = model.with_units_of(model.redrawn(draw_key), chosen)
    return (
        replace(rule, ages=cleared(rule.ages), due=rule.due - counts, key=to_words(key)),
        replace(model, activity=Activity(tuple(cleared(model.activity.means)))),
        jax.tree.map(forget, state, is_leaf=lambda node: isinstance(node, AbstractNetwork)),
    )


class Reset(AbstractRegularizer):
    """After a rollout in which a task announced its end: new weights, and a new optimiser state.

    Args:
        layers: `"head"` for the last layer, or `"all"`. Input normalisation is kept.
        key: Draws the new weights.
    """

    key: KeyWords = eqx.field(metadata=HOLDS_KEY)
    layers: str = eqx.field(static=True)

    def __init__(self, layers: Literal["head", "all"] | str = "all", *, key: PRNGKeyArray) -> None:
        if layers not in ("head", "all"):
            raise ConfigError(f"layers must be head or all, got {layers!r}")
        self.layers = layers
        self.key = to_words(key)

    def init(self, model: Any) -> "Reset":
        _network(model, "Reset")
        return self

    def __call__(
        self, model: AbstractNetwork, state: Any, fit: GradientPass
    ) -> tuple["Reset", AbstractNetwork, Any]:
        def reset(parts: tuple[Reset, AbstractNetwork, Any]) -> tuple[Reset, AbstractNetwork, Any]:
            rule, model, _ = parts
            key, draw_key = jax.random.split(to_key(rule.key))
            fresh = model.redrawn(draw_key)
            model = fresh if rule.layers == "all" else replace(model, head=fresh.head)
            return replace(rule, key=to_words(key)), model, fit.fresh_state(model)

        return cond(fit.task_ended, reset, (self, model, state))


class _Acting(AbstractPermanent):
    """A model that trains as it acts, since a batch of one has no statistics."""

    model: Any

    def values(self, obs: Shaped[ArrayLike, "..."]) -> Float[Array, " actions"]:
        return self.model.values(obs)


def _parameters(model: Any) -> list[Array]:
    return jax.tree.leaves(split_trainable(model)[0])


def _network(model: Any, user: str) -> AbstractNetwork:
    if not isinstance(model, AbstractNetwork):
        raise ConfigError(
            f"{user} needs a PermanentMLP or a PermanentConv, not a {type(model).__name__}"
        )
    return model
