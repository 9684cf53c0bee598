"""Learning targets, and the loss toward them."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, Real

from ptq._core.checks import as_rate


def q_learning_targets(
    rewards: Float[Array, " batch"],
    terminated: Bool[Array, " batch"],
    next_values: Float[Array, "batch actions"],
    gamma: Float[Array, ""],
) -> Float[Array, " batch"]:
    """r + γ · max Q(s′, ·), or r alone where the episode terminated. A time limit bootstraps."""
    return rewards + jnp.where(terminated, 0.0, gamma * next_values.max(axis=-1))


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
    rewards, discounts, next_values = (
        jnp.asarray(x, jnp.result_type(x, jnp.float32)) for x in (rewards, discounts, next_values)
    )
    lambda_ = as_rate("lambda_", lambda_, high=1)
    last = jnp.asarray(last).at[-1:].set(True)

    def back(later: Array, step: tuple[Array, ...]) -> tuple[Array, Array]:
        reward, discount, value, last = step
        ahead = jnp.where(last, value, (1 - lambda_) * value + lambda_ * later)
        target = reward + jnp.where(discount == 0, 0, discount * ahead)
        return target, target

    start = jnp.zeros((), jnp.result_type(rewards, discounts, next_values))
    return jax.lax.scan(back, start, (rewards, discounts, next_values, last), reverse=True)[1]


class Backup(eqx.Module):
    """How a target is made from rewards and values.

    With a `gap`, this is advantage learning (Baird, 1999; Bellemare et al., 2016): each target is
    lowered by gap · (max Q(s, ·) − Q(s, a)). The best action keeps its value, and the others end
    1 / (1 − gap) times as far below it, so that errors seldom change their order.
    """

    gamma: Float[Array, ""]
    gap: Float[Array, ""] | None = None

    def shortfalls(
        self, values: Float[Array, "*batch actions"], actions: Int[Array, "*batch"]
    ) -> Float[Array, "*batch"]:
        """What the targets of these actions are lowered by."""
        if self.gap is None:
            return jnp.zeros(actions.shape, values.dtype)
        return self.gap * (values.max(axis=-1) - taken(values, actions))

    def returns(
        self,
        rewards: Float[Array, "time streams"],
        terminated: Bool[Array, "time streams"],
        last: Bool[Array, "time streams"],
        next_values: Float[Array, "time streams"],
        shortfalls: Float[ArrayLike, "..."],
        lambda_: Float[Array, ""],
    ) -> Float[Array, "time streams"]:
        """`q_lambda_returns` of each stream, less each step's own shortfall."""
        discounts = jnp.where(terminated, 0.0, self.gamma)
        per_stream = jax.vmap(q_lambda_returns, (1, 1, 1, 1, None), 1)
        return per_stream(rewards, discounts, next_values, last, lambda_) - shortfalls


def taken(
    values: Float[Array, "*batch actions"], actions: Int[Array, "*batch"]
) -> Float[Array, "*batch"]:
    """Q(s, a) for the actions that were taken."""
    # A mask, since the gradient of a gather is a scatter, whose order is not fixed on a GPU.
    return jnp.where(jnp.arange(values.shape[-1]) == actions[..., None], values, 0.0).sum(axis=-1)


def crossed_values(values: Float[Array, "twins batch actions"]) -> Float[Array, "twins batch"]:
    """Each twin's value of the action that the other thinks best. One alone is its own other."""
    return taken(values, values[::-1].argmax(axis=-1))


def regression_loss(
    network: Any, minibatch: tuple[Array, ...]
) -> tuple[Float[Array, ""], tuple[Any, dict[str, Float[Array, ""]]]]:
    """½ (Q(s, a) − target)² on (observations, actions, targets), as `Optimizer.fit` takes it.

    A fourth array, if given, says which rows count.
    """
    obs, actions, targets, *counted = minibatch
    network, values = network.training_values(obs)
    chosen = taken(values, actions)
    targets = jnp.where(counted[0], targets, chosen) if counted else targets
    return squared_error(network, chosen, targets)


def squared_error(
    network: Any,
    chosen: Float[Array, " batch"],
    targets: Float[Array, " batch"],
    under_weight: Float[Array, ""] | None = None,
) -> tuple[Float[Array, ""], tuple[Any, dict[str, Float[Array, ""]]]]:
    """`under_weight` multiplies the squares of the values that are below their targets."""
    errors = chosen - jax.lax.stop_gradient(targets)
    squares = jnp.square(errors)
    if under_weight is not None:
        squares = jnp.where(errors < 0, under_weight * squares, squares)
    loss = 0.5 * squares.mean()
    sizes = {"td_error": jnp.abs(errors).mean(), "q_permanent": jnp.abs(chosen).mean()}
    return loss, (network, {"loss": loss, **sizes})
