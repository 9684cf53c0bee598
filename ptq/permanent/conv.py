"""A convolutional permanent network."""

import math
from collections.abc import Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from ptq._core.checks import Size, as_size
from ptq._core.errors import ConfigError
from ptq.features.layout import Layout
from ptq.permanent.network import AbstractNetwork, Activity, Dense, crelu
from ptq.permanent.norm import AbstractNorm, as_norm


class PermanentConv(AbstractNetwork):
    """Convolutions over the layout's grid, without padding, then dense layers and a head.

    Values after the grid join at the first dense layer. A convolution's LayerNorm runs over the
    channels of each place. The defaults are the usual network for MinAtar.

    Args:
        layout: The environment's description of its observation.
        num_actions: Number of action values.
        filters: Channels of each convolution.
        width: Units in each dense hidden layer.
        depth: Number of dense hidden layers, at least one.
        kernel: The side of every convolution's window, or a list with one for each.
        stride: Of every convolution, or a list with one for each.
        input_norm: As in `PermanentMLP`.
        layer_norm: Whether the hidden layers have a LayerNorm.
        crelu: Use `ptq.crelu` in place of ReLU. Each unit then has two outputs.
        key: Draws the weights.

    Example:
        ```python
        env = ptq.envs.minatar("breakout")
        network = ptq.PermanentConv(env.layout, env.num_actions, key=jax.random.key(0))
        ```
    """

    input_norm: AbstractNorm
    layers: tuple[Dense, ...]
    layer_norms: tuple[eqx.nn.LayerNorm | None, ...]
    head: Dense
    activity: Activity
    obs_size: int = eqx.field(static=True)
    grid_shape: tuple[int, int, int] = eqx.field(static=True)
    windows: tuple[tuple[int, int], ...] = eqx.field(static=True)  # Kernel and stride.
    crelu: bool = eqx.field(static=True, default=False)

    def __init__(
        self,
        layout: Layout,
        num_actions: Size,
        filters: Sequence[Size] = (16,),
        width: Size = 128,
        depth: Size = 1,
        *,
        kernel: Size | Sequence[Size] = 3,
        stride: Size | Sequence[Size] = 1,
        input_norm: str | AbstractNorm = "none",
        layer_norm: bool = True,
        crelu: bool = False,
        key: PRNGKeyArray,
    ) -> None:
        self.obs_size = layout.size
        self.grid_shape = layout.grid_shape
        num_convolutions = as_size("the number of convolutions", len(filters))
        kernels = _per_convolution("kernel", kernel, num_convolutions)
        strides = _per_convolution("stride", stride, num_convolutions)
        self.windows = tuple(zip(kernels, strides, strict=True))
        self.crelu = crelu
        self.input_norm = as_norm(input_norm, self.obs_size)
        width = as_size("width", width)
        depth = as_size("depth", depth)
        num_actions = as_size("num_actions", num_actions)

        shapes = self._weight_shapes(filters, width=width, depth=depth)
        keys = list(jax.random.split(key, len(shapes) + 1))
        layers = []
        for (inputs, outputs), layer_key in zip(shapes, keys[:-1], strict=True):
            layers.append(Dense(inputs=inputs, outputs=outputs, key=layer_key))
        self.layers = tuple(layers)
        self.layer_norms, self.activity = self.unit_parts(self.layers, layer_norm)
        self.head = Dense(inputs=self._outputs_of(width), outputs=num_actions, key=keys[-1])

    def activate(self, x: Float[Array, "*places units"]) -> Float[Array, "*places outputs"]:
        return crelu(x) if self.crelu else super().activate(x)

    def hidden_outputs(self, x: Float[Array, " obs"]) -> list[Float[Array, "..."]]:
        grid, extras = jnp.split(x, [math.prod(self.grid_shape)])
        grid = grid.reshape(self.grid_shape)
        outputs = []
        for index, (kernel, stride) in enumerate(self.windows):
            grid = self.apply_layer(index, _patches(grid, kernel=kernel, stride=stride))
            outputs.append(grid)

        x = jnp.concatenate([grid.ravel(), extras])
        for index in range(len(self.windows), len(self.layers)):
            x = self.apply_layer(index, x)
            outputs.append(x)
        return outputs

    def _weight_shapes(
        self, filters: Sequence[Size], width: int, depth: int
    ) -> list[tuple[int, int]]:
        """The inputs and outputs of each hidden layer. A convolution's inputs are one window."""
        shapes = []
        rows, columns, channels = self.grid_shape
        for num_filters, (kernel, stride) in zip(filters, self.windows, strict=True):
            if min(rows, columns) < kernel:
                grid = f"{self.grid_shape[0]}x{self.grid_shape[1]}"
                windows = ", ".join(f"{k}x{k} of stride {s}" for k, s in self.windows)
                raise ConfigError(f"a {grid} grid is too small for convolutions {windows}")
            inputs = kernel**2 * channels
            units = as_size("filters", num_filters)
            shapes.append((inputs, units))
            channels = self._outputs_of(units)
            rows = (rows - kernel) // stride + 1
            columns = (columns - kernel) // stride + 1

        shapes.append((rows * columns * channels + self._num_extras, width))
        shapes += [(self._outputs_of(width), width)] * (depth - 1)
        return shapes

    def _outputs_of(self, units: int) -> int:
        return 2 * units if self.crelu else units

    @property
    def _num_extras(self) -> int:
        """How many values of an observation come after the grid."""
        return self.obs_size - math.prod(self.grid_shape)

    @property
    def _unit_rows(self) -> list[int]:
        rows = super()._unit_rows
        last_convolution = len(self.windows) - 1
        rows[last_convolution] -= self._num_extras  # The layer that reads it reads the extras too.
        return rows


