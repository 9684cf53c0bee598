"""Ways to keep a network stable or plastic. They attach to an `Optimizer`, and so to any agent."""

import abc
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray, Shaped

from ptq._core.checks import Size, as_rate, as_size
from ptq._core.errors import ConfigError
from ptq._core.keys import HOLDS_KEY, KeyWords, held_like, to_key, to_words
from ptq._core.trees import cond, join_trainable, replace, split_trainable
from ptq.optim.unit_counts import as_if_counted_by_unit
from ptq.permanent.base import AbstractPermanent
from ptq.permanent.componet import CompoNet
from ptq.permanent.network import ACTIVITY_MOMENTUM, AbstractNetwork, Activity, Dense

R = TypeVar("R", bound="AbstractRegularizer")

_MAX_AGE = 2**30  # Ages stop near here, so that an int32 never wraps.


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

    Args:
        strength: The weight of the penalty.
        tau: How far F and θ̄ move after each rollout.

    Example:
        ```python
        optimizer = ptq.Optimizer(optax.adam(1.0), lr=1e-4, regularizer=ptq.EWC(strength=10.0))
        ```
    """

    strength: Float[Array, ""]
    tau: Float[Array, ""]
    importance: Any
    anchor: Any

    def __init__(self, strength: ArrayLike = 1.0, tau: ArrayLike = 0.01) -> None:
        self.strength = as_rate("strength", strength)
        self.tau = as_rate("tau", tau, high=1)
        self.importance = None
        self.anchor = None

    def init(self, model: Any) -> "EWC":
        anchor = _parameters(model)
        importance = [jnp.zeros_like(parameter) for parameter in anchor]
        return replace(self, anchor=anchor, importance=importance)

    def penalty(self, model: Any) -> Float[Array, ""]:
        total = 0
        for importance, parameter, anchor in zip(
            self.importance, _parameters(model), self.anchor, strict=True
        ):
            total = total + (importance * jnp.square(parameter - anchor)).sum()
        return self.strength / 2 * jnp.asarray(total)

    def __call__(self, model: Any, state: Any, fit: GradientPass) -> tuple["EWC", Any, Any]:
        def average(old: Array, new: Array) -> Array:
            return old + self.tau * (new - old)

        importance = jax.tree.map(average, self.importance, _mean_squared_gradients(model, fit))
        anchor = jax.tree.map(average, self.anchor, _parameters(model))
        return replace(self, importance=importance, anchor=anchor), model, state


class L2Init(AbstractRegularizer):
    """A pull toward the first weights (Kumar et al., 2023), which keeps a network able to learn.

        penalty = strength / 2 · ‖θ − θ₀‖²

    Args:
        strength: The weight of the penalty.

    Example:
        ```python
        optimizer = ptq.Optimizer(optax.adam(1.0), lr=1e-3, regularizer=ptq.L2Init(1e-5))
        ```
    """

    strength: Float[Array, ""]
    anchor: Any

    def __init__(self, strength: ArrayLike = 1e-5) -> None:
        self.strength = as_rate("strength", strength)
        self.anchor = None

    def init(self, model: Any) -> "L2Init":
        return replace(self, anchor=_parameters(model))

    def penalty(self, model: Any) -> Float[Array, ""]:
        pairs = zip(_parameters(model), self.anchor, strict=True)
        total = sum(jnp.square(parameter - anchor).sum() for parameter, anchor in pairs)
        return self.strength / 2 * jnp.asarray(total)

    def __call__(self, model: Any, state: Any, fit: GradientPass) -> tuple["L2Init", Any, Any]:
        return self, model, state


def _mean_squared_gradients(model: Any, fit: GradientPass) -> list[Array]:
    """For each parameter, the mean over the pass's examples of the loss's squared gradient."""
    parameters, rest = split_trainable(model)

    def example_loss(parameters: Any, example: Any) -> Array:
        acting = _Acting(join_trainable(parameters, rest))
        loss, _ = fit.loss(acting, example)
        return loss

    def add_squares(totals: list[Array], example: Any) -> tuple[list[Array], None]:
        gradients = jax.tree.leaves(jax.grad(example_loss)(parameters, example))
        totals = jax.tree.map(lambda total, leaf: total + jnp.square(leaf), totals, gradients)
        return totals, None

    def as_batches_of_one(column: Any) -> Any:
        return column.reshape((-1, 1, *column.shape[2:]))

    # One at a time, since a gradient for each example of a large rollout would not fit.
    examples = jax.tree.map(as_batches_of_one, fit.minibatches)
    num_examples = len(jax.tree.leaves(examples)[0])
    zeros = [jnp.zeros_like(parameter) for parameter in _parameters(model)]
    totals, _ = jax.lax.scan(add_squares, zeros, examples)
    return [total / num_examples for total in totals]


class _Acting(AbstractPermanent):
    """A model that trains as it acts, since a batch of one has no statistics."""

    model: Any

    def values(self, obs: Shaped[ArrayLike, "..."]) -> Float[Array, " actions"]:
        return self.model.values(obs)

    def unroll(
        self,
        carry: Any,
        obs: Shaped[ArrayLike, "time batch ..."],
        first: Bool[ArrayLike, "time batch"],
    ) -> tuple["_Acting", Float[Array, "time batch actions"]]:
        """A recurrent model's values along sequences. Statistics that it gathers are dropped."""
        _, values = self.model.unroll(carry, obs, first)
        return self, values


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
    ages: list[Int[Array, " _"]]  # Gradient steps since each unit's birth, by layer.
    due: Float[Array, " layers"]  # Replacements that are owed, with their fractions.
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
        layers = _require_network(model, "ContinualBackprop").layers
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
        _refuse_split_state(state)
        # The ages date from the start of the pass, and Adam counts the present step too.
        counts = [age + taken + 1 for age in self.ages]
        return as_if_counted_by_unit(updates, counts, transformation, state)

    def __call__(
        self, model: AbstractNetwork, state: Any, fit: GradientPass
    ) -> tuple["ContinualBackprop", AbstractNetwork, Any]:
        gradient_steps = len(jax.tree.leaves(fit.minibatches)[0])
        ages = [jnp.minimum(age, _MAX_AGE) + gradient_steps for age in self.ages]
        num_mature = jnp.stack([(age > self.maturity).sum(dtype=jnp.float32) for age in ages])
        due = self.due + self.replacement_rate * gradient_steps * num_mature
        rule = replace(self, ages=ages, due=due)
        # A branch, since most rollouts replace nothing, and drawing a whole network is slow.
        return cond((due >= 1).any(), _replace_units, (rule, model, state))


