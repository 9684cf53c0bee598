"""Observations as sets of integer tokens."""

import abc
import functools
import math
from collections.abc import Sequence

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, Shaped, UInt32

from ptq._core.checks import Size, as_size, check_shape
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
    """

    layout: Layout = eqx.field(static=True)
    crop: int | None = eqx.field(static=True)

    def __init__(self, layout: Layout, crop: Size | None = None) -> None:
        self.layout = layout
        self.crop = None if crop is None else as_size("crop", crop)
        sides = (layout.rows, layout.columns)
        if self.crop and any(side < self.crop or (side - self.crop) % 2 for side in sides):
            raise ConfigError(f"crop {crop} cannot be centred in a {sides[0]}x{sides[1]} grid")

    def __call__(
        self, obs: Shaped[ArrayLike, " obs"]
    ) -> tuple[UInt32[Array, " tokens"], Bool[Array, " tokens"]]:
        check_shape("obs", obs, (self.layout.size,))
        obs = jnp.asarray(obs, jnp.float32)
        shape = self.layout.grid_shape
        grid_size = math.prod(shape)
        window = tuple(
            slice((side - self.crop) // 2, (side + self.crop) // 2) if self.crop else slice(None)
            for side in shape[:2]
        )
        grid = obs[:grid_size].reshape(shape)[window]
        depth = sum(field.levels for field in self.layout.cell)
        first_tokens = depth * np.arange(shape[0] * shape[1]).reshape(shape[:2])[window]

        tokens, masks = [], []
        channel = 0
        for field in self.layout.cell:
            level, present = _level(field, grid[..., channel : channel + field.size])
            tokens.append(level + first_tokens)
            masks.append(present)
            channel += field.size
            first_tokens = first_tokens + field.levels
        index, first_token = grid_size, shape[0] * shape[1] * depth
        for field in self.layout.extras:
            level, present = _level(field, obs[index : index + field.size])
            tokens.append(level + first_token)
            masks.append(present)
            index += field.size
            first_token += field.levels
        return (
            jnp.concatenate([part.ravel() for part in tokens]).astype(jnp.uint32),
            jnp.concatenate([part.ravel() for part in masks]),
        )

    def decode(
        self, tokens: UInt32[ArrayLike, " tokens"], mask: Bool[ArrayLike, " tokens"]
    ) -> dict[str | tuple[str, int, int], int]:
        """The facts in a token set: `{(name, row, column): level}` and `{name: level}`."""
        facts = [
            ((field.name, row, column), level)
            for row in range(self.layout.rows)
            for column in range(self.layout.columns)
            for field in self.layout.cell
            for level in range(field.levels)
        ] + [(field.name, level) for field in self.layout.extras for level in range(field.levels)]
        return dict(facts[token] for token in np.asarray(tokens)[np.asarray(mask)])


class ChosenTokens(AbstractTokenizer):
    """A token for each of some chosen values that is above ½, numbered in the order given.

    Observations that agree on those few values then have the same tokens.

    Args:
        obs_size: Length of an observation.
        choices: Each is a value's index, or a list of indices of which any will do.
    """

    obs_size: int = eqx.field(static=True)
    choices: tuple[tuple[int, ...], ...] = eqx.field(static=True)

    def __init__(self, obs_size: Size, choices: Sequence[Size | Sequence[Size]]) -> None:
        self.obs_size = as_size("obs_size", obs_size)
        groups = [choice if isinstance(choice, Sequence) else [choice] for choice in choices]
        if not groups or not all(groups):
            raise ConfigError("choices, and each list in it, must name at least one value")
        last = self.obs_size - 1
        self.choices = tuple(tuple(as_size("choices", i, 0, last) for i in x) for x in groups)

    def __call__(
        self, obs: Shaped[ArrayLike, " obs"]
    ) -> tuple[UInt32[Array, " tokens"], Bool[Array, " tokens"]]:
        check_shape("obs", obs, (self.obs_size,))
        obs, width = jnp.asarray(obs, jnp.float32), max(map(len, self.choices))
        columns = np.array([np.resize(choice, width) for choice in self.choices]).T
        mask = functools.reduce(jnp.logical_or, [obs[column] > 0.5 for column in columns])
        return jnp.arange(len(self.choices), dtype=jnp.uint32), mask


def _level(
    field: Scalar | OneHot, values: Float[Array, "*cells size"]
) -> tuple[Int[Array, "*cells"], Bool[Array, "*cells"]]:
    if isinstance(field, Scalar):
        # Round, because counts may have passed through float16 and fall just short.
        steps = (values[..., 0] - field.low) / field.step
        level = jnp.clip(jnp.round(steps**field.power), 0, field.levels - 1)
        return level.astype(jnp.int32), jnp.ones(level.shape, bool)
    level = jnp.where(values > 0.5, jnp.arange(field.levels, dtype=jnp.int32), -1).max(axis=-1)
    return jnp.maximum(level, 0), level >= 0
