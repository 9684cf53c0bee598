"""Gymnasium's environments, which run in Python beside the compiled loop."""

import functools
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, UInt32

from ptq._core.checks import Size, as_size
from ptq._core.errors import ConfigError
from ptq._core.extras import require_extra
from ptq._core.trees import replace
from ptq.envs.base import AbstractEnvironment, Action, Outcome
from ptq.envs.gymnasium_host import Host
from ptq.envs.gymnasium_layers import made_options, named_options, time_limits
from ptq.envs.spaces import Actions, Observations
from ptq.features.layout import Layout

BODIES = ("Ant", "HalfCheetah", "Hopper", "Humanoid", "Swimmer", "Walker2d")
_DEFAULT_LIMIT = 10_000


class _State(eqx.Module):
    seed: UInt32[Array, "2"]
    actions: UInt32[Array, "limit words"]  # As the environment takes them, bit for bit.
    time: Int[Array, ""]
    checksum: UInt32[Array, ""]  # Of the latest observation.


class Gymnasium(AbstractEnvironment):
    """A Gymnasium environment, called from the compiled loop at each step.

    A Python object cannot go in a checkpoint, so the state is the running episode's seed and its
    actions so far. A resume starts a new object from that seed and replays them. That is exact if
    `reset(seed=...)` and the actions decide an episode, as Gymnasium asks. If the replay ends on
    another observation, the episode is truncated there, with a warning. Whatever the object keeps
    from one episode to the next is not restored, and parallel environments may swap objects.
    The statistics of Gymnasium's normalising wrappers are shared by all objects, and by `evaluate`.

    Args:
        env: A registered name, or a function that makes the environment.
        time_limit: Steps after which an episode is truncated, in place of the environment's own
            limit. By default that limit, or 10,000 if it has none.
        action_levels: Continuous actions are cut into this many values along each axis. With
            `None` they stay continuous.
        options: For `gymnasium.make`, or for the function.
    """

    host: Host = eqx.field(static=True)
    name: str = eqx.field(static=True)
    time_limit: int = eqx.field(static=True)
    observations: Observations
    actions: Actions
    # The options and the wrappers, as text: a run cannot look into `host`.
    options: str = eqx.field(static=True, default="")

    def __init__(
        self,
        env: Any,
        *,
        time_limit: Size | None = None,
        action_levels: Size | None = 3,
        **options: Any,
    ) -> None:
        if not isinstance(env, str) and not callable(env):
            raise ConfigError(
                "each parallel environment needs an object of its own, so give Gymnasium a name "
                f"or a function that makes one, in place of this {type(env).__name__}"
            )
        make = functools.partial(_make, env) if isinstance(env, str) else env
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
        self.observations = Observations(first.observation_space, self.host.shows_whole_numbers)

    @property
    def layout(self) -> Layout:
        return self.observations.layout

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
        nothing = (
            jnp.zeros(2, jnp.uint32),
            jnp.zeros((self.time_limit, self.host.words), jnp.uint32),
        )
        return self.next_episode(_State(*nothing, jnp.int32(0), jnp.uint32(0)), key)

    def next_episode(self, state: _State, key: PRNGKeyArray) -> tuple[_State, Float[Array, " obs"]]:
        seed = jax.random.bits(key, (2,), jnp.uint32)
        obs, checksum, *_ = self._call(self.host.reset, state, seed)
        return _State(seed, jnp.zeros_like(state.actions), jnp.int32(0), checksum), obs

    def step(self, state: _State, action: Action, key: PRNGKeyArray) -> tuple[_State, Outcome]:
        numbers = self.actions(action)
        if self.continuous and self.host.wire is np.int32:
            numbers = jnp.round(numbers)  # The cast alone would round toward 0.
        words = numbers.astype(self.host.wire).ravel().view(jnp.uint32)
        actions = state.actions.at[state.time].set(words)
        state = _State(state.seed, actions, state.time + 1, state.checksum)
        obs, checksum, reward, terminated, truncated = self._call(self.host.step, state, state.seed)
        state = replace(state, checksum=checksum)
        return state, Outcome(obs, reward, terminated, truncated | (state.time >= self.time_limit))

    def _call(self, function: Callable[..., Any], state: _State, seed: Array) -> tuple[Any, ...]:
        # One array each way, because a callback pays for every array that crosses.
        head = jnp.array([state.time.astype(jnp.uint32), state.checksum])
        message = jnp.concatenate([head, state.seed, seed, state.actions.ravel()])
        shape = jax.ShapeDtypeStruct((sum(self.host.sizes) + 4,), jnp.uint32)
        reply = jax.pure_callback(function, shape, message, vmap_method="sequential")
        numbers = jax.lax.bitcast_convert_type(reply[1:], jnp.float32)
        obs = self.observations(jnp.split(numbers[3:], np.cumsum(self.host.sizes)[:-1]))
        return obs, reply[0], numbers[0], numbers[1] > 0, numbers[2] > 0


def _own_limit(env: Any, limits: list[int]) -> int:
    registered = getattr(env.spec, "max_episode_steps", None)
    # Without a spec, its wrappers still cut episodes, and the default must not cut them sooner.
    return registered or max(_DEFAULT_LIMIT, min(limits, default=0))


def _make(name: str, /, **options: Any) -> Any:
    import gymnasium

    if ":" in name:  # Gymnasium would import what precedes it, and a name may come from a folder.
        raise ConfigError(f"import the module of {name!r} in a script, and give the name after :")
    if name.partition("-v")[0] in BODIES:
        require_extra(name, "mujoco")
    try:
        return gymnasium.make(name, **options)
    except (gymnasium.error.Error, ImportError, TypeError) as error:
        raise ConfigError(f"Gymnasium cannot make {name}: {error}") from error
    except (ValueError, LookupError, AssertionError, OSError) as error:
        raise ConfigError(f"Gymnasium cannot make {name} with {options}: {error!r}") from error