def _refuse_split_state(state: Any) -> None:
    """Where optax shares a network among optimisers, each one's moments have holes."""
    nodes = jax.tree.leaves(state, is_leaf=lambda node: isinstance(node, Dense))
    if any(isinstance(node, Dense) and isinstance(node.weight, optax.MaskedNode) for node in nodes):
        raise ConfigError(
            "ContinualBackprop needs one optimiser for all the layers, and this one splits them, "
            "as Muon does"
        )


def _replace_units(
    parts: tuple[ContinualBackprop, AbstractNetwork, Any],
) -> tuple[ContinualBackprop, AbstractNetwork, Any]:
    """Replace the units that are due, in the network and in the optimiser's state."""
    rule, model, state = parts
    num_replaced = jnp.floor(rule.due)

    chosen = []
    lost_outputs = []
    for age, activity, outgoing, count in zip(
        rule.ages, model.activity.means, model.outgoing_sizes(), num_replaced, strict=True
    ):
        # An average that starts at zero is too low while it is young.
        mean_output = activity / (1 - ACTIVITY_MOMENTUM ** age.astype(jnp.float32))
        mature = age > rule.maturity
        utility = jnp.where(mature, outgoing * mean_output, jnp.inf)
        # Ranks, since `top_k` would need a count that is known while tracing.
        rank = jnp.argsort(jnp.argsort(utility))
        replaced = mature & (rank.astype(jnp.float32) < count)
        chosen.append(replaced)
        lost_outputs.append(jnp.where(replaced, mean_output, 0.0))

    def cleared(by_layer: Sequence[Array]) -> list[Array]:
        return [jnp.where(mask, 0, values) for mask, values in zip(chosen, by_layer, strict=True)]

    def clear_moments(node: Any) -> Any:
        if not _is_network(node):
            return node
        zeros = jax.tree.map(jnp.zeros_like, node)
        return node.with_units_of(zeros, chosen)

    key, draw_key = jax.random.split(to_key(rule.key))
    model = model.with_outputs_in_biases(lost_outputs)
    model = model.with_units_of(model.redrawn(draw_key), chosen)
    model = replace(model, activity=Activity(tuple(cleared(model.activity.means))))
    rule = replace(
        rule, ages=cleared(rule.ages), due=rule.due - num_replaced, key=held_like(key, rule.key)
    )
    # optax keeps each moment as a tree of the network's own class.
    state = jax.tree.map(clear_moments, state, is_leaf=_is_network)
    return rule, model, state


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
        _require_network(model, "Reset")
        return self

    def __call__(
        self, model: AbstractNetwork, state: Any, fit: GradientPass
    ) -> tuple["Reset", AbstractNetwork, Any]:
        def reset(parts: tuple[Reset, AbstractNetwork, Any]) -> tuple[Reset, AbstractNetwork, Any]:
            rule, model, _ = parts
            key, draw_key = jax.random.split(to_key(rule.key))
            fresh = model.redrawn(draw_key)
            model = fresh if rule.layers == "all" else replace(model, head=fresh.head)
            rule = replace(rule, key=held_like(key, rule.key))
            return rule, model, fit.fresh_state(model)

        return cond(fit.task_ended, reset, (self, model, state))


class ComposeAtBoundary(AbstractRegularizer):
    """Switches a `CompoNet` to its composed heads, after a rollout in which a task ended."""

    def init(self, model: Any) -> "ComposeAtBoundary":
        if not isinstance(model, CompoNet):
            raise ConfigError(f"ComposeAtBoundary needs a CompoNet, not a {type(model).__name__}")
        return self

    def __call__(
        self, model: CompoNet, state: Any, fit: GradientPass
    ) -> tuple["ComposeAtBoundary", CompoNet, Any]:
        return self, replace(model, composing=model.composing | fit.task_ended), state


def _parameters(model: Any) -> list[Array]:
    parameters, _ = split_trainable(model)
    return jax.tree.leaves(parameters)


def _is_network(node: Any) -> bool:
    return isinstance(node, AbstractNetwork)


def _require_network(model: Any, regularizer: str) -> AbstractNetwork:
    if not isinstance(model, AbstractNetwork):
        raise ConfigError(
            f"{regularizer} needs a PermanentMLP or a PermanentConv, not a {type(model).__name__}"
        )
    return model
