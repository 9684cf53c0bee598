"""MiniGrid in JAX, from the `xminigrid` package."""

import functools
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from ptq._core.checks import Size, as_size
from ptq._core.errors import ConfigError
from ptq._core.extras import require_extra
from ptq._core.kernel import outside_traces
from ptq._core.trees import replace, strongly_typed
from ptq.envs.base import AbstractEnvironment, Action, Outcome
from ptq.envs.gymnax.games import parameter_names, unknown_environment
from ptq.features.layout import Layout, OneHot

_ACTIONS = ("forward", "turn right", "turn left", "pick up", "put down", "toggle")
_DIRECTIONS = 4


class XMiniGrid(AbstractEnvironment):
    """A task of `xminigrid`, in the agent's own partial view.

    Each cell has the one-hot fields `object` and `colour`, and `direction` follows the grid. These
    tasks have no mission text.

    Args:
        name: Such as `MiniGrid-DoorKey-5x5`. An XLand name needs a `ruleset` among the parameters.
        params: Changes to its parameters, such as `view_size=5`. `time_limit` stands for
            `max_steps`.
    """

    params: Any
    name: str = eqx.field(static=True)

    def __init__(self, name: str, **params: Any) -> None:
        _, defaults = _game(name)
        if name.startswith("XLand") and "ruleset" not in params:
            raise ConfigError(
                f"{name} has no goal without a ruleset: in Python, pass one as ruleset=, or choose "
                "a name that starts with MiniGrid"
            )
        if "time_limit" in params:
            params["max_steps"] = params.pop("time_limit")
        known = parameter_names(defaults)
        for option, value in params.items():
            if option not in known:
                raise ConfigError(f"{name} has no parameter {option}, only {', '.join(known)}")
            if option in ("height", "width", "view_size", "max_steps"):
                is_side = option != "max_steps"
                as_size(option, value, low=3 if is_side else 1, high=255 if is_side else 2**31 - 1)
        self.name = name
        self.params = defaults.replace(**params)
        if self.params.view_size % 2 == 0:
            raise ConfigError(f"view_size must be odd, got {self.params.view_size}")

    @property
    def layout(self) -> Layout:
        constants = _package().core.constants
        cell = (OneHot("object", constants.NUM_TILES), OneHot("colour", constants.NUM_COLORS))
        side = self.params.view_size
        return Layout(side, side, cell=cell, extras=(OneHot("direction", _DIRECTIONS),))

    @property
    def num_actions(self) -> int:
        return len(_ACTIONS)

    @property
    def action_names(self) -> tuple[str, ...]:
        return _ACTIONS

    def reset(self, key: PRNGKeyArray) -> tuple[Any, Float[Array, " obs"]]:
        game, _ = _game(self.name)
        state = strongly_typed(game.reset(self.params, key).state)
        return state, self.observe(state)

    def step(self, state: Any, action: Action, key: PRNGKeyArray) -> tuple[Any, Outcome]:
        game, _ = _game(self.name)
        before = _package().types.TimeStep(state, None, None, None, None)  # Only its state is read.
        after = game.step(self.params, before, action)
        outcome = Outcome(
            obs=self.observe(after.state),
            reward=after.reward,
            terminated=after.discount == 0,
            truncated=after.last(),
        )
        return after.state, outcome

    def observe(self, state: Any) -> Float[Array, " obs"]:
        side = self.params.view_size
        field_of_view = _package().core.observation.transparent_field_of_view
        codes = field_of_view(state.grid, state.agent, side, side)
        cells = [
            jax.nn.one_hot(codes[..., channel], field.levels, dtype=jnp.float32)
            for channel, field in enumerate(self.layout.cell)
        ]
        direction = jax.nn.one_hot(state.agent.direction, _DIRECTIONS, dtype=jnp.float32)
        return jnp.concatenate([jnp.concatenate(cells, axis=-1).ravel(), direction])


class GoalRoom(AbstractEnvironment):
    """A MiniGrid room with a goal of its own colour in each corner, of which one is rewarded.

    The agent starts in the middle, facing any way, and can only move and turn. Any goal ends the
    episode. The rewarded one gives MiniGrid's 1 − 0.9 · steps / time_limit, and the others give 0.

    Args:
        size: The room's side, with its walls.
        goal: The rewarded corner, clockwise from the top left and modulo 4. Nothing shows it, and
            `ChangedParameter("goal", ...)` changes it.
        time_limit: Steps after which an episode is truncated.
    """

    room: XMiniGrid
    goal: Any

    def __init__(self, size: Size = 7, goal: Size = 0, time_limit: Size = 50) -> None:
        size = as_size("size", size, low=5, high=255)
        self.room = XMiniGrid("MiniGrid-Empty-8x8", height=size, width=size, time_limit=time_limit)
        self.goal = as_size("goal", goal, low=0, high=3)

    @property
    def layout(self) -> Layout:
        return self.room.layout

    @property
    def num_actions(self) -> int:
        return 3

    @property
    def action_names(self) -> tuple[str, ...]:
        return _ACTIONS[: self.num_actions]

    def reset(self, key: PRNGKeyArray) -> tuple[Any, Float[Array, " obs"]]:
        constants = _package().core.constants
        state, _ = self.room.reset(key)
        colours = constants.Colors
        colours = jnp.array([colours.RED, colours.GREEN, colours.BLUE, colours.YELLOW])
        rows, columns = self._corners().T
        agent = state.agent.replace(
            position=jnp.full(2, self.room.params.height // 2, jnp.int32),
            direction=jax.random.randint(key, (), 0, _DIRECTIONS, jnp.int32),
        )
        state = state.replace(
            grid=state.grid.at[rows, columns].set(
                constants.TILES_REGISTRY[constants.Tiles.GOAL, colours]
            ),
            agent=agent,
            goal_encoding=jnp.zeros_like(state.goal_encoding),  # The package's code for no goal.
        )
        return state, self.room.observe(state)

    def step(self, state: Any, action: Action, key: PRNGKeyArray) -> tuple[Any, Outcome]:
        state, outcome = self.room.step(state, action, key)
        is_reached = (self._corners() == state.agent.position).all(axis=1)
        is_rewarded = is_reached[jnp.round(self.goal).astype(jnp.int32) % len(is_reached)]
        reward = 1 - 0.9 * state.step_num / self.room.params.max_steps
        return state, replace(
            outcome,
            reward=jnp.where(is_rewarded, reward, 0).astype(jnp.float32),
            terminated=is_reached.any(),
            truncated=outcome.truncated & ~is_reached.any(),
        )

    def _corners(self) -> Array:
        far = self.room.params.height - 2
        return jnp.array([[1, 1], [1, far], [far, far], [far, 1]])


@functools.cache
def _package() -> Any:
    require_extra("xminigrid", "xminigrid")
    with outside_traces():  # It makes arrays as it is imported.
        import xminigrid.core.observation
        import xminigrid.types

    return xminigrid


@functools.cache
def _game(name: str) -> tuple[Any, Any]:
    """The environment of that name, and its default parameters."""
    known = list(_package().registered_environments())
    if name not in known:
        raise unknown_environment(name, known)
    with outside_traces():
        return _package().make(name)
