"""CompoNet, the paper's baseline that uses task boundaries."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, PRNGKeyArray, Shaped

from ptq._core.checks import Size, as_size, one_observation
from ptq._core.trees import replace
from ptq.permanent.base import AbstractPermanent
from ptq.permanent.network import AbstractNetwork, Dense


class CompoNet(AbstractPermanent):
    """A Q-network that, after a task boundary, attends over its old head and a new one.

    This is the form of CompoNet (Malagón et al., 2024) in the code of Anand and Precup (2026).
    All heads read one trunk h(s), which is never frozen. Before the first boundary Q is the old
    head. From then on, with Φ the stack of the old head, which gets no gradient, and a new head:

        Q = refinement(h) + softmax(query(h) · keys(Φ + positions) / √d) Φ

    Later boundaries add nothing. Train it with the regulariser `ComposeAtBoundary`.

    Args:
        network: The trunk, whose own head is the old one.
        attention_size: d, the length of the query and the keys.
        key: Draws the new weights.
    """

    network: AbstractNetwork
    new_head: Dense
    refinement: Dense
    query: Dense
    key_weight: Float[Array, "actions attention"]
    composing: Bool[Array, ""]

    def __init__(
        self, network: AbstractNetwork, attention_size: Size = 128, *, key: PRNGKeyArray
    ) -> None:
        units, actions = network.head.weight.shape
        size = as_size("attention_size", attention_size)
        head_key, refinement_key, query_key, keys_key = jax.random.split(key, 4)
        self.network = network
        self.new_head = Dense(inputs=units, outputs=actions, key=head_key)
        self.refinement = Dense(inputs=units, outputs=actions, key=refinement_key)
        self.query = Dense(inputs=units, outputs=size, key=query_key)
        self.key_weight = Dense(inputs=actions, outputs=size, key=keys_key).weight
        self.composing = jnp.zeros((), bool)

    @one_observation
    def values(self, obs: Shaped[ArrayLike, " obs"]) -> Float[Array, " actions"]:
        return self._heads(self.network.features(obs))

    def training_values(
        self, obs: Shaped[ArrayLike, "batch obs"]
    ) -> tuple["CompoNet", Float[Array, "batch actions"]]:
        network, features = self.network.training_features(obs)
        return replace(self, network=network), jax.vmap(self._heads)(features)

    def report(self) -> dict[str, Float[Array, ""]]:
        return self.network.report()

    def _heads(self, features: Float[Array, " units"]) -> Float[Array, " actions"]:
        old = self.network.head(features)
        candidates = jnp.stack([jax.lax.stop_gradient(old), self.new_head(features)])
        keys = (candidates + _positions(len(old))) @ self.key_weight
        query = self.query(features)
        attention = jax.nn.softmax(keys @ query / math.sqrt(len(query)))
        composed = self.refinement(features) + attention @ candidates
        return jnp.where(self.composing, composed, old)


def _positions(size: int) -> Float[np.ndarray, "2 size"]:
    """The sinusoidal encoding of positions 0 and 1 (Vaswani et al., 2017)."""
    columns = np.arange(size)
    angles = np.arange(2)[:, None] / 10_000 ** (2 * (columns // 2) / size)
    return np.where(columns % 2 == 0, np.sin(angles), np.cos(angles)).astype(np.float32)
