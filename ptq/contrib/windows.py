"""A permanent network with learned spatial pooling."""

import math

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from ptq._core.checks import Size, as_size
from ptq._core.errors import ConfigError
from ptq._core.trees import replace
from ptq.contrib.mosaic import SPREAD
from ptq.features.layout import Layout
from ptq.permanent.network import AbstractNetwork, Activity, Dense, crelu
from ptq.permanent.norm import AbstractNorm, as_norm

_GOLDEN_ANGLE = math.pi * (3 - math.sqrt(5))
_NEAREST = 0.7  # Cells from the grid's middle to the first window.
_FURTHEST = 0.4  # Of the grid's longer side, to the last.
_WIDTH_SHARE = 0.45  # Of a window's distance from the middle.
_ROOT_OFFSET = 0.01  # Bounds the root's slope at 0.
_SUMMARY_SIZE = 8  # Values of each cell's code that the dense layers read beside the windows.


class Windows(eqx.Module):
    """Gaussian windows on a grid."""

    centres: Float[Array, " 2*windows"]  # Flat, since weight decay spares only vectors.
    log_widths: Float[Array, " 2*windows"]

    def __init__(self, count: int, side: int, key: PRNGKeyArray) -> None:
        # A spiral, on which each window is as wide as the gap to its neighbours.
        distances = np.geomspace(_NEAREST, max(_FURTHEST * side, _NEAREST), count, dtype=np.float32)
        first_angle = jax.random.uniform(key, (), jnp.float32, maxval=2 * math.pi)
        angles = first_angle + _GOLDEN_ANGLE * np.arange(count, dtype=np.float32)
        self.centres = jnp.concatenate([distances * jnp.sin(angles), distances * jnp.cos(angles)])
        self.log_widths = jnp.tile(jnp.log(_WIDTH_SHARE * distances), 2)

    def weights(self, rows: int, columns: int) -> Float[Array, "windows cells"]:
        """Each window's share of each cell. They sum to 1."""
        centres = self.centres.reshape(2, -1)
        widths = jnp.exp(self.log_widths).reshape(2, -1)
        by_row = _gaussians(rows, centres=centres[0], widths=widths[0])
        by_column = _gaussians(columns, centres=centres[1], widths=widths[1])
        return (by_row[:, :, None] * by_column[:, None, :]).reshape(-1, rows * columns)


class Embedding(eqx.Module):
    """A learned code for each patch of a `Mosaic`, and a short summary of that code."""

    encoder: Dense
    summariser: Dense

    def __init__(self, channels: int, size: int, key: PRNGKeyArray) -> None:
        encoder_key, summariser_key = jax.random.split(key)
        self.encoder = Dense(inputs=channels, outputs=size, key=encoder_key)
        self.summariser = Dense(inputs=size, outputs=_SUMMARY_SIZE, key=summariser_key)

    def __call__(
        self, cells: Float[Array, "cells channels"]
    ) -> tuple[Float[Array, "cells size"], Float[Array, "cells summary"]]:
        codes = jax.nn.relu(self.encoder(SPREAD * (cells - 0.5)))
        return codes, self.summariser(codes)


