"""Action values as a state value plus advantages."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Shaped

from ptq._core.checks import as_rate
from ptq._core.errors import ConfigError
from ptq._core.trees import NonTrainable, replace
from ptq.permanent.base import AbstractPermanent
from ptq.permanent.network import AbstractNetwork


class _Scale(NonTrainable):
    """A rate that can be swept, and that gradient steps leave alone."""

    value: Float[Array, ""]


class Duelling(AbstractPermanent):
    """Q(s, a) = V(s) + scale · (A(s, a) − mean A(s, ·)), after Wang et al. (2016).

    What is learned from one action then holds for those that are seldom tried. All values start
    at zero.

    Args:
        network: Has one output more than there are actions. The last is V.
        scale: Below 1, the advantages learn more slowly than V.

    Example:
        ```python
        network = ptq.PermanentMLP(env.obs_size, env.num_actions + 1, width=128, key=key)
        permanent = ptq.Duelling(network, scale=0.5)
        ```
    """

    network: AbstractNetwork
    scale: _Scale

    def __init__(self, network: AbstractNetwork, scale: ArrayLike = 1.0) -> None:
        if len(network.head.bias) < 2:
            raise ConfigError("a duelling network needs an output for each action, and one more")
        zero_head = jax.tree.map(jnp.zeros_like, network.head)
        self.network = replace(network, head=zero_head)
        self.scale = _Scale(as_rate("scale", scale))

    def values(self, obs: Shaped[ArrayLike, "..."]) -> Float[Array, " actions"]:
        return self.join(self.network.values(obs))

    def training_values(
        self, obs: Shaped[ArrayLike, "batch ..."]
    ) -> tuple["Duelling", Float[Array, "batch actions"]]:
        network, outputs = self.network.training_values(obs)
        return replace(self, network=network), self.join(outputs)

    def report(self) -> dict[str, Float[Array, ""]]:
        return self.network.report()

    def join(self, outputs: Float[Array, "*batch outputs"]) -> Float[Array, "*batch actions"]:
        state_value = outputs[..., -1:]
        advantages = outputs[..., :-1]
        centred = advantages - advantages.mean(axis=-1, keepdims=True)
        return state_value + self.scale.value * centred


# What a wrapper needs to reach the layers of a network that may be duelling.


def layers_of(permanent: AbstractNetwork | Duelling) -> AbstractNetwork:
    return permanent.network if isinstance(permanent, Duelling) else permanent


def with_layers(
    permanent: AbstractNetwork | Duelling, layers: AbstractNetwork
) -> AbstractNetwork | Duelling:
    return replace(permanent, network=layers) if isinstance(permanent, Duelling) else layers


def values_from(
    permanent: AbstractNetwork | Duelling, outputs: Float[Array, "*batch outputs"]
) -> Float[Array, "*batch actions"]:
    return permanent.join(outputs) if isinstance(permanent, Duelling) else outputs
