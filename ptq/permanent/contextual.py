"""A network whose outputs depend linearly on a context."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Shaped

from ptq._core.checks import Size, as_size, check_shape
from ptq._core.trees import replace
from ptq.permanent.base import AbstractPermanent
from ptq.permanent.duelling import Duelling, layers_of, values_from, with_layers
from ptq.permanent.network import AbstractNetwork, Dense


class Contextual(AbstractPermanent):
    """A permanent network plus a transient term that is linear in a context z.

        Q(s, a, z) = Q_P(s, a) + Σⱼ zⱼ · Qⱼ(s, a)

    Each Qⱼ is a linear head on the permanent's last hidden layer, and starts at zero. The input is
    the permanent's own, followed by z.

    Args:
        permanent: The network for Q_P.
        size: Length of a context.
        inputs_after: How many of the permanent's inputs follow z, as a critic's action does.

    Example:
        ```python
        network = ptq.PermanentMLP(4, 2, width=64, depth=2, key=jax.random.key(0))
        ptq.Contextual(network, size=8).values(jnp.zeros(4 + 8))
        ```
    """

    permanent: AbstractNetwork | Duelling
    heads: Dense
    size: int = eqx.field(static=True)
    inputs_after: int = eqx.field(static=True)

    def __init__(
        self, permanent: AbstractNetwork | Duelling, size: Size, inputs_after: Size = 0
    ) -> None:
        self.permanent = permanent
        self.size = as_size("size", size)
        network = self._network
        self.inputs_after = as_size("inputs_after", inputs_after, low=0, high=network.obs_size)
        units, outputs = network.head.weight.shape
        self.heads = replace(
            network.head,
            weight=jnp.zeros((units, self.size * outputs), jnp.float32),
            bias=jnp.zeros(self.size * outputs, jnp.float32),
        )

    def values(self, obs: Shaped[ArrayLike, " inputs"]) -> Float[Array, " actions"]:
        own_inputs, context = self._split(obs)
        return self._combine(self._network.features(own_inputs), context)

    def training_values(
        self, obs: Shaped[ArrayLike, "batch inputs"]
    ) -> tuple["Contextual", Float[Array, "batch actions"]]:
        own_inputs, contexts = jax.vmap(self._split)(obs)
        layers, features = self._network.training_features(own_inputs)
        permanent = with_layers(self.permanent, layers)
        return replace(self, permanent=permanent), jax.vmap(self._combine)(features, contexts)

    def report(self) -> dict[str, Float[Array, ""]]:
        return self.permanent.report()

    @property
    def _network(self) -> AbstractNetwork:
        return layers_of(self.permanent)

    def _split(
        self, inputs: Shaped[ArrayLike, " inputs"]
    ) -> tuple[Float[Array, " obs"], Float[Array, " size"]]:
        check_shape("the input with its context", inputs, (self._network.obs_size + self.size,))
        start = self._network.obs_size - self.inputs_after
        inputs = jnp.asarray(inputs, jnp.float32)
        before, context, after = jnp.split(inputs, [start, start + self.size])
        return jnp.concatenate([before, after]), context

    def _combine(
        self, features: Float[Array, " units"], context: Float[Array, " size"]
    ) -> Float[Array, " actions"]:
        by_head = self.heads(features).reshape(self.size, -1)
        # Not a matrix product, which under `vmap` would become a slow batch of tiny ones.
        transient = (context[:, None] * by_head).sum(axis=0)
        outputs = self._network.head(features) + transient
        return values_from(self.permanent, outputs)
