"""Learning targets, and the loss toward them."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike, Bool, Float, Int, Real

from ptq._core.checks import as_rate
from ptq.rules.masks import MaskAt


def q_learning_targets(
    rewards: Float[Array, " batch"],
    terminated: Bool[Array, " batch"],
    next_values: Float[Array, "batch actions"],
    gamma: Float[Array, ""],
) -> Float[Array, " batch"]:
    """r + γ · max Q(s′, ·), or r alone where the episode terminated. A time limit bootstraps."""
    bootstrap = gamma * next_values.max(axis=-1)
    return rewards + jnp.where(terminated, 0.0, bootstrap)


def one_step_return(reward: Array, discount: Array, next_value: Array) -> Array:
    """r + d · v, where d is γ, or 0 if the step terminated its episode."""
    # The value after a termination means nothing and may be NaN, which a product with 0 keeps.
    return reward + jnp.where(discount == 0, 0, discount * next_value)


def q_lambda_returns(
    rewards: Real[ArrayLike, " time"],
    discounts: Real[ArrayLike, " time"],
    next_values: Real[ArrayLike, " time"],
    last: Bool[ArrayLike, " time"],
    lambda_: Real[ArrayLike, ""],
) -> Float[Array, " time"]:
    """Peng's Q(λ) returns for one stream of steps, which may hold many episodes.

        G_t = r_t + d_t · ((1 − λ) · v_t + λ · G_{t+1})        G_t = r_t + d_t · v_t  where last

    Args:
        rewards: r_t.
        discounts: d_t, which is γ, or 0 where the step terminated its episode.
        next_values: v_t = max Q(s′_t, ·), of the observation that step t led to.
        last: The step terminated or was truncated. The newest step always counts as last.
        lambda_: 0 gives one-step targets, and 1 the return up to the next last step.
    """
    rewards = _as_float(rewards)
    discounts = _as_float(discounts)
    next_values = _as_float(next_values)
    lambda_ = as_rate("lambda_", lambda_, high=1)
    last = jnp.asarray(last).at[-1:].set(True)  # A slice, since the stream may be empty.

    def step_back(next_return: Array, step: tuple[Array, ...]) -> tuple[Array, Array]:
        reward, discount, next_value, is_last = step
        mixture = (1 - lambda_) * next_value + lambda_ * next_return
        bootstrap = jnp.where(is_last, next_value, mixture)
        target = one_step_return(reward=reward, discount=discount, next_value=bootstrap)
        return target, target

    unused = jnp.zeros((), jnp.result_type(rewards, discounts, next_values))
    steps = (rewards, discounts, next_values, last)
    _, returns = jax.lax.scan(step_back, unused, steps, reverse=True)
    return returns


def _as_float(x: Real[ArrayLike, " time"]) -> Float[Array, " time"]:
    """In single precision, unless it is in double already."""
    return jnp.asarray(x, jnp.result_type(x, jnp.float32))


class Backup(eqx.Module):
    """How a target is made from rewards and values.

    With a `gap`, this is advantage learning (Baird, 1999; Bellemare et al., 2016): each target is
    lowered by the *action-gap penalty*, gap · (max Q(s, ·) − Q(s, a)). The best action keeps its
    value, and the others end 1 / (1 − gap) times as far below it, so that errors seldom change
    their order.

    Attributes:
        gamma: The discount.
        gap: The coefficient of advantage learning, or `None` for none.
        mask_at: Where an observation has its action mask, if it has one.
    """

    gamma: Float[Array, ""]
    gap: Float[Array, ""] | None = None
    mask_at: MaskAt = eqx.field(static=True, default=None)

    def gap_penalties(
        self, values: Float[Array, "*batch actions"], actions: Int[Array, "*batch"]
    ) -> Float[Array, "*batch"]:
        """gap · (max Q(s, ·) − Q(s, a)): what the targets of these actions are lowered by."""
        if self.gap is None:
            return jnp.zeros(actions.shape, values.dtype)
        return self.gap * (values.max(axis=-1) - taken(values, actions))

    def returns(
        self,
        rewards: Float[Array, "time streams"],
        terminated: Bool[Array, "time streams"],
        last: Bool[Array, "time streams"],
        next_values: Float[Array, "time streams"],
        gap_penalties: Float[ArrayLike, "..."],
        lambda_: Float[Array, ""],
    ) -> Float[Array, "time streams"]:
        """`q_lambda_returns` of each stream, less each step's own action-gap penalty.

        Args:
            rewards: r_t.
            terminated: The step ended its episode, so nothing follows it.
            last: The step terminated or was truncated.
            next_values: max Q(s′_t, ·).
            gap_penalties: One for each step, or 0.0.
            lambda_: λ.
        """
        discounts = jnp.where(terminated, 0.0, self.gamma)
        each_stream = jax.vmap(q_lambda_returns, in_axes=(1, 1, 1, 1, None), out_axes=1)
        return each_stream(rewards, discounts, next_values, last, lambda_) - gap_penalties


def taken(
    values: Float[Array, "*batch actions"], actions: Int[Array, "*batch"]
) -> Float[Array, "*batch"]:
    """Q(s, a) for the actions that were taken."""
    # A mask, since the gradient of a gather is a scatter, whose order is not fixed on a GPU.
    is_taken = jnp.arange(values.shape[-1]) == actions[..., None]
    return jnp.where(is_taken, values, 0.0).sum(axis=-1)


def crossed_values(values: Float[Array, "twins batch actions"]) -> Float[Array, "twins batch"]:
    """Each twin's value of the action that the other thinks best. One alone is its own other."""
    others_choices = values[::-1].argmax(axis=-1)
    return taken(values, others_choices)


