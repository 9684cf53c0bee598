"""What the layered networks share: their forward pass, and a view of their hidden units."""

import abc
from typing import Any, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, PRNGKeyArray, Shaped

from ptq._core.checks import check_shape, one_observation
from ptq._core.room import require_room
from ptq._core.trees import NonTrainable, replace
from ptq.permanent.base import AbstractPermanent
from ptq.permanent.norm import AbstractNorm

N = TypeVar("N", bound="AbstractNetwork")

ACTIVITY_MOMENTUM = 0.99
_DORMANT_SHARE = 0.025  # Of the layer's mean activity.
_LAYER_NORM_EPS = 1e-6


class Dense(eqx.Module):
    """x · weight + bias, over the last axis of x.

    Weights are [in, out], which on CPU is twice as fast for small batches as `eqx.nn.Linear`.

    Args:
        inputs: Length of an input.
        outputs: Length of an output.
        key: Draws the weights, LeCun truncated normal. The biases start at zero.
    """

    weight: Float[Array, "inputs outputs"]
    bias: Float[Array, " outputs"]

    def __init__(self, inputs: int, outputs: int, key: PRNGKeyArray) -> None:
        require_room("a layer's weights", (inputs, outputs))
        initializer = jax.nn.initializers.lecun_normal()
        self.weight = initializer(key, (inputs, outputs), jnp.float32)
        self.bias = jnp.zeros(outputs, jnp.float32)

    def __call__(self, x: Float[Array, "*places inputs"]) -> Float[Array, "*places outputs"]:
        return x @ self.weight + self.bias


def crelu(x: Float[Array, "*places units"]) -> Float[Array, "*places 2*units"]:
    """[max(x, 0), max(−x, 0)] along the last axis (Shang et al., 2016).

    Every unit then passes a gradient, which keeps a network able to learn (Abbas et al., 2023).
    """
    return jax.nn.relu(jnp.concatenate([x, -x], axis=-1))


class Activity(NonTrainable):
    """Each hidden unit's mean output, as an exponential average over gradient steps."""

    means: tuple[Float[Array, " _"], ...]