def _per_convolution(name: str, sizes: Size | Sequence[Size], count: int) -> list[int]:
    """A size for each of `count` convolutions, from one for all or from a list."""
    if not isinstance(sizes, Sequence):
        return [as_size(name, sizes)] * count
    if len(sizes) != count:
        raise ConfigError(f"{name} lists {len(sizes)} convolutions, and filters {count}")
    return [as_size(name, size) for size in sizes]


def _patches(
    grid: Float[Array, "rows columns channels"], kernel: int, stride: int
) -> Float[Array, "window_rows window_columns window"]:
    """Each window's values in a row, which makes the convolution a matrix product.

    A convolution is then a `Dense` like any other layer, for the regularisers too.
    """
    if stride > 1 and kernel % stride == 0:
        # The same windows, from (kernel / stride)² slices in place of kernel².
        return _patches(_blocks_as_cells(grid, stride), kernel=kernel // stride, stride=1)

    rows, columns, channels = grid.shape
    corner_rows = rows - kernel + 1  # Where a window's first cell can lie.
    corner_columns = columns - kernel + 1
    shifted_grids = []
    for row in range(kernel):
        for column in range(kernel):
            # Indexing with a step can become a gather, whose gradient is a scatter.
            shifted = jax.lax.slice(
                grid,
                start_indices=(row, column, 0),
                limit_indices=(row + corner_rows, column + corner_columns, channels),
                strides=(stride, stride, 1),
            )
            shifted_grids.append(shifted)
    return jnp.concatenate(shifted_grids, axis=-1)


def _blocks_as_cells(
    grid: Float[Array, "rows columns channels"], side: int
) -> Float[Array, "block_rows block_columns block"]:
    """A coarser grid, in which each square block of cells is one cell. Any remainder is dropped."""
    rows = grid.shape[0] // side
    columns = grid.shape[1] // side
    cropped = grid[: rows * side, : columns * side]
    blocks = cropped.reshape(rows, side, columns, -1).swapaxes(1, 2)
    return blocks.reshape(rows, columns, -1)
