"""The discounted rewards of n consecutive stored steps: the first part of an n-step return."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int


class Spans(NamedTuple):
    """Runs of consecutive steps.

    Attributes:
        reward: Their rewards, discounted to the first step.
        discount: γ to the power of their number.
        length: Their number.
        stopped: No stored step continues the final one.
    """

    reward: Float[Array, "*batch"]
    discount: Float[Array, "*batch"]
    length: Int[Array, "*batch"]
    stopped: Bool[Array, "*batch"]


def spans_by_summing(
    rewards: Float[Array, "*batch horizon"],
    last: Bool[Array, "*batch horizon"],
    gamma: Float[Array, ""],
) -> Spans:
    """From each span's own steps. The cost is O(batch · horizon)."""
    offsets = jnp.arange(rewards.shape[-1])
    length = 1 + jnp.argmax(last.at[..., -1].set(True), axis=-1)
    weights = jnp.where(offsets < length[..., None], gamma ** offsets.astype(jnp.float32), 0.0)
    return Spans(
        reward=(weights * rewards).sum(axis=-1),
        discount=gamma ** length.astype(jnp.float32),
        length=length,
        stopped=last.any(axis=-1),
    )


def spans_by_doubling(
    rewards: Float[Array, " places"],
    last: Bool[Array, " places"],
    gamma: Float[Array, ""],
    starts: Int[Array, "*batch"],
    horizon: int,
    shift: Callable[[Array, Array], Array],
) -> Spans:
    """From the spans of 1, 2, 4, ... steps at all places. The cost is O(places · log horizon).

    `shift(places, steps)` gives the places so many steps later.
    """

    def extend(spans: Spans, starts: Array, table: Spans) -> Spans:
        following = shift(starts, spans.length)
        later = jax.tree.map(lambda column: column[following], table)
        joined = Spans(
            reward=spans.reward + spans.discount * later.reward,
            discount=spans.discount * later.discount,
            length=spans.length + later.length,
            stopped=later.stopped,
        )
        return jax.tree.map(lambda old, new: jnp.where(spans.stopped, old, new), spans, joined)

    def double(bit: Array, carry: tuple[Spans, Spans]) -> tuple[Spans, Spans]:
        spans, table = carry
        is_set = (horizon >> bit) % 2 == 1
        longer = extend(spans, starts, table)
        spans = jax.tree.map(lambda old, new: jnp.where(is_set, new, old), spans, longer)
        return spans, extend(table, jnp.arange(len(rewards)), table)

    empty = Spans(
        reward=jnp.zeros(starts.shape, jnp.float32),
        discount=jnp.ones(starts.shape, jnp.float32),
        length=jnp.zeros(starts.shape, jnp.int32),
        stopped=jnp.zeros(starts.shape, bool),
    )
    single_steps = Spans(
        reward=rewards,
        discount=jnp.full_like(rewards, gamma),
        length=jnp.ones(rewards.shape, jnp.int32),
        stopped=last,
    )
    spans, _ = jax.lax.fori_loop(0, horizon.bit_length(), double, (empty, single_steps))
    return spans
