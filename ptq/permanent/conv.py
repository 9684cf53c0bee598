"""A convolutional permanent network."""

import math
from collections.abc import Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from ptq._checks import Size, as_size
from ptq._errors import ConfigError
from ptq.features.layout import Layout
from ptq.permanent.network import AbstractNetwork, Activity, Dense, unit_parts
from ptq.permanent.norm import AbstractNorm, as_norm

_KERNEL = 3


class PermanentConv(AbstractNetwork):
    """3×3 convolutions over the layout's grid, without padding, then dense layers and a head.

    Values after the grid join at the first dense layer. A convolution's LayerNorm runs over the
    channels of each place. The defaults are the usual network for MinAtar.

    Args:
        layout: The environment's description of its observation.
        num_actions: Number of action values.
        filters: Channels of each convolution.
        width: Units in each dense hidden layer.
        depth: Number of dense hidden layers, at least one.
        stride: Of every convolution.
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
    convolutions: int = eqx.field(static=True)
    stride: int = eqx.field(static=True)

    def __init__(
        self,
        layout: Layout,
        num_actions: Size,
        filters: Sequence[Size] = (16,),
        width: Size = 128,
        depth: Size = 1,
        *,
        stride: Size = 1,
        input_norm: str | AbstractNorm = "none",
        layer_norm: bool = True,
        key: PRNGKeyArray,
    ) -> None:
        self.obs_size, self.grid_shape = layout.size, layout.grid_shape
        self.convolutions = as_size("the number of convolutions", len(filters))
        self.stride = as_size("stride", stride)
        self.input_norm = as_norm(input_norm, self.obs_size)
        (*sides, channels), sizes = self.grid_shape, []
        for count in filters:
            if min(sides) < _KERNEL:
                raise ConfigError(
                    f"a {layout.rows}x{layout.columns} grid is too small for {len(filters)} 3x3 "
                    f"convolution{'s' * (len(filters) > 1)} of stride {stride}"
                )
            sizes.append((_KERNEL**2 * channels, channels := as_size("filters", count)))
            sides = [(side - _KERNEL) // self.stride + 1 for side in sides]
        width = as_size("width", width)
        sizes.append((math.prod(sides) * channels + self._extras, width))
        sizes += [(width, width)] * (as_size("depth", depth) - 1)
        *keys, head_key = jax.random.split(key, len(sizes) + 1)
        self.layers = tuple(Dense(*io, k) for io, k in zip(sizes, keys, strict=True))
        self.layer_norms, self.activity = unit_parts(self.layers, layer_norm)
        self.head = Dense(width, as_size("num_actions", num_actions), head_key)

    @property
    def _extras(self) -> int:
        return self.obs_size - math.prod(self.grid_shape)

    @property
    def _rows(self) -> list[int]:
        rows = super()._rows
        rows[self.convolutions - 1] -= self._extras
        return rows

    def _outputs(self, x: Float[Array, " obs"]) -> list[Float[Array, "..."]]:
        grid, extras = jnp.split(x, [math.prod(self.grid_shape)])
        x, outputs = grid.reshape(self.grid_shape), []
        for index in range(len(self.layers)):
            if index < self.convolutions:
                x = self._patches(x)
            elif index == self.convolutions:
                x = jnp.concatenate([x.ravel(), extras])
            outputs.append(x := self._layer(index, x))
        return outputs

    def _patches(self, grid: Float[Array, "rows columns channels"]) -> Float[Array, "_ _ _"]:
        """Each place's neighbourhood in a row, which makes the convolution a matrix product."""
        rows, columns = (side - _KERNEL + 1 for side in grid.shape[:2])
        views = [
            jax.lax.slice(
                grid, (i, j, 0), (i + rows, j + columns, grid.shape[2]), (self.stride,) * 2 + (1,)
            )
            for i in range(_KERNEL)
            for j in range(_KERNEL)
        ]
        return jnp.concatenate(views, axis=-1)
