"""A map of what the agent has seen in its episode, kept by dead reckoning."""

import dataclasses
import math
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, Real, Shaped

from ptq._core.checks import Size, as_size, check_shape
from ptq.features.centred import HEADINGS, check_centred, heading_of
from ptq.features.layout import Layout, Scalar
from ptq.features.perception import AbstractSameActions

_SURVEYED = Scalar("surveyed", levels=256, step=1 / 255)
_UNSEEN_AHEAD = Scalar("unseen_ahead", levels=5, step=1 / 4)


class Chart(NamedTuple):
    """What a `Survey` keeps from one step to the next."""

    seen: Bool[Array, "height width"]
    num_seen: Int[Array, ""]
    corner: Int[Array, "2"]  # Where the view's first cell lies in `seen`.
    terrain: Float[Array, " cells"]  # Of the view.


class Survey(AbstractSameActions):
    """A preprocessor that maps the cells seen in the episode, and adds the map's coverage.

    The observation gives no position, so the agent is taken to have gone one cell ahead whenever
    the terrain of two or more cells changed. It then loses count on ground that is all alike, and
    takes a jump to another floor for a step. Two scalars are added:

    - `surveyed`: the cells seen, as a share of side², and 1 at most.
    - `unseen_ahead`: the share, in quarters, of the cells just past the view's front that are new.

    Args:
        layout: The environment's.
        num_actions: The environment's.
        side: Of the world, in cells.
        terrain: The one-hot field of the cells that says what the ground is.
        facing: The one-hot field that says whether the agent faces left, right, up or down. These
            three are as in full Craftax.

    Example:
        ```python
        env = ptq.envs.CraftaxClassic()
        survey = ptq.Survey(env.layout, env.num_actions, side=64)
        view = ptq.EgocentricView(survey.layout, env.num_actions)
        bonus = ptq.Stockpile([view.share("surveyed")], scale=5)  # Rewards new ground.
        ```
    """

    source: Layout = eqx.field(static=True)
    num_actions: int = eqx.field(static=True)
    side: int = eqx.field(static=True)
    terrain: str = eqx.field(static=True)
    facing: str = eqx.field(static=True)

    def __init__(
        self,
        layout: Layout,
        num_actions: Size,
        side: Size = 48,
        *,
        terrain: str = "block",
        facing: str = "direction",
    ) -> None:
        check_centred(layout, facing)
        layout.channels_of(terrain)
        self.source = layout
        self.num_actions = as_size("num_actions", num_actions)
        self.side = as_size("side", side, high=1024)
        self.terrain = terrain
        self.facing = facing

    @property
    def layout(self) -> Layout:
        extras = (*self.source.extras, _SURVEYED, _UNSEEN_AHEAD)
        return dataclasses.replace(self.source, extras=extras)

    def __call__(self, obs: Shaped[ArrayLike, " obs"], memory: Chart) -> Float[Array, " features"]:
        check_shape("obs", obs, (self.source.size,))
        obs = jnp.asarray(obs, jnp.float32)
        chart = self._moved(memory, obs)
        surveyed = jnp.minimum(chart.num_seen / self.side**2, 1)

        # Of the view one step ahead, only the front line can be new once this view is marked.
        heading = heading_of(self.source, self.facing, obs)
        ahead = self._view_of(chart.seen, chart.corner + jnp.array(HEADINGS)[heading])
        front = jnp.asarray(self._fronts)[heading]
        unseen_ahead = (front & ~ahead).sum() / front.sum()
        added = [jnp.round(surveyed * 255) / 255, jnp.round(unseen_ahead * 4) / 4]
        return jnp.append(obs, jnp.stack(added))

    def blank(self) -> Chart:
        view = np.array([self.source.rows, self.source.columns])
        # The agent may start anywhere, so there is room for a whole world on each side of it.
        reach = self.side + 1
        return Chart(
            seen=jnp.zeros(2 * reach + view, bool),
            num_seen=jnp.zeros((), jnp.int32),
            corner=jnp.full(2, reach, jnp.int32),
            terrain=jnp.zeros(view.prod(), jnp.float32),
        )

    def remember(
        self,
        memory: Chart,
        features: Float[ArrayLike, " features"],
        action: Int[ArrayLike, ""],
        reward: Real[ArrayLike, ""],
    ) -> Chart:
        chart = self._moved(memory, jnp.asarray(features)[: self.source.size])
        view = jnp.ones((self.source.rows, self.source.columns), bool)
        return chart._replace(seen=jax.lax.dynamic_update_slice(chart.seen, view, chart.corner))

    def _moved(self, chart: Chart, obs: Float[Array, " obs"]) -> Chart:
        """The chart with this observation's place, and its cells counted but not yet marked."""
        grid = obs[: math.prod(self.source.grid_shape)].reshape(len(chart.terrain), -1)
        own = self.source.channels_of(self.terrain)
        terrain = grid[:, own.start : own.stop] @ jnp.arange(len(own), dtype=jnp.float32)
        # One cell changes when the agent digs or builds.
        has_moved = (terrain != chart.terrain).sum() > 1
        heading = heading_of(self.source, self.facing, obs)
        step = jnp.where(has_moved, jnp.array(HEADINGS, jnp.int32)[heading], 0)
        corner = jnp.clip(chart.corner + step, 1, 2 * self.side + 1)
        new = (~self._view_of(chart.seen, corner)).sum(dtype=jnp.int32)
        return Chart(seen=chart.seen, num_seen=chart.num_seen + new, corner=corner, terrain=terrain)

    def _view_of(
        self, seen: Bool[Array, "height width"], corner: Int[Array, "2"]
    ) -> Bool[Array, "rows columns"]:
        return jax.lax.dynamic_slice(seen, corner, (self.source.rows, self.source.columns))

    @property
    def _fronts(self) -> Bool[np.ndarray, "headings rows columns"]:
        """For each of `HEADINGS`, the line of a view's cells that lies furthest that way."""
        offsets = np.moveaxis(np.indices((self.source.rows, self.source.columns)), 0, -1)
        progress = [offsets @ heading for heading in HEADINGS]
        return np.stack([cells == cells.max() for cells in progress])