class PermanentWindows(AbstractNetwork):
    """Spatial attention: learned Gaussian windows pool the grid, and dense layers follow.

        oᵢ = √(Σ wᵢ(cell) · cell)        wᵢ(cell) ∝ exp(−½ |(cell − μᵢ) / σᵢ|²)

    The dense layers read the oᵢ and the values after the grid. μ and σ are learned. The windows
    start on a spiral, a cell wide near the grid's middle and wider further out, so what is learned
    of a far cell holds for its neighbours. The root keeps a single far cell in view.

    Args:
        layout: The environment's description of its observation. It must have a grid.
        num_actions: Number of action values.
        windows: How many averages are taken.
        width: Units in each dense hidden layer.
        depth: Number of dense hidden layers, at least one.
        embedding: For the patches of a `Mosaic`: the windows average a learned code of this many
            ReLU units in place of each cell. The dense layers also read eight linear functions of
            each code, since an image's edge can hold details that a wide window would blur.
        input_norm: As in `PermanentMLP`.
        layer_norm: Whether the hidden layers have a LayerNorm.
        crelu: Use `ptq.crelu` in place of ReLU in the dense layers. A unit then has two outputs.
        key: Draws the weights.

    Example:
        ```python
        env = ptq.envs.minatar("breakout")
        network = ptq.PermanentWindows(env.layout, env.num_actions, key=jax.random.key(0))
        ```
    """

    input_norm: AbstractNorm
    embedding: Embedding | None
    windows: Windows
    layers: tuple[Dense, ...]
    layer_norms: tuple[eqx.nn.LayerNorm | None, ...]
    head: Dense
    activity: Activity
    obs_size: int = eqx.field(static=True)
    grid_shape: tuple[int, int, int] = eqx.field(static=True)
    crelu: bool = eqx.field(static=True)

    def __init__(
        self,
        layout: Layout,
        num_actions: Size,
        windows: Size = 24,
        width: Size = 128,
        depth: Size = 2,
        *,
        embedding: Size | None = None,
        input_norm: str | AbstractNorm = "none",
        layer_norm: bool = True,
        crelu: bool = False,
        key: PRNGKeyArray,
    ) -> None:
        grid_size = math.prod(layout.grid_shape)
        if grid_size == 0:
            raise ConfigError("windows need an observation with a grid")
        self.obs_size = layout.size
        self.grid_shape = layout.grid_shape
        self.crelu = crelu
        self.input_norm = as_norm(input_norm, self.obs_size)
        count = as_size("windows", windows)
        width = as_size("width", width)
        num_actions = as_size("num_actions", num_actions)

        keys = jax.random.split(key, as_size("depth", depth) + 3)
        windows_key, embedding_key, head_key, *layer_keys = keys
        rows, columns, channels = self.grid_shape
        self.windows = Windows(count=count, side=max(rows, columns), key=windows_key)
        inputs = self.obs_size - grid_size
        if embedding is None:
            self.embedding = None
            inputs += count * channels
        else:
            size = as_size("embedding", embedding)
            self.embedding = Embedding(channels=channels, size=size, key=embedding_key)
            inputs += count * size + rows * columns * _SUMMARY_SIZE

        layers = []
        for layer_key in layer_keys:
            layers.append(Dense(inputs=inputs, outputs=width, key=layer_key))
            inputs = 2 * width if crelu else width
        self.layers = tuple(layers)
        self.layer_norms, self.activity = self.unit_parts(self.layers, layer_norm)
        self.head = Dense(inputs=inputs, outputs=num_actions, key=head_key)

    def activate(self, x: Float[Array, "*places units"]) -> Float[Array, "*places outputs"]:
        return crelu(x) if self.crelu else super().activate(x)

    def hidden_outputs(self, x: Float[Array, " obs"]) -> list[Float[Array, "..."]]:
        grid, extras = jnp.split(x, [math.prod(self.grid_shape)])
        rows, columns, channels = self.grid_shape
        cells = grid.reshape(-1, channels)
        if self.embedding is not None:
            cells, summaries = self.embedding(cells)
            extras = jnp.concatenate([summaries.ravel(), extras])
        averages = self.windows.weights(rows, columns) @ cells
        x = jnp.concatenate([_signed_root(averages).ravel(), extras])
        outputs = []
        for index in range(len(self.layers)):
            x = self.apply_layer(index, x)
            outputs.append(x)
        return outputs

    def redrawn(self, key: PRNGKeyArray) -> "PermanentWindows":
        layers_key, windows_key, embedding_key = jax.random.split(key, 3)
        count = len(self.windows.centres) // 2
        windows = Windows(count=count, side=max(self.grid_shape[:2]), key=windows_key)
        embedding = self.embedding
        if embedding is not None:
            channels, size = embedding.encoder.weight.shape
            embedding = Embedding(channels=channels, size=size, key=embedding_key)
        return replace(super().redrawn(layers_key), windows=windows, embedding=embedding)


def _gaussians(
    length: int, centres: Float[Array, " windows"], widths: Float[Array, " windows"]
) -> Float[Array, "windows length"]:
    """Weights along one axis of the grid, on which the middle is 0."""
    places = np.arange(length, dtype=np.float32) - (length - 1) / 2
    distances = (places - centres[:, None]) / widths[:, None]
    return jax.nn.softmax(-jnp.square(distances) / 2, axis=1)


def _signed_root(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """An odd function, since a normalised grid has values below 0."""
    return jnp.sign(x) * (jnp.sqrt(jnp.abs(x) + _ROOT_OFFSET) - math.sqrt(_ROOT_OFFSET))
