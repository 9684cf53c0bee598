"""What the layered networks share: their forward pass, and a view of their hidden units."""

import abc
from typing import TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, PRNGKeyArray, Shaped

from ptq._core.checks import check_shape
from ptq._core.trees import NonTrainable, replace
from ptq.permanent.base import AbstractPermanent
from ptq.permanent.norm import AbstractNorm

N = TypeVar("N", bound="AbstractNetwork")

ACTIVITY_MOMENTUM = 0.99
_DORMANT = 0.025


class Dense(eqx.Module):
    """Weights are [in, out], which on CPU is twice as fast for small batches as `eqx.nn.Linear`."""

    weight: Float[Array, "inputs outputs"]
    bias: Float[Array, " outputs"]

    def __init__(self, inputs: int, outputs: int, key: PRNGKeyArray) -> None:
        self.weight = jax.nn.initializers.lecun_normal()(key, (inputs, outputs), jnp.float32)
        self.bias = jnp.zeros(outputs, jnp.float32)

    def __call__(self, x: Float[Array, "*places inputs"]) -> Float[Array, "*places outputs"]:
        return x @ self.weight + self.bias


class Activity(NonTrainable):
    """Each hidden unit's mean output, as an exponential average over gradient steps."""

    means: tuple[Float[Array, " _"], ...]


def unit_parts(
    layers: tuple[Dense, ...], layer_norm: bool
) -> tuple[tuple[eqx.nn.LayerNorm | None, ...], Activity]:
    """The `layer_norms` and the `activity` that these hidden layers start with."""
    sizes = [len(layer.bias) for layer in layers]
    norms = (eqx.nn.LayerNorm(n, 1e-6, dtype=jnp.float32) if layer_norm else None for n in sizes)
    return tuple(norms), Activity(tuple(jnp.zeros(n, jnp.float32) for n in sizes))