def regression_loss(
    network: Any, minibatch: tuple[Array, ...]
) -> tuple[Float[Array, ""], tuple[Any, dict[str, Float[Array, ""]]]]:
    """½ (Q(s, a) − target)² on (observations, actions, targets), as `Optimizer.fit` takes it.

    A fourth array, if given, says which rows count.
    """
    obs, actions, targets = minibatch[:3]
    network, values = network.training_values(obs)
    chosen = taken(values, actions)
    if len(minibatch) > 3:
        counted = minibatch[3]
        targets = jnp.where(counted, targets, chosen)  # A row that is its own target has no error.
    return squared_error(network, chosen=chosen, targets=targets)


def huber_loss(
    network: Any, minibatch: tuple[Array, Array, Array]
) -> tuple[Float[Array, ""], tuple[Any, dict[str, Float[Array, ""]]]]:
    """`regression_loss`, except that it grows only linearly beyond an error of 1."""
    obs, actions, targets = minibatch
    network, values = network.training_values(obs)
    chosen = taken(values, actions)
    _, (_, metrics) = squared_error(network, chosen=chosen, targets=targets)
    loss = optax.huber_loss(chosen, jax.lax.stop_gradient(targets)).mean()
    return loss, (network, metrics | {"loss": loss})


def squared_error(
    network: Any,
    chosen: Float[Array, " batch"],
    targets: Float[Array, " batch"],
    under_weight: Float[Array, ""] | None = None,
) -> tuple[Float[Array, ""], tuple[Any, dict[str, Float[Array, ""]]]]:
    """The mean of ½ (chosen − target)², as a loss for `Optimizer.fit` returns it.

    Args:
        network: Is passed through, with whatever statistics it has just gathered.
        chosen: Q(s, a).
        targets: They carry no gradient.
        under_weight: Multiplies the squares of the values that are below their targets.
    """
    errors = chosen - jax.lax.stop_gradient(targets)
    squares = jnp.square(errors)
    if under_weight is not None:
        squares = jnp.where(errors < 0, under_weight * squares, squares)
    loss = 0.5 * squares.mean()
    metrics = {
        "loss": loss,
        "td_error": jnp.abs(errors).mean(),
        "q_permanent": jnp.abs(chosen).mean(),
    }
    return loss, (network, metrics)
