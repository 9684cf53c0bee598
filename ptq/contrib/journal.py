"""A summary of the episode that needs no knowledge of the task."""

import dataclasses
import math
from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, Real, Shaped

from ptq._core.checks import Size, as_rate, as_size, check_shape
from ptq.features.layout import Layout, OneHot, Scalar, with_bytes, with_mask_at
from ptq.features.perception import AbstractSameActions

_SMALLEST_CHANGE = 1e-3  # Below a byte's step, and above the rounding of a sum.


class Page(NamedTuple):
    """What a `Journal` keeps from one step to the next."""

    entries: Float[Array, " entries"]
    totals: Float[Array, " totals"]  # Of the observation before.
    rewarded: Bool[Array, ""]  # The step from that observation was.


class Journal(AbstractSameActions):
    """A preprocessor that adds a task-independent summary of the episode to the observation.

    A reward that is paid once an episode leaves no trace in most observations. `History` is told
    which features to watch for it. This watches them all, and reads no field's name. The features
    are, in order:

    - The grid, as it is.
    - Each value after the grid, in `bins` parts: the k-th is clip(bins · x − k, 0, 1), which
      lets a network tell 0 from 0.1 at once. x is the value itself where the layout keeps it
      in [0, 1]. A wider range is scaled down to that.
    - The entries, which start at 0 and stay on once set. They say which actions have been
      rewarded; which values after the grid, and which totals of a channel, have risen on a
      rewarded step; which have fallen on one; and which values after the grid have been above 0.

    Args:
        layout: The environment's.
        num_actions: The environment's.
        bins: Parts for each value after the grid.
        threshold: Only a reward above this counts.

    Example:
        ```python
        env = ptq.envs.minatar("breakout")
        journal = ptq.Journal(env.layout, env.num_actions)
        _, obs = env.reset(jax.random.key(0))
        features = journal(obs, journal.blank())  # As `journal.layout` describes them.
        ```
    """

    threshold: Float[Array, ""]
    source: Layout = eqx.field(static=True)
    num_actions: int = eqx.field(static=True)
    bins: int = eqx.field(static=True)

    def __init__(
        self, layout: Layout, num_actions: Size, bins: Size = 10, threshold: ArrayLike = 0.5
    ) -> None:
        self.source = layout
        self.num_actions = as_size("num_actions", num_actions)
        self.bins = as_size("bins", bins)
        self.threshold = as_rate("threshold", threshold)

    @property
    def layout(self) -> Layout:
        grid = dataclasses.replace(self.source, extras=())
        binned = with_bytes(grid, "bin", self.bins * self._num_values)
        entries = [OneHot(f"entry {index}", 1) for index in range(self._num_entries)]
        layout = dataclasses.replace(binned, extras=(*binned.extras, *entries))
        # A binary value's first bin is the value itself, at the index that it had.
        return with_mask_at(layout, self.source.action_mask)

    def bin(self, number: Size) -> range:
        """The features that hold this part of each value after the grid, counted from 0."""
        number = as_size("number", number, low=0, high=self.bins - 1)
        start = self._grid_size + number * self._num_values
        return range(start, start + self._num_values)

    @property
    def bins_by_value(self) -> tuple[tuple[int, ...], ...]:
        """For each value after the grid, the features whose mean it is."""
        return tuple(zip(*(self.bin(number) for number in range(self.bins)), strict=True))

    @property
    def milestones(self) -> range:
        """The entries that say which values after the grid have been above 0."""
        end = self._entries_start + self._num_entries
        return range(end - self._num_values, end)

    def __call__(self, obs: Shaped[ArrayLike, " obs"], memory: Page) -> Float[Array, " features"]:
        check_shape("obs", obs, (self.source.size,))
        grid, values = jnp.split(jnp.asarray(obs, jnp.float32), [self._grid_size])
        low, high = _ranges(self.source)
        scaled = self.bins * (values - low) / (high - low)
        parts = jnp.clip(scaled - np.arange(self.bins, dtype=np.float32)[:, None], 0, 1)
        # Multiples of 1/255 lose nothing in a replay that stores bytes.
        parts = jnp.round(parts * 255) / 255
        shown = jnp.concatenate([grid, parts.ravel()])

        change = self._totals(shown) - memory.totals
        events = [
            jnp.zeros(self.num_actions, bool),  # `remember` has entered the action.
            memory.rewarded & (change > _SMALLEST_CHANGE),
            memory.rewarded & (change < -_SMALLEST_CHANGE),
            parts[0] > 0,
        ]
        entries = jnp.maximum(memory.entries, jnp.concatenate(events).astype(jnp.float32))
        return jnp.concatenate([shown, entries])

    def blank(self) -> Page:
        return Page(
            entries=jnp.zeros(self._num_entries, jnp.float32),
            totals=jnp.zeros(self._num_totals, jnp.float32),
            rewarded=jnp.zeros((), bool),
        )

    def remember(
        self,
        memory: Page,
        features: Float[ArrayLike, " features"],
        action: Int[ArrayLike, ""],
        reward: Real[ArrayLike, ""],
    ) -> Page:
        # An entry that needs the next observation is made with its features, and read back here.
        shown, entries = jnp.split(jnp.asarray(features), [self._entries_start])
        rewarded = jnp.asarray(reward, jnp.float32) > self.threshold
        earned = rewarded & (jnp.arange(self._num_entries) == action)
        return Page(
            entries=jnp.where(earned, 1.0, entries), totals=self._totals(shown), rewarded=rewarded
        )

    def _totals(self, shown: Float[Array, " shown"]) -> Float[Array, " totals"]:
        """Each value's sum over its parts, and then each channel's over the grid."""
        grid, parts = jnp.split(shown, [self._grid_size])
        rows, columns, channels = self.source.grid_shape
        by_value = parts.reshape(self.bins, self._num_values).sum(axis=0)
        by_channel = grid.reshape(rows * columns, channels).sum(axis=0)
        return jnp.concatenate([by_value, by_channel])

    @property
    def _grid_size(self) -> int:
        return math.prod(self.source.grid_shape)

    @property
    def _num_values(self) -> int:
        """How many come after the grid."""
        return self.source.size - self._grid_size

    @property
    def _num_totals(self) -> int:
        return self._num_values + self.source.grid_shape[2]

    @property
    def _num_entries(self) -> int:
        return self.num_actions + 2 * self._num_totals + self._num_values

    @property
    def _entries_start(self) -> int:
        return self._grid_size + self.bins * self._num_values


def _ranges(layout: Layout) -> tuple[Float[np.ndarray, " values"], Float[np.ndarray, " values"]]:
    """For each value after the grid, the least range that holds both [0, 1] and its levels."""
    lows = []
    highs = []
    for field in layout.extras:
        low = 0.0
        high = 1.0
        if isinstance(field, Scalar):
            top = field.low + field.step * (field.levels - 1) ** (1 / field.power)
            low = min(low, field.low)
            high = max(high, top)
        lows += [low] * field.size
        highs += [high] * field.size
    return np.array(lows, np.float32), np.array(highs, np.float32)
