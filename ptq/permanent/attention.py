"""A permanent network that learns where in a grid to look."""

import math

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from ptq._core.checks import Size, as_size
from ptq._core.errors import ConfigError
from ptq._core.trees import replace
from ptq.features.layout import Layout
from ptq.permanent.network import AbstractNetwork, Activity, Dense, crelu
from ptq.permanent.norm import AbstractNorm, as_norm

_GOLDEN_ANGLE = math.pi * (3 - math.sqrt(5))
_NEAREST = 0.7  # Cells from the grid's middle to the first head.
_FURTHEST = 0.4  # Of the grid's longer side, to the last.
_WIDTH_SHARE = 0.45  # Of a head's distance from the middle.
# Hundreds of inputs are on at once, and Adam moves all their weights alike. Unscaled, one gradient
# step would shift a head by half a cell.
_SHIFT_SCALE = 0.1
_ROOT_OFFSET = 0.01  # Bounds the root's slope at 0.


class Heads(eqx.Module):
    """Gaussian windows on a grid, whose centres are linear in the observation."""

    shifts: Dense
    centres: Float[Array, " 2*heads"]  # Flat, since weight decay spares only vectors.
    log_widths: Float[Array, " 2*heads"]

    def __init__(self, inputs: int, count: int, side: int, key: PRNGKeyArray) -> None:
        shifts_key, angle_key = jax.random.split(key)
        shifts = Dense(inputs=inputs, outputs=2 * count, key=shifts_key)
        self.shifts = jax.tree.map(jnp.zeros_like, shifts)

        # A spiral, on which each head is as wide as the gap to its neighbours.
        distances = np.geomspace(_NEAREST, max(_FURTHEST * side, _NEAREST), count, dtype=np.float32)
        first_angle = jax.random.uniform(angle_key, (), jnp.float32, maxval=2 * math.pi)
        angles = first_angle + _GOLDEN_ANGLE * np.arange(count, dtype=np.float32)
        self.centres = jnp.concatenate([distances * jnp.sin(angles), distances * jnp.cos(angles)])
        self.log_widths = jnp.tile(jnp.log(_WIDTH_SHARE * distances), 2)

    def weights(
        self, x: Float[Array, " inputs"], rows: int, columns: int
    ) -> Float[Array, "heads cells"]:
        """Each head's share of each cell. They sum to 1."""
        centres = (self.centres + _SHIFT_SCALE * self.shifts(x)).reshape(2, -1)
        widths = jnp.exp(self.log_widths).reshape(2, -1)
        by_row = _window(rows, centres=centres[0], widths=widths[0])
        by_column = _window(columns, centres=centres[1], widths=widths[1])
        return (by_row[:, :, None] * by_column[:, None, :]).reshape(-1, rows * columns)


class PermanentAttention(AbstractNetwork):
    """Heads that each average the cells in a window of the grid, then dense layers.

        oₕ = √(Σ wₕ(cell) · cell)        wₕ(cell) ∝ exp(−½ |(cell − μₕ − Uₕ x) / σₕ|²)

    The dense layers read the oₕ and the values after the grid. μ, σ and U are learned. The windows
    start on a spiral, a cell wide near the grid's middle and wider further out, so what is learned
    of a far cell holds for its neighbours. The root keeps a single far cell in view.

    Args:
        layout: The environment's description of its observation. It must have a grid.
        num_actions: Number of action values.
        heads: How many averages are taken.
        width: Units in each dense hidden layer.
        depth: Number of dense hidden layers, at least one.
        input_norm: As in `PermanentMLP`.
        layer_norm: Whether the hidden layers have a LayerNorm.
        crelu: Use `ptq.crelu` in place of ReLU. Each unit then has two outputs.
        key: Draws the weights.

    Example:
        ```python
        env = ptq.envs.minatar("breakout")
        network = ptq.PermanentAttention(env.layout, env.num_actions, key=jax.random.key(0))
        ```
    """

    input_norm: AbstractNorm
    heads: Heads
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
        heads: Size = 24,
        width: Size = 128,
        depth: Size = 2,
        *,
        input_norm: str | AbstractNorm = "none",
        layer_norm: bool = True,
        crelu: bool = False,
        key: PRNGKeyArray,
    ) -> None:
        grid_size = math.prod(layout.grid_shape)
        if grid_size == 0:
            raise ConfigError("attention heads need an observation with a grid")
        self.obs_size = layout.size
        self.grid_shape = layout.grid_shape
        self.crelu = crelu
        self.input_norm = as_norm(input_norm, self.obs_size)
        count = as_size("heads", heads)
        width = as_size("width", width)
        num_actions = as_size("num_actions", num_actions)

        heads_key, head_key, *layer_keys = jax.random.split(key, as_size("depth", depth) + 2)
        rows, columns, channels = self.grid_shape
        self.heads = Heads(self.obs_size, count=count, side=max(rows, columns), key=heads_key)
        layers = []
        inputs = count * channels + self.obs_size - grid_size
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
        averages = self.heads.weights(x, rows, columns) @ grid.reshape(-1, channels)
        x = jnp.concatenate([_signed_root(averages).ravel(), extras])
        outputs = []
        for index in range(len(self.layers)):
            x = self.apply_layer(index, x)
            outputs.append(x)
        return outputs

    def redrawn(self, key: PRNGKeyArray) -> "PermanentAttention":
        layers_key, heads_key = jax.random.split(key)
        count = len(self.heads.centres) // 2
        heads = Heads(self.obs_size, count=count, side=max(self.grid_shape[:2]), key=heads_key)
        return replace(super().redrawn(layers_key), heads=heads)


def _window(
    length: int, centres: Float[Array, " heads"], widths: Float[Array, " heads"]
) -> Float[Array, "heads length"]:
    """Gaussian weights along one axis of the grid, on which the middle is 0."""
    places = np.arange(length, dtype=np.float32) - (length - 1) / 2
    distances = (places - centres[:, None]) / widths[:, None]
    return jax.nn.softmax(-jnp.square(distances) / 2, axis=1)


def _signed_root(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """An odd function, since a normalised grid has values below 0."""
    return jnp.sign(x) * (jnp.sqrt(jnp.abs(x) + _ROOT_OFFSET) - math.sqrt(_ROOT_OFFSET))
