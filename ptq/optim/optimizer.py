"""Gradient steps on a network."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray, Real

from ptq._core.branches import on_cpu
from ptq._core.checks import as_rate
from ptq._core.errors import ConfigError
from ptq._core.mesh import spread
from ptq._core.trees import join_trainable, replace, scan, split_trainable
from ptq.optim.factors import factored_grad, is_factors
from ptq.optim.regularizers import AbstractRegularizer, GradientPass
from ptq.optim.rewrites import call_rewritten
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

    Example:
        ```python
        optimizer = ptq.Optimizer(optax.sgd(1.0), lr=0.1, max_grad_norm=1.0).init(network)

        def loss(network):
            network, values = network.training_values(obs)
            return jnp.square(values).mean(), (network, {})

        optimizer, network, metrics = optimizer.step(network, loss, steps=0)
        ```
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
        self.max_grad_norm = None
        if max_grad_norm is not None:
            self.max_grad_norm = as_rate("max_grad_norm", max_grad_norm)
        self.regularizer = regularizer
        self.weight_decay = None
        if weight_decay is not None:
            self.weight_decay = as_rate("weight_decay", weight_decay)
        self.state = None

    def init(self, model: Any) -> "Optimizer":
        """The optimiser with a fresh state for `model`."""
        if self.weight_decay is not None and not _is_known_zero(self.weight_decay):
            parameters, _ = split_trainable(model)
            _require_unit_rate(self.transformation, parameters)
        regularizer = self.regularizer
        if regularizer is not None:
            regularizer = regularizer.init(model)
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
        return self._step(model, loss, steps, taken=0, factored=False)

    def _step(
        self,
        model: M,
        loss: Callable[[M], tuple[Array, tuple[M, Any]]],
        steps: Real[ArrayLike, ""],
        taken: Int[ArrayLike, ""],
        factored: bool,
    ) -> tuple["Optimizer", M, Any]:
        """`step`, after `taken` others of the same pass. To be `factored`, the loss must trace."""
        if self.state is None:
            raise ValueError("the optimiser has no state yet: call `init(model)` first")
        parameters, rest = split_trainable(model)

        def penalised_loss(parameters: M) -> tuple[Array, tuple[M, Any]]:
            model = join_trainable(parameters, rest)
            value, results = loss(model)
            if self.regularizer is not None:
                value = value + self.regularizer.penalty(model)
            return value, results

        if factored:
            gradients, (advanced, metrics) = factored_grad(penalised_loss, parameters)
        else:
            grad = eqx.filter_grad(penalised_loss, has_aux=True)
            gradients, (advanced, metrics) = grad(parameters)
        if self.max_grad_norm is not None:
            gradients = _clip(gradients, self.max_grad_norm)

        updates, state = self._transformed(gradients, parameters)
        if self.regularizer is not None:
            updates = self.regularizer.adjust_updates(updates, self.transformation, state, taken)
        if self.weight_decay is not None:
            updates = _with_weight_decay(
                updates=updates, parameters=parameters, weight_decay=self.weight_decay
            )

        rate = self.lr(steps)
        parameters = jax.tree.map(lambda old, update: old + rate * update, parameters, updates)
        _, statistics = split_trainable(advanced)
        return replace(self, state=state), join_trainable(parameters, statistics), metrics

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

        # The loop carries only what a step changes: the model and optax's state.
        def descend(carry: tuple[M, Any], inputs: tuple[Array, Any]) -> tuple[tuple[M, Any], Any]:
            model, state = carry
            taken, minibatch = inputs
            optimizer = replace(self, state=state)
            optimizer, model, metrics = optimizer._step(
                model,
                lambda model: loss(model, minibatch),
                steps=steps,
                taken=taken,
                factored=on_cpu(),  # The one switch of `factors.py` and `rewrites.py`.
            )
            return (model, optimizer.state), metrics

        num_minibatches = len(jax.tree.leaves(minibatches)[0])
        numbers = jnp.arange(num_minibatches, dtype=jnp.int32)
        (model, state), metrics = scan(descend, (model, self.state), (numbers, minibatches))

        regularizer = self.regularizer
        if regularizer is not None:
            gradient_pass = GradientPass(
                loss=loss,
                minibatches=minibatches,
                task_ended=jnp.asarray(task_ended),
                fresh_state=self._fresh_state,
            )
            regularizer, model, state = regularizer(model, state, gradient_pass)

        optimizer = replace(self, state=state, regularizer=regularizer)
        mean_metrics = jax.tree.map(lambda metric: metric.mean(axis=0), metrics)
        return optimizer, model, mean_metrics

    def _transformed(self, gradients: Any, parameters: Any) -> tuple[Any, Any]:
        """Optax's updates and state, from gradients of which some may be `Factors`."""
        matrices = jax.tree.map(
            lambda leaf: leaf.matrix() if is_factors(leaf) else leaf, gradients, is_leaf=is_factors
        )

        def update() -> tuple[Any, Any]:
            return self.transformation.update(matrices, self.state, parameters)

        leaves = jax.tree.leaves(gradients, is_leaf=is_factors)
        if any(is_factors(leaf) for leaf in leaves):
            return call_rewritten(update)  # With so few examples, the update is most of the step.
        return update()

    def _fresh_state(self, model: Any) -> Any:
        parameters, _ = split_trainable(model)
        return self.transformation.init(parameters)


