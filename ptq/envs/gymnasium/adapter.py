"""Gymnasium's environments, which run in Python beside the compiled loop."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, UInt32

from ptq._core.checks import Size, as_size
from ptq._core.errors import ConfigError
from ptq._core.extras import require_extra
from ptq._core.trees import replace
from ptq.envs.base import AbstractEnvironment, Action, Outcome
from ptq.envs.grids import Declared
from ptq.envs.gymnasium.host import Host
from ptq.envs.gymnasium.layers import made_options, named_options, time_limits
from ptq.envs.gymnasium.parameters import require_parameter
from ptq.envs.spaces import Actions, Observations
from ptq.features.layout import Layout

BODIES = ("Ant", "HalfCheetah", "Hopper", "Humanoid", "Swimmer", "Walker2d")
_BOX2D = ("BipedalWalker", "CarRacing", "LunarLander")
_DEFAULT_LIMIT = 10_000


class _State(eqx.Module):
    seed: UInt32[Array, " seed_words"]  # Any parameters' values follow it, and each action.
    actions: UInt32[Array, "limit words"]  # As the environment takes them, bit for bit.
    time: Int[Array, ""]
    checksum: UInt32[Array, ""]  # Of the latest observation.


class _Reply(NamedTuple):
    """The host's answer to a reset or a step."""

    obs: Float[Array, " obs"]
    checksum: UInt32[Array, ""]
    reward: Float[Array, ""]
    terminated: Bool[Array, ""]
    truncated: Bool[Array, ""]