class AbstractNetwork(AbstractPermanent):
    """input_norm → hidden layers of (linear, LayerNorm, ReLU) → linear.

    A *unit* is an output of a hidden layer. In a convolution it is a channel.
    """

    input_norm: eqx.AbstractVar[AbstractNorm]
    layers: eqx.AbstractVar[tuple[Dense, ...]]
    layer_norms: eqx.AbstractVar[tuple[eqx.nn.LayerNorm | None, ...]]
    head: eqx.AbstractVar[Dense]
    activity: eqx.AbstractVar[Activity]
    obs_size: eqx.AbstractVar[int]

    @abc.abstractmethod
    def _outputs(self, x: Float[Array, " obs"]) -> list[Float[Array, "..."]]:
        """Each hidden layer's output, with its units on the last axis."""

    def features(self, obs: Shaped[ArrayLike, " obs"]) -> Float[Array, " units"]:
        """The last hidden layer's output."""
        check_shape("obs", obs, (self.obs_size,))
        x = self.input_norm(jnp.asarray(obs, jnp.float32))
        return [x, *self._outputs(x)][-1]

    def values(self, obs: Shaped[ArrayLike, " obs"]) -> Float[Array, " actions"]:
        return self.head(self.features(obs))

    def training_features(
        self: N, obs: Shaped[ArrayLike, "batch obs"]
    ) -> tuple[N, Float[Array, "batch units"]]:
        """The network with its statistics advanced, and the features to differentiate."""
        check_shape("obs", obs, (jnp.shape(obs)[0], self.obs_size))
        input_norm, x = self.input_norm.train(jnp.asarray(obs, jnp.float32))
        outputs = jax.vmap(self._outputs)(x)
        means = tuple(
            ACTIVITY_MOMENTUM * old + (1 - ACTIVITY_MOMENTUM) * h.reshape(-1, len(old)).mean(axis=0)
            for old, h in zip(self.activity.means, outputs, strict=True)
        )
        return replace(self, input_norm=input_norm, activity=Activity(means)), [x, *outputs][-1]

    def training_values(
        self: N, obs: Shaped[ArrayLike, "batch obs"]
    ) -> tuple[N, Float[Array, "batch actions"]]:
        network, features = self.training_features(obs)
        return network, self.head(features)

    def report(self) -> dict[str, Float[Array, ""]]:
        """`dormant`: the share of units whose activity is at most 2.5% of their layer's mean."""
        quiet = [means <= _DORMANT * means.mean() for means in self.activity.means]
        return {"dormant": jnp.concatenate(quiet).mean(dtype=jnp.float32)} if quiet else {}

    def outgoing_sizes(self) -> list[Float[Array, " _"]]:
        """Σ |w| over the weights that read each unit, by layer."""
        return [
            jnp.abs(reader.weight[:rows]).sum(axis=1).reshape(-1, len(layer.bias)).sum(axis=0)
            for layer, reader, rows in zip(self.layers, self._readers, self._rows, strict=True)
        ]

    def redrawn(self: N, key: PRNGKeyArray) -> N:
        """The same network with new weights. Its input normalisation is kept."""
        keys = jax.random.split(key, len(self.layers) + 1)
        *layers, head = (
            Dense(*old.weight.shape, key=k)
            for old, k in zip((*self.layers, self.head), keys, strict=True)
        )
        norms, activity = unit_parts(tuple(layers), any(n is not None for n in self.layer_norms))
        return replace(self, layers=tuple(layers), layer_norms=norms, head=head, activity=activity)

    def with_units_of(self: N, source: N, chosen: list[Bool[Array, " _"]]) -> N:
        """The chosen units take their parameters from `source`, and nothing reads them yet."""

        def take(own: tuple, theirs: tuple) -> tuple:
            return tuple(
                jax.tree.map(lambda old, new, mask=mask: jnp.where(mask, new, old), *pair)
                for mask, *pair in zip(chosen, own, theirs, strict=True)
            )

        layers = [*take(self.layers, source.layers), self.head]
        for index, cut in enumerate(self.by_reading_row(chosen, False), start=1):
            weight = jnp.where(cut[:, None], 0.0, layers[index].weight)
            layers[index] = replace(layers[index], weight=weight)
        norms = take(self.layer_norms, source.layer_norms)
        return replace(self, layers=tuple(layers[:-1]), layer_norms=norms, head=layers[-1])

    def with_outputs_in_biases(self: N, outputs: list[Float[Array, " _"]]) -> N:
        """Each reader's bias gains what its weights make of these outputs of the units below."""
        readers = [
            replace(reader, bias=reader.bias + inputs @ reader.weight)
            for reader, inputs in zip(self._readers, self.by_reading_row(outputs, 0), strict=True)
        ]
        return replace(self, layers=(self.layers[0], *readers[:-1]), head=readers[-1])

    def by_reading_row(self, per_unit: list[Array], fill: ArrayLike) -> list[Array]:
        """Each layer's values by unit, as values by row of the weights that read the layer.

        A row that reads no unit, but a value after the grid, gets `fill`.
        """
        spread = []
        for values, reader, rows in zip(per_unit, self._readers, self._rows, strict=True):
            repeated = jnp.tile(values, rows // len(values))
            spread.append(jnp.pad(repeated, (0, len(reader.weight) - rows), constant_values=fill))
        return spread

    @property
    def _readers(self) -> tuple[Dense, ...]:
        return (*self.layers, self.head)[1:]

    @property
    def _rows(self) -> list[int]:
        """How many leading rows of each reader's weights cycle through the units below it."""
        return [np.shape(reader.weight)[0] for reader in self._readers]

    def _layer(self, index: int, x: Float[Array, "*places inputs"]) -> Float[Array, "*places _"]:
        x, norm = self.layers[index](x), self.layer_norms[index]
        if norm is not None:
            x = jnp.vectorize(norm, signature="(n)->(n)")(x)
        return jax.nn.relu(x)


class HiddenFeatures(eqx.Module):
    """A network's last hidden layer, as an encoder for `EncoderTokens`."""

    network: AbstractNetwork

    def __call__(self, obs: Shaped[ArrayLike, " obs"]) -> Float[Array, " units"]:
        return self.network.features(obs)
