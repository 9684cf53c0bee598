"""Eligibility traces for any transient."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, Real, Shaped

from ptq._core.checks import Size, as_rate, as_size
from ptq._core.errors import ConfigError
from ptq._core.trees import replace
from ptq.transient.base import AbstractTransient
from ptq.transient.network import NetworkTransient
from ptq.transient.online import AbstractOnlineTransient, TDStep


class _Trail(eqx.Module):
    """An episode's latest steps, newest first. A place not yet filled has no eligibility."""

    addresses: Any
    actions: Int[Array, "*envs length"]
    eligibilities: Float[Array, "*envs length"]


class EligibilityTraces(AbstractOnlineTransient):
    """Watkins's Q(λ): each error also moves the steps that led up to it.

        Q_T(s_{t−k}, a_{t−k}) ← Q_T(s_{t−k}, a_{t−k}) + α · (γλ)^k · δ_t        for k < length

    The traces accumulate, so a step that recurs is moved once for each visit. A non-greedy action
    cuts off the steps before it, and so does the end of an episode.

    Args:
        transient: Holds the values.
        lambda_: λ. With 0, this learns as `transient` alone would.
        length: How many steps are kept. Each step's work grows with it.

    Example:
        ```python
        linear = ptq.LinearTransient(ptq.ColumnFeatures(range(4)), num_actions=2)
        transient = ptq.EligibilityTraces(linear, lambda_=0.8)
        ```
    """

    transient: AbstractTransient
    lambda_: Float[Array, ""]
    length: int = eqx.field(static=True)

    def __init__(self, transient: AbstractTransient, lambda_: ArrayLike, length: Size = 16) -> None:
        if isinstance(transient, AbstractOnlineTransient):
            raise ConfigError(
                f"EligibilityTraces cannot wrap {type(transient).__name__}, which has a learning "
                "rule of its own"
            )
        self.transient = transient
        self.lambda_ = as_rate("lambda_", lambda_, high=1)
        self.length = as_size("length", length)

    def initial_carry_like(self, address: Any) -> _Trail:
        def blank(leaf: Array) -> Array:
            return jnp.zeros((self.length, *leaf.shape), leaf.dtype)

        return _Trail(
            addresses=jax.tree.map(blank, address),
            actions=jnp.zeros(self.length, jnp.int32),
            eligibilities=jnp.zeros(self.length, jnp.float32),
        )

    def learn(self, carry: _Trail, step: TDStep) -> tuple["EligibilityTraces", _Trail]:
        action = step.transition.action
        chosen = jnp.take_along_axis(step.values, action[:, None], axis=1)
        greedy = chosen == step.values.max(axis=1, keepdims=True)
        faded = jnp.where(greedy, step.gamma * self.lambda_ * carry.eligibilities, 0.0)
        trail = _Trail(
            addresses=jax.tree.map(_pushed, step.address, carry.addresses),
            actions=_pushed(action, carry.actions),
            eligibilities=_pushed(jnp.ones_like(step.error), faded),
        )
        moves = (step.lr * step.error)[:, None] * trail.eligibilities
        return replace(self, transient=self._moved(trail, moves)), trail

    def address(self, obs: Shaped[ArrayLike, "..."]) -> Any:
        return self.transient.address(obs)

    def get(self, address: Any) -> Float[Array, " actions"]:
        return self.transient.get(address)

    def get_as_if_put(self, address: Any) -> Float[Array, " actions"]:
        return self.transient.get_as_if_put(address)

    def put(self, address: Any) -> "EligibilityTraces":
        return replace(self, transient=self.transient.put(address))

    def put_batch(self, addresses: Any, mask: Bool[ArrayLike, " envs"]) -> "EligibilityTraces":
        return replace(self, transient=self.transient.put_batch(addresses, mask))

    def decay(self, factor: Real[ArrayLike, ""]) -> "EligibilityTraces":
        return replace(self, transient=self.transient.decay(factor))

    def report(self) -> tuple["EligibilityTraces", dict[str, Float[Array, ""]]]:
        transient, metrics = self.transient.report()
        return replace(self, transient=transient), metrics

    def _moved(self, trail: _Trail, moves: Float[Array, "envs length"]) -> AbstractTransient:
        """The transient after one update, with every kept step of every environment in it."""
        addresses = jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2), trail.addresses)
        actions = trail.actions.ravel()
        if not isinstance(self.transient, NetworkTransient):
            return self.transient.update_batch(addresses, actions, moves.ravel())
        # A network averages over its batch, and counts each row as a step of the environment.
        moved = self.transient.update_batch(addresses, actions, self.length * moves.ravel())
        return replace(moved, steps=self.transient.steps.add(len(moves)))


def _pushed(
    newest: Shaped[Array, "envs *item"], kept: Shaped[Array, "envs length *item"]
) -> Shaped[Array, "envs length *item"]:
    """`kept` with `newest` in front, and without its oldest."""
    return jnp.concatenate([newest[:, None].astype(kept.dtype), kept[:, :-1]], axis=1)