class AbstractNetwork(AbstractPermanent):
    """input_norm → hidden layers of (linear, LayerNorm, ReLU) → linear.

    A *unit* is an output of a hidden layer. In a convolution it is a channel. Because this class
    knows the units, its subclasses work with `ContinualBackprop`, `Reset`, `Duelling` and `NEC`,
    and report their dormant units. A network that needs none of those can be an
    `AbstractPermanent`, which asks only for `values`.

    A subclass declares the six fields below and writes `hidden_outputs`. `ContinualBackprop` takes
    it that each layer is read by the next one alone, and the last by the head.

    Attributes:
        input_norm: Is applied to the observation first.
        layers: The hidden layers, in order.
        layer_norms: One for each hidden layer, or `None` for each. `unit_parts` makes them.
        head: From the last hidden layer to the action values.
        activity: The units' running mean outputs. `unit_parts` makes it.
        obs_size: Length of an observation. It is static.

    Example:
        ```python
        class SquaredReLU(ptq.AbstractNetwork):
            input_norm: ptq.AbstractNorm
            layers: tuple[ptq.Dense, ...]
            layer_norms: tuple
            head: ptq.Dense
            activity: ptq.NonTrainable
            obs_size: int = eqx.field(static=True)

            def __init__(self, obs_size, num_actions, key):
                layer_key, head_key = jax.random.split(key)
                self.obs_size = obs_size
                self.input_norm = ptq.RunningNorm(obs_size)
                self.layers = (ptq.Dense(obs_size, 64, layer_key),)
                self.layer_norms, self.activity = self.unit_parts(self.layers, layer_norm=True)
                self.head = ptq.Dense(64, num_actions, head_key)

            def hidden_outputs(self, x):
                return [self.apply_layer(0, x) ** 2]
        ```
    """

    input_norm: eqx.AbstractVar[AbstractNorm]
    layers: eqx.AbstractVar[tuple[Dense, ...]]
    layer_norms: eqx.AbstractVar[tuple[eqx.nn.LayerNorm | None, ...]]
    head: eqx.AbstractVar[Dense]
    activity: eqx.AbstractVar[Activity]
    obs_size: eqx.AbstractVar[int]

    @abc.abstractmethod
    def hidden_outputs(self, x: Float[Array, " obs"]) -> list[Float[Array, "..."]]:
        """Each hidden layer's output for one normalised input, with its units on the last axis."""

    @staticmethod
    def unit_parts(
        layers: tuple[Dense, ...], layer_norm: bool
    ) -> tuple[tuple[eqx.nn.LayerNorm | None, ...], Activity]:
        """The `layer_norms` and the `activity` that these hidden layers start with."""
        norms = []
        means = []
        for layer in layers:
            units = len(layer.bias)
            if layer_norm:
                norms.append(eqx.nn.LayerNorm(units, eps=_LAYER_NORM_EPS, dtype=jnp.float32))
            else:
                norms.append(None)
            means.append(jnp.zeros(units, jnp.float32))
        return tuple(norms), Activity(tuple(means))

    def apply_layer(
        self, index: int, x: Float[Array, "*places inputs"]
    ) -> Float[Array, "*places outputs"]:
        """One hidden layer: linear, its LayerNorm if it has one, and `activate`."""
        x = self.layers[index](x)
        norm = self.layer_norms[index]
        if norm is not None:
            # Equinox's LayerNorm takes one vector, and a convolution has one at each place.
            x = jnp.vectorize(norm, signature="(n)->(n)")(x)
        return self.activate(x)

    def activate(self, x: Float[Array, "*places units"]) -> Float[Array, "*places outputs"]:
        """ReLU. A subclass may return `ptq.crelu(x)`, if it doubles the next layer's inputs."""
        return jax.nn.relu(x)

    def features(self, obs: Shaped[ArrayLike, " obs"]) -> Float[Array, " units"]:
        """The last hidden layer's output, or without hidden layers, the normalised input."""
        check_shape("obs", obs, (self.obs_size,))
        x = self.input_norm(jnp.asarray(obs, jnp.float32))
        outputs = self.hidden_outputs(x)
        return outputs[-1] if outputs else x

    @one_observation
    def values(self, obs: Shaped[ArrayLike, " obs"]) -> Float[Array, " actions"]:
        return self.head(self.features(obs))

    def training_features(
        self: N, obs: Shaped[ArrayLike, "batch obs"]
    ) -> tuple[N, Float[Array, "batch units"]]:
        """The network with its statistics advanced, and the features to differentiate."""
        check_shape("obs", obs, (jnp.shape(obs)[0], self.obs_size))
        input_norm, x = self.input_norm.train(jnp.asarray(obs, jnp.float32))
        outputs = jax.vmap(self.hidden_outputs)(x)

        means = []
        for old_mean, output in zip(self.activity.means, outputs, strict=True):
            # Over the batch, and in a convolution over the places too.
            batch_mean = output.reshape(-1, len(old_mean)).mean(axis=0)
            means.append(ACTIVITY_MOMENTUM * old_mean + (1 - ACTIVITY_MOMENTUM) * batch_mean)

        network = replace(self, input_norm=input_norm, activity=Activity(tuple(means)))
        features = outputs[-1] if outputs else x
        return network, features

    def training_values(
        self: N, obs: Shaped[ArrayLike, "batch obs"]
    ) -> tuple[N, Float[Array, "batch actions"]]:
        network, features = self.training_features(obs)
        return network, self.head(features)

    def report(self) -> dict[str, Float[Array, ""]]:
        """`dormant`: the share of units whose activity is at most 2.5% of their layer's mean."""
        if not self.activity.means:
            return {}
        dormant = [means <= _DORMANT_SHARE * means.mean() for means in self.activity.means]
        return {"dormant": jnp.concatenate(dormant).mean(dtype=jnp.float32)}

    def outgoing_sizes(self) -> list[Float[Array, " _"]]:
        """Σ |w| over the weights that read each unit, by layer."""
        sizes = []
        for layer, reader, rows in zip(self.layers, self._readers, self._unit_rows, strict=True):
            by_row = jnp.abs(reader.weight[:rows]).sum(axis=1)
            # A channel is read by several rows: one for each place.
            by_unit = by_row.reshape(-1, len(layer.bias)).sum(axis=0)
            sizes.append(by_unit)
        return sizes

    def redrawn(self: N, key: PRNGKeyArray) -> N:
        """The same network with new weights. Its input normalisation is kept."""
        keys = jax.random.split(key, len(self.layers) + 1)
        fresh = []
        for old, layer_key in zip((*self.layers, self.head), keys, strict=True):
            inputs, outputs = old.weight.shape
            fresh.append(Dense(inputs=inputs, outputs=outputs, key=layer_key))

        layers = tuple(fresh[:-1])
        layer_norm = any(norm is not None for norm in self.layer_norms)
        norms, activity = self.unit_parts(layers, layer_norm)
        return replace(self, layers=layers, layer_norms=norms, head=fresh[-1], activity=activity)

    def with_units_of(self: N, source: N, chosen: list[Bool[Array, " _"]]) -> N:
        """The chosen units take their parameters from `source`, and nothing reads them yet."""
        layers = []
        norms = []
        for index, mask in enumerate(chosen):
            layer = _take_units(mask, old=self.layers[index], new=source.layers[index])
            norm = _take_units(mask, old=self.layer_norms[index], new=source.layer_norms[index])
            layers.append(layer)
            norms.append(norm)
        layers.append(self.head)

        for index, reads_chosen in enumerate(self.by_reading_row(chosen, fill=False)):
            reader = layers[index + 1]
            weight = jnp.where(reads_chosen[:, None], 0.0, reader.weight)
            layers[index + 1] = replace(reader, weight=weight)
        return replace(self, layers=tuple(layers[:-1]), layer_norms=tuple(norms), head=layers[-1])

    def with_outputs_in_biases(self: N, outputs: list[Float[Array, " _"]]) -> N:
        """Each reader's bias gains what its weights make of these outputs of the units below."""
        layers = [self.layers[0]]
        for reader, inputs in zip(self._readers, self.by_reading_row(outputs, fill=0), strict=True):
            bias = reader.bias + inputs @ reader.weight
            layers.append(replace(reader, bias=bias))
        return replace(self, layers=tuple(layers[:-1]), head=layers[-1])

    def by_reading_row(self, per_unit: list[Array], fill: ArrayLike) -> list[Array]:
        """Each layer's values by unit, as values by row of the weights that read the layer.

        A row that reads no unit, but a value after the grid, gets `fill`.
        """
        by_row = []
        for values, reader, rows in zip(per_unit, self._readers, self._unit_rows, strict=True):
            repeated = jnp.tile(values, rows // len(values))
            other_rows = len(reader.weight) - rows
            by_row.append(jnp.pad(repeated, (0, other_rows), constant_values=fill))
        return by_row

    @property
    def _readers(self) -> tuple[Dense, ...]:
        """For each hidden layer, the layer that takes its output."""
        return (*self.layers, self.head)[1:]

    @property
    def _unit_rows(self) -> list[int]:
        """How many leading rows of each reader's weights cycle through the units below it."""
        return [len(reader.weight) for reader in self._readers]


def _take_units(mask: Bool[Array, " units"], old: Any, new: Any) -> Any:
    """A layer or a norm that is `new` in the masked units, which lie on its arrays' last axis."""
    return jax.tree.map(lambda kept, taken: jnp.where(mask, taken, kept), old, new)


class HiddenFeatures(eqx.Module):
    """A network's last hidden layer, as an encoder for `EncoderTokens`."""

    network: AbstractNetwork

    @one_observation
    def __call__(self, obs: Shaped[ArrayLike, " obs"]) -> Float[Array, " units"]:
        return self.network.features(obs)