def _is_traced(value: Array) -> bool:
    return isinstance(value, jax.core.Tracer)  # pyright: ignore[reportAttributeAccessIssue]


def _is_known_zero(value: Array) -> bool:
    return not _is_traced(value) and value.item() == 0


def _require_unit_rate(transformation: optax.GradientTransformation, parameters: Any) -> None:
    """Refuse a transformation with a small rate of its own, which weight decay would not share.

    The rate is hidden in a closure, so it is judged by a first step on parameters of one value
    each. With a rate of 1, that step is no smaller than a gradient of norm 1.
    """
    num_arrays = len(jax.tree.leaves(parameters))
    if num_arrays == 0:
        return
    gradient = 1 / math.sqrt(num_arrays)

    @eqx.filter_jit
    def first_step_size(state: optax.OptState, tiny: Any) -> Array:
        gradients = jax.tree.map(lambda leaf: gradient * leaf, tiny)
        updates, _ = transformation.update(gradients, state, tiny)
        return jnp.stack([jnp.abs(update).max() for update in jax.tree.leaves(updates)]).max()

    # The answer is needed now, even if the agent is being built under `jit` or `vmap`. Only
    # what depends on an argument is then compiled as a whole, and not one operation at a time.
    with jax.ensure_compile_time_eval():
        tiny = jax.tree.map(lambda leaf: jnp.ones((1,) * leaf.ndim, leaf.dtype), parameters)
        size = first_step_size(transformation.init(tiny), tiny)
    # If it is traced all the same, then the transformation holds a rate that is being swept.
    if _is_traced(size) or size.item() < 0.9 * gradient:
        raise ConfigError(
            "weight_decay is a share of lr, but this transformation has a rate of its own: write "
            "Optimizer(optax.adam(1.0), lr=..., weight_decay=...), or use optax.adamw"
        )


def _clip(gradients: M, max_grad_norm: Float[Array, ""]) -> M:
    """Scale the gradients down to at most this global norm."""
    leaves = jax.tree.leaves(gradients, is_leaf=is_factors)
    # On CPU, dot products are faster than the sums of squares that optax takes.
    squares = [leaf.squared_norm() if is_factors(leaf) else jnp.vdot(leaf, leaf) for leaf in leaves]
    norm = jnp.sqrt(sum(squares))
    factor = jnp.where(norm > max_grad_norm, max_grad_norm / norm, 1.0)
    return jax.tree.map(
        lambda leaf: leaf.scaled(factor) if is_factors(leaf) else factor * leaf,
        gradients,
        is_leaf=is_factors,
    )


def _with_weight_decay(updates: Any, parameters: Any, weight_decay: Float[Array, ""]) -> Any:
    """The updates, with a pull toward zero on the weight matrices."""

    def decayed(update: Array, parameter: Array) -> Array:
        if parameter.ndim <= 1:  # A bias or a gain.
            return update
        return update - weight_decay * parameter

    return jax.tree.map(decayed, updates, parameters)


def as_optimizer(optimizer: Optimizer | optax.GradientTransformation) -> Optimizer:
    """An `Optimizer` as it is, or an optax optimiser inside one."""
    if isinstance(optimizer, Optimizer):
        return optimizer
    return Optimizer(optimizer)


def shuffled_minibatches(rollout: Any, count: int, key: PRNGKeyArray, epochs: int = 1) -> Any:
    """Deal arrays of shape `[period, envs, ...]` into `[epochs * count, size, ...]`.

    Each epoch has a random order of its own.
    """
    period, num_envs = jax.tree.leaves(rollout)[0].shape[:2]
    num_steps = period * num_envs
    if num_steps % count != 0:
        raise ConfigError(
            f"minibatches ({count}) must divide a rollout of period x num_envs = "
            f"{period} x {num_envs} steps"
        )
    epoch_keys = key[None] if epochs == 1 else jax.random.split(key, epochs)
    orders = jax.vmap(lambda key: jax.random.permutation(key, num_steps))(epoch_keys)
    indices = orders.reshape(epochs * count, -1)

    def deal(column: Any) -> Array:
        steps = column.reshape((num_steps, *column.shape[2:]))
        return steps[indices]

    # With several devices, each works on its share of every minibatch.
    return spread(jax.tree.map(deal, rollout), axis=1)
