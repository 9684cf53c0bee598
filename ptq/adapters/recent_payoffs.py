"""The latest reward of each object, as features."""

import math

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from ptq._core.checks import as_rate
from ptq._core.trees import replace
from ptq.adapters.base import AbstractAdapter, Experience
from ptq.adapters.things import Things
from ptq.features.layout import Layout, with_bytes
from ptq.features.vectors import squashed_rewards


class RecentPayoffs(AbstractAdapter):
    """An adapter that adds each object's latest nonzero reward to the learner's input.

    It has a slot for each action and object, and no notion of a regime. So it needs no regime to
    return, and suits rewards that come often and change from place to place.

    Args:
        layout: Of the observations. The attribute `layout` has the slots too, each as the size of
            a gain, the size of a loss, and how fresh the news is.
        things: Names what each step does.
        decay: Freshness starts at 1, and is multiplied by this at each step.

    Example:
        ```python
        things = ptq.Things(env.obs_size, [[0, 1]] * env.num_actions, by_action=False)
        adapter = ptq.RecentPayoffs(env.layout, things)
        ```
    """

    things: Things
    latest: Float[Array, " slots"]
    freshness: Float[Array, " slots"]
    decay: Float[Array, ""]
    layout: Layout = eqx.field(static=True)

    def __init__(self, layout: Layout, things: Things, *, decay: ArrayLike = 0.9) -> None:
        slots = math.prod(things.shape)
        self.things = things
        self.latest = jnp.zeros(slots, jnp.float32)
        self.freshness = jnp.zeros(slots, jnp.float32)
        self.decay = as_rate("decay", decay, high=1)
        self.layout = with_bytes(layout, "payoff", 3 * slots)

    def show(self, obs: Float[Array, " obs"]) -> Float[Array, " shown"]:
        freshness = jnp.round(self.freshness * 255) / 255
        return jnp.concatenate([obs, squashed_rewards(self.latest), freshness])

    def learn(self, step: Experience) -> "RecentPayoffs":
        action_id, thing = self.things(step.obs, step.action)
        _, num_things = self.things.shape
        was_met = jnp.arange(len(self.latest)) == action_id * num_things + thing
        was_paid = was_met & (step.reward != 0)
        return replace(
            self,
            latest=jnp.where(was_paid, step.reward, self.latest),
            freshness=jnp.where(was_paid, 1.0, self.decay * self.freshness),
        )