class Gymnasium(AbstractEnvironment):
    """A Gymnasium environment, called from the compiled loop at each step.

    A Python object cannot go in a checkpoint, so the state is the running episode's seed and its
    actions so far. A resume starts a new object from that seed and replays them. That is exact if
    `reset(seed=...)` and the actions decide an episode, as Gymnasium asks. A resume is refused if
    the replay ends on another observation, or with other numbers among the object's attributes.
    Parallel environments may swap objects. The statistics of Gymnasium's normalising wrappers are
    shared by all objects and by `evaluate`, and a checkpoint holds them.

    Args:
        env: A registered name, or a function that makes the environment.
        time_limit: Steps after which an episode is truncated, in place of the environment's own
            limit. By default that limit, or 10,000 if it has none.
        action_levels: Continuous actions are cut into this many values along each axis. With
            `None` they stay continuous.
        grid_axes: The axes of the observation's grid: H for rows, W for columns, and C for channels
            or frames, as in `"CHW"`, or `"none"` for no grid. By default they are worked out from
            the shape, and an ambiguous one is refused.
        grid_values: `"scaled"` maps the grid's bounds to [0, 1], as pixels need. `"binary"` keeps
            0s and 1s. A number, or one for each channel, says how many codes a channel has, which
            become one-hot. By default it is worked out from 100 random steps, or refused.
        action_mask: End each observation with the environment's action mask, which agents then
            respect. It is `action_mask` in the info or in a Dict observation, or the result of the
            method `action_masks`. `"auto"` does so if there is one. By default a mask is ignored,
            with a warning.
        options: For `gymnasium.make`, or for the function.

    Example:
        ```python
        env = ptq.envs.Gymnasium("FrozenLake-v1", is_slippery=False)
        ```
    """

    host: Host = eqx.field(static=True)
    name: str = eqx.field(static=True)
    time_limit: int = eqx.field(static=True)
    observations: Observations
    actions: Actions
    # The options and the wrappers, as text: a run cannot look into `host`.
    options: str = eqx.field(static=True, default="")
    masked: bool = eqx.field(static=True, default=False)
    parameters: dict[str, Any] | None = None  # Those of the simulator that the loop sets.

    def __init__(
        self,
        env: Any,
        *,
        time_limit: Size | None = None,
        action_levels: Size | None = 3,
        grid_axes: str | None = None,
        grid_values: str | int | Sequence[int] | None = None,
        action_mask: bool | str | None = None,
        **options: Any,
    ) -> None:
        if action_mask not in (None, True, False, "auto"):
            raise ConfigError(f"action_mask must be true, false or auto, got {action_mask!r}")
        if not isinstance(env, str) and not callable(env):
            raise ConfigError(
                "each parallel environment needs an object of its own, so give Gymnasium a name "
                f"or a function that makes one, in place of this {type(env).__name__}"
            )
        make = functools.partial(make_registered, env) if isinstance(env, str) else env
        self.host = Host(functools.partial(make, **options))
        first = self.host.first
        self.name = env if isinstance(env, str) else type(first.unwrapped).__name__
        limits = [wrapper._max_episode_steps for wrapper in time_limits(first)]
        if time_limit is None:
            self.time_limit = as_size("time_limit", _own_limit(first, limits))
        else:
            self.time_limit = as_size("time_limit", time_limit)
            if any(limit < self.time_limit for limit in limits):
                self.host.lift_time_limits()
        self.actions = Actions(first.action_space, action_levels)
        if isinstance(env, str):
            self.options = named_options(first, options)
        else:
            self.options = made_options(first, env, options, self.time_limit)
        declared = Declared(grid_axes, grid_values)
        self.observations = Observations(first.observation_space, self.host.sample, declared)
        self.host.hold_to(self.observations)
        self.host.warns_of_mask = action_mask is None
        self.masked = bool(action_mask) and self.host.gives_mask()
        if self.masked:
            self.host.use_mask()
        elif action_mask is True:
            raise ConfigError(f"{self.name} gives no mask over discrete actions: drop action_mask")

    def with_parameter(self, name: str) -> "Gymnasium":
        """The environment in which this parameter of the simulator is a number in `parameters`.

        `ChangedParameter` and `Drifting` call it. For MuJoCo the names are `gravity` in m/s²,
        `mass` and `friction` as factors, and `target_velocity`. For any other simulator, they are
        the real-valued attributes that its steps or resets read.
        """
        parameters = {name: require_parameter(self.host.first, name)} | (self.parameters or {})
        host = self.host.with_parameters(tuple(sorted(parameters)))
        return replace(self, host=host, parameters=parameters)

    @property
    def layout(self) -> Layout:
        layout = self.observations.layout
        return layout.with_action_mask(self.num_actions) if self.masked else layout

    @property
    def num_actions(self) -> int:
        return self.actions.size

    @property
    def continuous(self) -> bool:
        return self.actions.continuous

    @property
    def on_host(self) -> bool:
        return True

    def reset(self, key: PRNGKeyArray) -> tuple[_State, Float[Array, " obs"]]:
        blank = _State(
            seed=jnp.zeros(self.host.seed_words, jnp.uint32),
            actions=jnp.zeros((self.time_limit, self.host.words), jnp.uint32),
            time=jnp.int32(0),
            checksum=jnp.uint32(0),
        )
        return self.next_episode(blank, key)

    def next_episode(self, state: _State, key: PRNGKeyArray) -> tuple[_State, Float[Array, " obs"]]:
        seed = self._with_parameter_words(jax.random.bits(key, (2,), jnp.uint32))
        reply = self._call(self.host.reset, state, next_seed=seed)
        state = _State(
            seed=seed,
            actions=jnp.zeros_like(state.actions),
            time=jnp.int32(0),
            checksum=reply.checksum,
        )
        return state, reply.obs

    def step(self, state: _State, action: Action, key: PRNGKeyArray) -> tuple[_State, Outcome]:
        numbers = self.actions(action)
        if self.continuous and self.host.wire is np.int32:
            numbers = jnp.round(numbers)  # The cast alone would round toward 0.
        words = numbers.astype(self.host.wire).ravel().view(jnp.uint32)
        actions = state.actions.at[state.time].set(self._with_parameter_words(words))
        state = replace(state, actions=actions, time=state.time + 1)
        reply = self._call(self.host.step, state, next_seed=state.seed)
        outcome = Outcome(
            obs=reply.obs,
            reward=reply.reward,
            terminated=reply.terminated,
            truncated=reply.truncated | (state.time >= self.time_limit),
        )
        return replace(state, checksum=reply.checksum), outcome

    def _with_parameter_words(self, words: UInt32[Array, " words"]) -> UInt32[Array, " _"]:
        if self.parameters is None:
            return words
        values = [self.parameters[name] for name in sorted(self.parameters)]
        return jnp.concatenate([words, jnp.array(values, jnp.float32).view(jnp.uint32)])

    def _call(self, function: Callable[..., Any], state: _State, next_seed: Array) -> _Reply:
        """Call the host with one array each way, since a callback pays for every array.

        Out go the time, the checksum, the seed, the next episode's seed and the actions. Back come
        a checksum and then, as floats, the reward, terminated, truncated and the observation.
        """
        head = jnp.array([state.time.astype(jnp.uint32), state.checksum])
        message = jnp.concatenate([head, state.seed, next_seed, state.actions.ravel()])
        shape = jax.ShapeDtypeStruct((4 + sum(self.host.sizes),), jnp.uint32)
        words = jax.pure_callback(function, shape, message, vmap_method="sequential")
        floats = jax.lax.bitcast_convert_type(words[1:], jnp.float32)
        obs_parts = jnp.split(floats[3:], np.cumsum(self.host.sizes)[:-1])
        if self.masked:
            obs = jnp.concatenate([self.observations(obs_parts[:-1]), obs_parts[-1]])
        else:
            obs = self.observations(obs_parts)
        return _Reply(
            obs=obs,
            checksum=words[0],
            reward=floats[0],
            terminated=floats[1] > 0,
            truncated=floats[2] > 0,
        )


def _own_limit(env: Any, limits: list[int]) -> int:
    registered = getattr(env.spec, "max_episode_steps", None)
    # Without a spec, its wrappers still cut episodes, and the default must not cut them sooner.
    return registered or max(_DEFAULT_LIMIT, min(limits, default=0))


def make_registered(name: str, /, **options: Any) -> Any:
    import gymnasium

    if ":" in name:  # Gymnasium would import what precedes it, and a name may come from a folder.
        raise ConfigError(f"import the module of {name!r} in a script, and give the name after :")
    if name.partition("-v")[0] in BODIES:
        require_extra(name, "mujoco")
    if name.startswith(_BOX2D):
        require_extra(name, "box2d")
    try:
        return gymnasium.make(name, **options)
    except (gymnasium.error.Error, ImportError, TypeError) as error:
        raise ConfigError(f"Gymnasium cannot make {name}: {error}") from error
    except (ValueError, LookupError, AssertionError, OSError) as error:
        raise ConfigError(f"Gymnasium cannot make {name} with {options}: {error!r}") from error
