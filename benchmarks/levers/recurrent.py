"""A permanent part with a learned recurrent state."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

import ptq

_UNITS = 64


class MinimalGRU(ptq.AbstractRecurrentPermanent):
    """A dense layer, a minimal GRU (Feng et al., 2024), and a duelling head that reads both."""

    encoder: ptq.PermanentMLP
    head: ptq.Duelling

    def __init__(
        self, obs_size: int, num_actions: int, width: int, duelling: float, key: PRNGKeyArray
    ) -> None:
        encoder_key, head_key = jax.random.split(key)
        self.encoder = ptq.PermanentMLP(
            obs_size, 2 * _UNITS, width, depth=1, input_norm="none", key=encoder_key
        )
        top = ptq.PermanentMLP(
            width + _UNITS, num_actions + 1, width, depth=1, input_norm="none", key=head_key
        )
        self.head = ptq.Duelling(top, duelling)

    def initial_carry(self) -> Float[Array, " units"]:
        return jnp.zeros(_UNITS)

    def advance(
        self, carry: Float[Array, " units"], obs: ArrayLike
    ) -> tuple[Float[Array, " units"], Float[Array, " actions"]]:
        features = self.encoder.features(obs)
        gate, proposal = jnp.split(self.encoder.head(features), 2)
        # The biases spread the units' spans from a few steps to a few hundred.
        share = jax.nn.sigmoid(gate - jnp.linspace(0, 6, _UNITS))
        carry = (1 - share) * carry + share * jnp.tanh(proposal)
        return carry, self.head.values(jnp.concatenate([features, carry]))
