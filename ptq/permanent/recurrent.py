"""Permanent networks with a memory of the episode."""

import abc
import math
from typing import TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, PRNGKeyArray, Shaped

from ptq._core.checks import Size, as_size
from ptq._core.trees import replace
from ptq.permanent.base import AbstractPermanent, AbstractRecurrentPermanent, restarted
from ptq.permanent.duelling import Duelling
from ptq.permanent.mlp import PermanentMLP
from ptq.permanent.network import Dense
from ptq.permanent.norm import AbstractNorm

N = TypeVar("N", bound="_AbstractRecurrentNetwork")

# A new network's units remember for between these numbers of steps, evenly on a log scale.
# With one span for all, the gradient from a distant reward would start out as good as zero.
_SHORTEST_SPAN = 2
_LONGEST_SPAN = 200


class _AbstractRecurrentNetwork(AbstractRecurrentPermanent):
    """An MLP, a recurrent cell, and a second MLP that reads them both.

    The encoder's last hidden layer gives the features. Its linear head gives the cell's inputs,
    which so can be computed for a whole sequence in one product.
    """

    encoder: eqx.AbstractVar[PermanentMLP]
    decoder: eqx.AbstractVar[AbstractPermanent]

    @abc.abstractmethod
    def _cell(
        self, carry: Float[Array, " carry"], inputs: Float[Array, " inputs"]
    ) -> Float[Array, " carry"]:
        """The next carry."""

    def _read(self, carry: Float[Array, "*batch carry"]) -> Float[Array, "*batch carry"]:
        """What the decoder is shown of the carry."""
        return carry

    def advance(
        self, carry: Float[Array, " carry"], obs: Shaped[ArrayLike, " obs"]
    ) -> tuple[Float[Array, " carry"], Float[Array, " actions"]]:
        features = self.encoder.features(obs)
        carry = self._cell(carry, self.encoder.head(features))
        return carry, self.decoder.values(jnp.concatenate([features, self._read(carry)]))

    def unroll(
        self: N,
        carry: Float[Array, "batch carry"],
        obs: Shaped[Array, "time batch obs"],
        first: Bool[Array, "time batch"],
    ) -> tuple[N, Float[Array, "time batch actions"]]:
        def step(carry: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
            inputs, first = row
            carry = restarted(carry, first, self.initial_carry())
            carry = jax.vmap(self._cell)(carry, inputs)
            return carry, carry

        # Only the cell needs the order of time. Both MLPs take every step as one batch.
        time, batch = first.shape
        encoder, features = self.encoder.training_features(obs.reshape(time * batch, -1))
        inputs = self.encoder.head(features).reshape(time, batch, -1)
        _, carries = jax.lax.scan(step, carry, (inputs, first))
        remembered = self._read(carries).reshape(time * batch, -1)
        both = jnp.concatenate([features, remembered], axis=1)
        decoder, values = self.decoder.training_values(both)
        return replace(self, encoder=encoder, decoder=decoder), values.reshape(time, batch, -1)

    def report(self) -> dict[str, Float[Array, ""]]:
        return self.encoder.report()


class PermanentGRU(_AbstractRecurrentNetwork):
    """An MLP, a gated recurrent unit (Cho et al., 2014), and a hidden layer that reads both.

        r = σ(W_r x + U_r h)        z = σ(W_z x + U_z h)
        h ← (1 − z) ⊙ h + z ⊙ tanh(W_n x + r ⊙ U_n h)

    The biases of z start so that the units remember for between 2 and 200 steps.

    Args:
        obs_size: Length of an observation.
        num_actions: Number of action values.
        width: Units in each hidden layer.
        depth: Hidden layers before the recurrent one.
        carry_size: Recurrent units. By default `width`.
        input_norm: As in `PermanentMLP`.
        layer_norm: Whether the hidden layers have a LayerNorm.
        crelu: As in `PermanentMLP`.
        duelling: If given, the values are those of `Duelling` with this scale.
        key: Draws the weights.

    Example:
        ```python
        network = ptq.PermanentGRU(obs_size=6, num_actions=2, width=32, key=jax.random.key(0))
        carry, values = network.advance(network.initial_carry(), jnp.ones(6))
        ```
    """

    encoder: PermanentMLP
    recurrent: Dense
    decoder: AbstractPermanent

    def __init__(
        self,
        obs_size: Size,
        num_actions: Size,
        width: Size = 128,
        depth: Size = 1,
        *,
        carry_size: Size | None = None,
        input_norm: str | AbstractNorm = "none",
        layer_norm: bool = True,
        crelu: bool = False,
        duelling: ArrayLike | None = None,
        key: PRNGKeyArray,
    ) -> None:
        encoder_key, cell_key, decoder_key = jax.random.split(key, 3)
        units = as_size("carry_size", width if carry_size is None else carry_size)
        self.encoder = PermanentMLP(
            obs_size,
            num_actions=3 * units,
            width=width,
            depth=depth,
            input_norm=input_norm,
            layer_norm=layer_norm,
            crelu=crelu,
            key=encoder_key,
        )
        recurrent = Dense(units, 3 * units, cell_key)
        # σ(−ln(span − 1)) is 1 / span.
        update_bias = -jnp.log(_spans(units) - 1)
        self.recurrent = replace(recurrent, bias=jnp.pad(update_bias, units))
        inputs = len(self.encoder.head.weight) + units
        self.decoder = _decoder(
            inputs, num_actions, width, duelling, decoder_key, layer_norm=layer_norm, crelu=crelu
        )

    def initial_carry(self) -> Float[Array, " carry"]:
        return jnp.zeros(len(self.recurrent.weight), jnp.float32)

    def _cell(
        self, carry: Float[Array, " carry"], inputs: Float[Array, " inputs"]
    ) -> Float[Array, " carry"]:
        reset_input, update_input, new_input = jnp.split(inputs, 3)
        reset_own, update_own, new_own = jnp.split(self.recurrent(carry), 3)
        reset = jax.nn.sigmoid(reset_input + reset_own)
        update = jax.nn.sigmoid(update_input + update_own)
        proposal = jnp.tanh(new_input + reset * new_own)
        return (1 - update) * carry + update * proposal


class PermanentRTU(_AbstractRecurrentNetwork):
    """An MLP, recurrent trace units (Elelimy et al., 2024), and a hidden layer that reads both.

        h ← r e^{iθ} ⊙ h + √(1 − r²) ⊙ W x        r = exp(−exp ν)

    Each unit is one complex number that fades and turns, and is read as ReLU(Re h, Im h). The paper
    carries gradients forward in time. Here they go back through a sequence, as for any recurrent
    permanent. At first the units remember for between 2 and 200 steps.

    The arguments are those of `PermanentGRU`. The carry holds two numbers for each unit.
    """

    encoder: PermanentMLP
    log_fading: Float[Array, " units"]  # ν.
    turn: Float[Array, " units"]  # θ.
    decoder: AbstractPermanent

    def __init__(
        self,
        obs_size: Size,
        num_actions: Size,
        width: Size = 128,
        depth: Size = 1,
        *,
        carry_size: Size | None = None,
        input_norm: str | AbstractNorm = "none",
        layer_norm: bool = True,
        crelu: bool = False,
        duelling: ArrayLike | None = None,
        key: PRNGKeyArray,
    ) -> None:
        encoder_key, cell_key, decoder_key = jax.random.split(key, 3)
        units = as_size("carry_size", width if carry_size is None else carry_size)
        self.encoder = PermanentMLP(
            obs_size,
            num_actions=2 * units,
            width=width,
            depth=depth,
            input_norm=input_norm,
            layer_norm=layer_norm,
            crelu=crelu,
            key=encoder_key,
        )
        self.log_fading = -jnp.log(_spans(units))
        self.turn = jax.random.uniform(cell_key, (units,), jnp.float32, maxval=math.pi)
        inputs = len(self.encoder.head.weight) + 2 * units
        self.decoder = _decoder(
            inputs, num_actions, width, duelling, decoder_key, layer_norm=layer_norm, crelu=crelu
        )

    def initial_carry(self) -> Float[Array, " carry"]:
        return jnp.zeros(2 * len(self.turn), jnp.float32)

    def _cell(
        self, carry: Float[Array, " carry"], inputs: Float[Array, " inputs"]
    ) -> Float[Array, " carry"]:
        fading = jnp.exp(self.log_fading)
        cosine = jnp.exp(-fading) * jnp.cos(self.turn)
        sine = jnp.exp(-fading) * jnp.sin(self.turn)
        # √(1 − r²), in a form that stays above 0, and so differentiable, when r rounds to 1.
        gain = jnp.sqrt(-jnp.expm1(-2 * fading))
        real, imaginary = jnp.split(carry, 2)
        turned = jnp.concatenate(
            [cosine * real - sine * imaginary, sine * real + cosine * imaginary]
        )
        return turned + jnp.tile(gain, 2) * inputs

    def _read(self, carry: Float[Array, "*batch carry"]) -> Float[Array, "*batch carry"]:
        return jax.nn.relu(carry)


def _spans(units: int) -> Float[Array, " units"]:
    return jnp.geomspace(_SHORTEST_SPAN, _LONGEST_SPAN, units, dtype=jnp.float32)


def _decoder(
    inputs: int,
    num_actions: Size,
    width: Size,
    duelling: ArrayLike | None,
    key: PRNGKeyArray,
    *,
    layer_norm: bool,
    crelu: bool,
) -> AbstractPermanent:
    outputs = as_size("num_actions", num_actions)
    if duelling is not None:
        outputs += 1  # The state value.
    network = PermanentMLP(
        inputs,
        outputs,
        width,
        depth=1,
        input_norm="none",
        layer_norm=layer_norm,
        crelu=crelu,
        key=key,
    )
    return network if duelling is None else Duelling(network, duelling)
