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
from ptq.permanent.network import AbstractNetwork, Activity, Dense, unit_parts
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
        key: Draws the weights.
    """

    input_norm: AbstractNorm
    layers: tuple[Dense, ...]
    layer_norms: tuple[eqx.nn.LayerNorm | None, ...]
    head: Dense
    activity: Activity
    obs_size: int = eqx.field(static=True)
    grid_shape: tuple[int, int, int] = eqx.field(static=True)
    windows: tuple[tuple[int, int], ...] = eqx.field(static=True)  # Kernel and stride.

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
        key: PRNGKeyArray,
    ) -> None:
        self.obs_size, self.grid_shape = layout.size, layout.grid_shape
        count = as_size("the number of convolutions", len(filters))
        kernels, strides = _each("kernel", kernel, count), _each("stride", stride, count)
        self.windows = tuple(zip(kernels, strides, strict=True))
        self.input_norm = as_norm(input_norm, self.obs_size)
        (*sides, channels), sizes = self.grid_shape, []
        for count, (window, step) in zip(filters, self.windows, strict=True):
            if min(sides) < window:
                shown = ", ".join(f"{k}x{k} of stride {s}" for k, s in self.windows)
                raise ConfigError(
                    f"a {layout.rows}x{layout.columns} grid is too small for convolutions {shown}"
                )
            sizes.append((window**2 * channels, channels := as_size("filters", count)))
            sides = [(side - window) // step + 1 for side in sides]
        width = as_size("width", width)
        sizes.append((math.prod(sides) * channels + self._extras, width))
        sizes += [(width, width)] * (as_size("depth", depth) - 1)
        *keys, head_key = jax.random.split(key, len(sizes) + 1)
        self.layers = tuple(Dense(*io, key=k) for io, k in zip(sizes, keys, strict=True))
        self.layer_norms, self.activity = unit_parts(self.layers, layer_norm)
        self.head = Dense(width, as_size("num_actions", num_actions), head_key)

    @property
    def _extras(self) -> int:
        return self.obs_size - math.prod(self.grid_shape)

    @property
    def _rows(self) -> list[int]:
        rows = super()._rows
        rows[len(self.windows) - 1] -= self._extras
        return rows

    def _outputs(self, x: Float[Array, " obs"]) -> list[Float[Array, "..."]]:
        grid, extras = jnp.split(x, [math.prod(self.grid_shape)])
        x, outputs = grid.reshape(self.grid_shape), []
        for index in range(len(self.layers)):
            if index < len(self.windows):
                x = _patches(x, *self.windows[index])
            elif index == len(self.windows):
                x = jnp.concatenate([x.ravel(), extras])
            outputs.append(x := self._layer(index, x))
        return outputs


def _each(name: str, sizes: Size | Sequence[Size], count: int) -> list[int]:
    if isinstance(sizes, Sequence) and len(sizes) != count:
        raise ConfigError(f"{name} lists {len(sizes)} convolutions, and filters {count}")
    return [as_size(name, n) for n in (sizes if isinstance(sizes, Sequence) else [sizes] * count)]


def _patches(
    grid: Float[Array, "rows columns channels"], kernel: int, stride: int
) -> Float[Array, "_ _ _"]:
    """Each place's neighbourhood in a row, which makes the convolution a matrix product."""
    if stride > 1 and kernel % stride == 0:  # Blocks become cells, so that few slices are needed.
        rows, columns = (side // stride for side in grid.shape[:2])
        blocks = grid[: rows * stride, : columns * stride].reshape(rows, stride, columns, -1)
        return _patches(blocks.swapaxes(1, 2).reshape(rows, columns, -1), kernel // stride, 1)
    rows, columns = (side - kernel + 1 for side in grid.shape[:2])
    views = [
        jax.lax.slice(grid, (i, j, 0), (i + rows, j + columns, grid.shape[2]), (stride, stride, 1))
        for i in range(kernel)
        for j in range(kernel)
    ]
    return jnp.concatenate(views, axis=-1)
