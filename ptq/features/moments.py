"""A short summary of an observation of any size."""

import math

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Shaped

from ptq._core.checks import check_shape
from ptq.features.layout import Layout


class GridMoments(eqx.Module):
    """Replaces a grid by three spatial moments of each channel. Values after the grid are kept.

    The moments are Σ x, Σ x · row and Σ x · column, with rows and columns scaled to [−1, 1]. They
    say how much of a channel there is, and where. The map is linear.

    Attributes:
        layout: Of the observations.
        groups: If given, the values after the grid are replaced by one mean for each of these
            equally long lists of indices into the observation.
    """

    layout: Layout = eqx.field(static=True)
    groups: tuple[tuple[int, ...], ...] | None = eqx.field(static=True, default=None)

    @property
    def num_moments(self) -> int:
        """How many values of a summary come from the grid. They are the first."""
        return 3 * self.layout.grid_shape[2]

    @property
    def size(self) -> int:
        if self.groups is not None:
            return self.num_moments + len(self.groups)
        return self.num_moments + self.layout.size - math.prod(self.layout.grid_shape)

    def __call__(self, obs: Shaped[ArrayLike, " obs"]) -> Float[Array, " summary"]:
        check_shape("obs", obs, (self.layout.size,))
        rows, columns, channels = self.layout.grid_shape
        obs = jnp.asarray(obs, jnp.float32)
        grid, extras = jnp.split(obs, [rows * columns * channels])
        if self.groups is not None:
            extras = obs[np.array(self.groups)].mean(axis=1) if self.groups else extras[:0]
        # The rows are added one by one, which XLA fuses into a single pass. For a matrix product or
        # a reduction over them, it would transpose a batch of whole grids.
        totals = row_moments = jnp.zeros(columns * channels, jnp.float32)
        for coordinate, row in zip(
            _coordinates(rows), grid.reshape(rows, columns * channels), strict=True
        ):
            totals = totals + row
            row_moments = row_moments + coordinate * row
        totals = totals.reshape(columns, channels)
        row_moments = row_moments.reshape(columns, channels)
        ones = np.ones(columns, np.float32)
        moments = (ones @ totals, ones @ row_moments, _coordinates(columns) @ totals)
        return jnp.concatenate([*moments, extras])


def _coordinates(cells: int) -> Float[np.ndarray, " cells"]:
    return np.linspace(-1, 1, cells, dtype=np.float32)
