"""Gradient steps on a network."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray, Real

from ptq._core.checks import as_rate
from ptq._core.errors import ConfigError
from ptq._core.mesh import spread
from ptq._core.trees import join_trainable, replace, scan, split_trainable
from ptq.optim.regularizers import AbstractRegularizer, GradientPass
from ptq.optim.schedule import AbstractSchedule, as_schedule

M = TypeVar("M")


class Optimizer(eqx.Module):
    """An optax transformation, its state, and a learning rate that is an array leaf.

    Args:
        transformation: An optax optimiser. Its updates are multiplied by `lr`, so give
            it a rate of 1 if you pass one here: `Optimizer(optax.radam(1.0), 1e-4)`.
        lr: A number, or a schedule over environment steps. Unlike a rate inside the
            transformation, it can be swept with `vmap` and is checked on resume.
        max_grad_norm: If given, gradients are first scaled down to at most this global norm. On CPU
            that is faster than chaining `optax.clip_by_global_norm`.
        regularizer: Such as `EWC`, `ContinualBackprop` or `Reset`.
        weight_decay: If given, each step also shrinks the weight matrices by this share of the
            learning rate, as in AdamW. That rate must then be given as `lr`.
    """

    transformation: optax.GradientTransformation = eqx.field(static=True)
    lr: AbstractSchedule
    max_grad_norm: Float[Array, ""] | None
    regularizer: AbstractRegularizer | None
    weight_decay: Float[Array, ""] | None
    state: Any

    def __init__(
        self,
        transformation: optax.GradientTransformation,
        lr: ArrayLike | AbstractSchedule = 1.0,
        max_grad_norm: ArrayLike | None = None,
        regularizer: AbstractRegularizer | None = None,
        weight_decay: ArrayLike | None = None,
    ) -> None:
        self.transformation = transformation
        self.lr = as_schedule("lr", lr)
        self.max_grad_norm = (
            None if max_grad_norm is None else as_rate("max_grad_norm", max_grad_norm)
        )
        self.regularizer = regularizer
        self.weight_decay = None if weight_decay is None else as_rate("weight_decay", weight_decay)
        self.state = None

    def init(self, model: Any) -> "Optimizer":
        """The optimiser with a fresh state for `model`."""
        if self.weight_decay is not None and not _is_zero(self.weight_decay):
            _require_unit_rate(self.transformation, split_trainable(model)[0])
        regularizer = None if self.regularizer is None else self.regularizer.init(model)
        return replace(self, state=self._fresh_state(model), regularizer=regularizer)

    def step(
        self, model: M, loss: Callable[[M], tuple[Array, tuple[M, Any]]], steps: Real[ArrayLike, ""]
    ) -> tuple["Optimizer", M, Any]:
        """Take one gradient step.

        Args:
            model: What to train.
            loss: `model -> (loss, (model with new statistics, metrics))`.
            steps: Environment steps so far, for the schedule.

        Returns:
            The new optimiser, the new model, and the metrics.
        """
        return self._step(model, loss, steps, taken=0)

    def _step(
        self,
        model: M,
        loss: Callable[[M], tuple[Array, tuple[M, Any]]],
        steps: Real[ArrayLike, ""],
        taken: Int[ArrayLike, ""],
    ) -> tuple["Optimizer", M, Any]:
        """`step`, after `taken` others of the same pass."""
        if self.state is None:
            raise ValueError("the optimiser has no state yet: call `init(model)` first")
        parameters, rest = split_trainable(model)

        def total(parameters: M) -> tuple[Array, tuple[M, Any]]:
            value, results = loss(model := join_trainable(parameters, rest))
            penalty = 0 if self.regularizer is None else self.regularizer.penalty(model)
            return value + penalty, results

        gradients, (model, metrics) = eqx.filter_grad(total, has_aux=True)(parameters)
        if self.max_grad_norm is not None:
            gradients = _clip(gradients, self.max_grad_norm)
        updates, state = self.transformation.update(gradients, self.state, parameters)  # pyright: ignore[reportArgumentType]
        if self.regularizer is not None:
            updates = self.regularizer.adjust_updates(updates, self.transformation, state, taken)
        if (decay := self.weight_decay) is not None:
            updates = jax.tree.map(
                lambda update, old: update - decay * old if old.ndim > 1 else update,
                updates,
                parameters,
            )
        rate = self.lr(steps)
        parameters = jax.tree.map(lambda old, update: old + rate * update, parameters, updates)
        model = join_trainable(parameters, split_trainable(model)[1])
        return replace(self, state=state), model, metrics

    def fit(
        self,
        model: M,
        loss: Callable[[M, Any], tuple[Array, tuple[M, Any]]],
        minibatches: Any,
        steps: Real[ArrayLike, ""],
        task_ended: Bool[ArrayLike, ""] = False,
    ) -> tuple["Optimizer", M, Any]:
        """`step` on `loss(model, minibatch)` for each in turn, with the metrics averaged.

        `minibatches` is a pytree whose leading axis runs over them. The regulariser acts
        afterwards, and is told whether a task announced its end during the rollout.
        """

        def descend(carry: tuple[M, Any], turn: tuple[Array, Any]) -> tuple[tuple[M, Any], Any]:
            model, state = carry
            taken, minibatch = turn
            optimizer, model, metrics = replace(self, state=state)._step(
                model, lambda model: loss(model, minibatch), steps, taken
            )
            return (model, optimizer.state), metrics

        numbers = jnp.arange(len(jax.tree.leaves(minibatches)[0]), dtype=jnp.int32)
        (model, state), metrics = scan(descend, (model, self.state), (numbers, minibatches))
        if (regularizer := self.regularizer) is not None:
            fit = GradientPass(loss, minibatches, jnp.asarray(task_ended), self._fresh_state)
            regularizer, model, state = regularizer(model, state, fit)
        optimizer = replace(self, state=state, regularizer=regularizer)
        return optimizer, model, jax.tree.map(lambda x: x.mean(axis=0), metrics)

    def _fresh_state(self, model: Any) -> Any:
        return self.transformation.init(split_trainable(model)[0])


def _is_traced(value: Array) -> bool:
    return isinstance(value, jax.core.Tracer)  # pyright: ignore[reportAttributeAccessIssue]


def _is_zero(value: Array) -> bool:
    return not _is_traced(value) and value.item() == 0


def _require_unit_rate(transformation: optax.GradientTransformation, parameters: Any) -> None:
    """Refuse a transformation with a small rate of its own, which weight decay would not share.

    The rate is hidden in a closure, so it is judged by a first step on parameters of one value
    each. With a rate of 1, that step is no smaller than a gradient of norm 1.
    """
    count = len(jax.tree.leaves(parameters))
    if not count:
        return
    gradient = 1 / math.sqrt(count)

    @jax.jit
    def first_step() -> Array:
        tiny = jax.tree.map(lambda x: jnp.ones((1,) * x.ndim, x.dtype), parameters)
        gradients = jax.tree.map(lambda x: gradient * x, tiny)
        updates, _ = transformation.update(gradients, transformation.init(tiny), tiny)
        return jnp.stack([jnp.abs(x).max() for x in jax.tree.leaves(updates)]).max()

    with jax.ensure_compile_time_eval():
        size = first_step()
    if _is_traced(size) or size.item() < 0.9 * gradient:
        raise ConfigError(
            "weight_decay is a share of lr, but this transformation has a rate of its own: write "
            "Optimizer(optax.adam(1.0), lr=..., weight_decay=...), or use optax.adamw"
        )


def _clip(gradients: M, max_grad_norm: Float[Array, ""]) -> M:
    norm = jnp.sqrt(sum(jnp.vdot(leaf, leaf) for leaf in jax.tree.leaves(gradients)))
    factor = jnp.where(norm > max_grad_norm, max_grad_norm / norm, 1.0)
    return jax.tree.map(lambda leaf: factor * leaf, gradients)


def as_optimizer(optimizer: Optimizer | optax.GradientTransformation) -> Optimizer:
    return optimizer if isinstance(optimizer, Optimizer) else Optimizer(optimizer)


def shuffled_minibatches(rollout: Any, count: int, key: PRNGKeyArray, epochs: int = 1) -> Any:
    """Deal arrays of shape `[period, envs, ...]` into `[epochs * count, size, ...]`.

    Each epoch has a random order of its own.
    """
    period, num_envs = jax.tree.leaves(rollout)[0].shape[:2]
    if period * num_envs % count:
        raise ConfigError(
            f"minibatches ({count}) must divide a rollout of period x num_envs = "
            f"{period} x {num_envs} steps"
        )
    keys = key[None] if epochs == 1 else jax.random.split(key, epochs)
    order = jax.vmap(lambda key: jax.random.permutation(key, period * num_envs))(keys)
    order = order.reshape(epochs * count, -1)
    dealt = jax.tree.map(lambda x: x.reshape(period * num_envs, *x.shape[2:])[order], rollout)
    return spread(dealt, axis=1)
