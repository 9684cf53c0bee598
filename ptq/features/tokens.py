"""Observations as sets of integer tokens."""

import abc
import functools
from collections.abc import Sequence

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, Shaped, UInt32

from ptq._core.checks import Size, as_index_groups, as_size, check_shape, one_observation
from ptq._core.errors import ConfigError
from ptq.features.layout import Layout, OneHot, Scalar


class AbstractTokenizer(eqx.Module):
    """Turns one observation into a set of tokens."""

    @abc.abstractmethod
    def __call__(
        self, obs: Shaped[ArrayLike, "..."]
    ) -> tuple[UInt32[Array, " tokens"], Bool[Array, " tokens"]]:
        """Candidate tokens, and a mask of those in the set. No token is in the set twice."""


class GridTokens(AbstractTokenizer):
    """A token for each (cell, channel) that is set, and one for each value after the grid.

    The levels of all cells and fields are numbered in order, so distinct facts have distinct
    tokens. In a binary grid, a token is the value's index in the flat observation.

    Args:
        layout: The environment's description of its observation.
        crop: Side of the central square to keep. `None` keeps the whole grid.

    Example:
        ```python
        env = ptq.envs.CraftaxClassic()
        tokenizer = ptq.GridTokens(env.layout, crop=3)
        _, obs = env.reset(jax.random.key(0))
        tokens, mask = tokenizer(obs)
        assert tokenizer.decode(tokens, mask)["health"] == 9
        ```
    """

    layout: Layout = eqx.field(static=True)
    crop: int | None = eqx.field(static=True)

    def __init__(self, layout: Layout, crop: Size | None = None) -> None:
        self.layout = layout
        self.crop = None if crop is None else as_size("crop", crop)
        sides = (layout.rows, layout.columns)
        if self.crop and any(side < self.crop or (side - self.crop) % 2 for side in sides):
            raise ConfigError(
                f"crop {crop} cannot be centred in a {layout.rows}x{layout.columns} grid"
            )

    @one_observation
    def __call__(
        self, obs: Shaped[ArrayLike, " obs"]
    ) -> tuple[UInt32[Array, " tokens"], Bool[Array, " tokens"]]:
        check_shape("obs", obs, (self.layout.size,))
        obs = jnp.asarray(obs, jnp.float32)
        rows, columns, channels = self.layout.grid_shape
        grid_size = rows * columns * channels
        window = (self._kept(rows), self._kept(columns))
        grid = obs[:grid_size].reshape(rows, columns, channels)[window]
        tokens = []
        masks = []

        # Cells are numbered in the whole grid, so a token means the same under any crop.
        tokens_per_cell = sum(field.levels for field in self.layout.cell)
        cell_numbers = np.arange(rows * columns).reshape(rows, columns)[window]
        first_tokens = tokens_per_cell * cell_numbers
        channel = 0
        for field in self.layout.cell:
            level, present = _level(field, grid[..., channel : channel + field.size])
            tokens.append(level + first_tokens)
            masks.append(present)
            channel += field.size
            first_tokens = first_tokens + field.levels

        first_token = rows * columns * tokens_per_cell
        index = grid_size
        for field in self.layout.extras:
            level, present = _level(field, obs[index : index + field.size])
            tokens.append(level + first_token)
            masks.append(present)
            index += field.size
            first_token += field.levels

        all_tokens = jnp.concatenate([part.ravel() for part in tokens]).astype(jnp.uint32)
        mask = jnp.concatenate([part.ravel() for part in masks])
        return all_tokens, mask

    def decode(
        self, tokens: UInt32[ArrayLike, " tokens"], mask: Bool[ArrayLike, " tokens"]
    ) -> dict[str | tuple[str, int, int], int]:
        """The facts in a token set: `{(name, row, column): level}` and `{name: level}`."""
        facts = []  # In the order of their tokens.
        for row, column in np.ndindex(self.layout.rows, self.layout.columns):
            for field in self.layout.cell:
                facts += [((field.name, row, column), level) for level in range(field.levels)]
        for field in self.layout.extras:
            facts += [(field.name, level) for level in range(field.levels)]
        present = np.asarray(tokens)[np.asarray(mask)]
        return dict(facts[token] for token in present)

    def _kept(self, side: int) -> slice:
        """What the crop keeps of a side of the grid."""
        if self.crop is None:
            return slice(None)
        return slice((side - self.crop) // 2, (side + self.crop) // 2)


class ChosenTokens(AbstractTokenizer):
    """A token for each of some chosen values that is above ½, numbered in the order given.

    Observations that agree on those few values then have the same tokens.

    Args:
        obs_size: Length of an observation.
        choices: Each is a value's index, or a list of indices of which any will do.

    Example:
        ```python
        tokenizer = ptq.ChosenTokens(obs_size=4, choices=[0, [2, 3]])
        tokens, mask = tokenizer(jnp.array([0.0, 1.0, 0.0, 1.0]))  # The mask is [False, True].
        ```
    """

    obs_size: int = eqx.field(static=True)
    choices: tuple[tuple[int, ...], ...] = eqx.field(static=True)

    def __init__(self, obs_size: Size, choices: Sequence[Size | Sequence[Size]]) -> None:
        self.obs_size = as_size("obs_size", obs_size)
        self.choices = as_index_groups("choices", choices, self.obs_size)
        if not self.choices or not all(self.choices):
            raise ConfigError("choices, and each list in it, must name at least one value")

    @one_observation
    def __call__(
        self, obs: Shaped[ArrayLike, " obs"]
    ) -> tuple[UInt32[Array, " tokens"], Bool[Array, " tokens"]]:
        check_shape("obs", obs, (self.obs_size,))
        obs = jnp.asarray(obs, jnp.float32)
        # Shorter choices repeat their indices to fill a table, so one gather reads a whole column.
        width = max(len(choice) for choice in self.choices)
        table = np.array([np.resize(choice, width) for choice in self.choices])
        mask = functools.reduce(jnp.logical_or, [obs[column] > 0.5 for column in table.T])
        return jnp.arange(len(self.choices), dtype=jnp.uint32), mask


def _level(
    field: Scalar | OneHot, values: Float[Array, "*cells size"]
) -> tuple[Int[Array, "*cells"], Bool[Array, "*cells"]]:
    """A field's level in each cell, and whether it has one: a one-hot field may have none set."""
    if isinstance(field, Scalar):
        # Round, because counts may have passed through float16 and fall just short.
        steps = (values[..., 0] - field.low) / field.step
        level = jnp.clip(jnp.round(steps**field.power), 0, field.levels - 1)
        return level.astype(jnp.int32), jnp.ones(level.shape, bool)
    level = jnp.where(values > 0.5, jnp.arange(field.levels, dtype=jnp.int32), -1).max(axis=-1)
    return jnp.maximum(level, 0), level >= 0
