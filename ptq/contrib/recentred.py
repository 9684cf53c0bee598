"""A preprocessor that centres the grid on the player."""

import dataclasses
import math

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Shaped

from ptq._core.checks import Size, as_size, check_shape
from ptq._core.errors import ConfigError
from ptq.features.centred import has_centre, has_one_hot_cells
from ptq.features.layout import Layout, OneHot
from ptq.features.perception import AbstractSameActions


class Recentred(AbstractSameActions):
    """Centres the grid on the player: the first channel that is on in exactly one cell.

    In most grid games that cell is the player, so what is learned of a neighbour in one place then
    holds in all. If no channel is alone, the grid is not rolled.

    Nothing is lost: what leaves on one side returns on the other. A border is added after the last
    row and the last column, and a new channel marks it, which tells where the grid's edges lie. It
    is one cell thick or two, so that each side becomes odd. Values after the grid are kept.

    Args:
        layout: The environment's. Its cells must be one-hot.
        num_actions: The environment's.

    Example:
        ```python
        env = ptq.envs.minatar("asterix")
        recentred = ptq.Recentred(env.layout, env.num_actions)
        assert recentred.layout.grid_shape == (11, 11, 4 + 1)
        ```
    """

    source: Layout = eqx.field(static=True)
    num_actions: int = eqx.field(static=True)

    def __init__(self, layout: Layout, num_actions: Size) -> None:
        if not has_one_hot_cells(layout):
            raise ConfigError("only a grid whose cells are one-hot can be recentred")
        self.source = layout
        self.num_actions = as_size("num_actions", num_actions)

    @staticmethod
    def suits(layout: Layout) -> bool:
        """Whether a one-hot grid has no middle cell, and so cannot already follow the player."""
        return has_one_hot_cells(layout) and not has_centre(layout)

    @property
    def layout(self) -> Layout:
        return dataclasses.replace(
            self.source,
            rows=_next_odd(self.source.rows),
            columns=_next_odd(self.source.columns),
            cell=(*self.source.cell, OneHot("border", 1)),
        )

    def __call__(self, obs: Shaped[ArrayLike, " obs"], memory: None) -> Float[Array, " features"]:
        check_shape("obs", obs, (self.source.size,))
        shape = self.source.grid_shape
        flat_grid, extras = jnp.split(jnp.asarray(obs, jnp.float32), [math.prod(shape)])
        cells = flat_grid.reshape(-1, shape[2])
        is_alone = (cells > 0).sum(axis=0) == 1
        place = jnp.argmax(cells[:, jnp.argmax(is_alone)])
        anchor = jnp.stack(jnp.divmod(place, self.source.columns))
        middle = jnp.array([self.layout.rows // 2, self.layout.columns // 2])
        shift = jnp.where(is_alone.any(), middle - anchor, 0)
        rolled = jnp.roll(self._bordered(flat_grid.reshape(shape)), shift, axis=(0, 1))
        return jnp.concatenate([rolled.ravel(), extras])

    def _bordered(
        self, grid: Float[Array, "rows columns channels"]
    ) -> Float[Array, "more_rows more_columns channels+1"]:
        rows, columns, _ = grid.shape
        padding = ((0, self.layout.rows - rows), (0, self.layout.columns - columns), (0, 0))
        border = jnp.pad(jnp.zeros((rows, columns, 1), jnp.float32), padding, constant_values=1)
        return jnp.concatenate([jnp.pad(grid, padding), border], axis=2)


def _next_odd(side: int) -> int:
    return side + 1 + side % 2
