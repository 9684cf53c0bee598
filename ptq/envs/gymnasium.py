"""Gymnasium's environments, which run in Python beside the compiled loop."""

import functools
import warnings
import zlib
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray, UInt32

from ptq._checks import Size, as_size
from ptq._errors import ConfigError
from ptq.envs.base import AbstractEnvironment, Outcome
from ptq.envs.spaces import Observations, action_table
from ptq.features.layout import Layout

_DEFAULT_LIMIT = 10_000


class _State(eqx.Module):
    seed: UInt32[Array, "2"]
    actions: Int[Array, " limit"]
    time: Int[Array, ""]
    checksum: UInt32[Array, ""]  # Of the latest observation.


class Gymnasium(AbstractEnvironment):
    """A Gymnasium environment, called from the compiled loop at each step.

    A Python object cannot go in a checkpoint, so the state is the running episode's seed and its
    actions so far. A resume starts a new object from that seed and replays them. That is exact if
    `reset(seed=...)` and the actions decide an episode, as Gymnasium asks. If the replay ends on
    another observation, the episode is truncated there, with a warning. Whatever the object keeps
    from one episode to the next is not restored, and parallel environments may swap objects.

    Args:
        env: A registered name, or a function that makes the environment.
        time_limit: Steps after which an episode is truncated. By default the environment's own
            limit, or 10,000 if it has none.
        action_levels: Continuous actions are cut into this many values along each axis.
        options: For `gymnasium.make`, or for the function.
    """

    host: "_Host" = eqx.field(static=True)
    name: str = eqx.field(static=True)
    time_limit: int = eqx.field(static=True)
    observations: Observations

    def __init__(
        self,
        env: str | Callable[..., Any],
        *,
        time_limit: Size | None = None,
        action_levels: Size = 3,
        **options: Any,
    ) -> None:
        make = functools.partial(_make, env) if isinstance(env, str) else env
        self.host = _Host(functools.partial(make, **options), action_levels)
        first = self.host.idle[0]
        self.name = env if isinstance(env, str) else type(first.unwrapped).__name__
        own_limit = getattr(first.spec, "max_episode_steps", None) or _DEFAULT_LIMIT
        self.time_limit = as_size("time_limit", own_limit if time_limit is None else time_limit)
        self.observations = Observations(first.observation_space)

    @property
    def layout(self) -> Layout:
        return self.observations.layout

    @property
    def num_actions(self) -> int:
        return len(self.host.actions)

    @property
    def on_host(self) -> bool:
        return True

    def reset(self, key: PRNGKeyArray) -> tuple[_State, Float[Array, " obs"]]:
        nothing = jnp.zeros(2, jnp.uint32), jnp.zeros(self.time_limit, jnp.int32)
        return self.next_episode(_State(*nothing, jnp.int32(0), jnp.uint32(0)), key)

    def next_episode(self, state: _State, key: PRNGKeyArray) -> tuple[_State, Float[Array, " obs"]]:
        seed = jax.random.bits(key, (2,), jnp.uint32)
        obs, checksum, *_ = self._call(self.host.reset, state, seed)
        return _State(seed, jnp.zeros_like(state.actions), jnp.int32(0), checksum), obs

    def step(
        self, state: _State, action: Int[ArrayLike, ""], key: PRNGKeyArray
    ) -> tuple[_State, Outcome]:
        obs, checksum, reward, terminated, truncated = self._call(self.host.step, state, action)
        state = _State(
            state.seed, state.actions.at[state.time].set(action), state.time + 1, checksum
        )
        return state, Outcome(obs, reward, terminated, truncated | (state.time >= self.time_limit))

    def _call(self, function: Callable[..., Any], state: _State, argument: Any) -> tuple[Any, ...]:
        # One array each way, because a callback pays for every array that crosses.
        head = jnp.array([state.time.astype(jnp.uint32), state.checksum])
        parts = head, state.seed, jnp.broadcast_to(jnp.asarray(argument), (2,)), state.actions
        message = jnp.concatenate([part.astype(jnp.uint32) for part in parts])
        shape = jax.ShapeDtypeStruct((sum(self.host.sizes) + 4,), jnp.uint32)
        reply = jax.pure_callback(function, shape, message, vmap_method="sequential")
        numbers = jax.lax.bitcast_convert_type(reply[1:], jnp.float32)
        obs = self.observations(jnp.split(numbers[3:], np.cumsum(self.host.sizes)[:-1]))
        return obs, reply[0], numbers[0], numbers[1] > 0, numbers[2] > 0


class _Host:
    """The Python objects, each filed under the episode and the step that it has reached."""

    def __init__(self, make: Callable[[], Any], action_levels: Size) -> None:
        self._make, self.idle, self._busy = make, [first := make()], {}
        self.actions = action_table(first.action_space, action_levels)
        self.sizes = [leaf.size for leaf in _leaves(first.observation_space.sample())]

    def reset(self, message: Any) -> np.ndarray:
        _, seed, new_seed, actions = _unpack(message)
        if (old := self._busy.pop(_place(seed, actions), None)) is not None:
            self.idle.append(old)
        env, obs = self._begin(new_seed)
        self._busy[_place(new_seed, actions[:0])] = env
        return _pack(obs)

    def step(self, message: Any) -> np.ndarray:
        checksum, seed, (action, _), actions = _unpack(message)
        if (env := self._busy.pop(_place(seed, actions), None)) is None:
            (env, obs), ended = self._begin(seed), False
            for earlier in actions:
                obs, _, *ends, _ = env.step(self._action(earlier))
                if ended := any(ends):
                    break
            if ended or _pack(obs)[0] != checksum:
                warnings.warn(
                    "replaying the episode from its seed gave another observation, so it is "
                    "truncated: this environment does not resume exactly",
                    stacklevel=1,
                )
                self.idle.append(env)
                return _pack(obs, truncated=True)
        obs, reward, terminated, truncated, _ = env.step(self._action(action))
        self._busy[_place(seed, np.append(actions, action))] = env
        return _pack(obs, reward, terminated, truncated)

    def _begin(self, seed: np.ndarray) -> tuple[Any, Any]:
        try:
            env = self.idle.pop()
        except IndexError:
            env = self._make()
        return env, env.reset(seed=int(seed[0]))[0]

    def _action(self, number: Any) -> Any:
        action = self.actions[number]
        return action.copy() if action.ndim else action.item()


def _unpack(message: Any) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray]:
    """The checksum, the seed, the call's argument and the actions so far."""
    words = np.asarray(message)
    return words[1], words[2:4], words[4:6], words[6 : 6 + words[0]]


def _pack(obs: Any, reward: Any = 0, terminated: Any = False, truncated: Any = False) -> np.ndarray:
    flat = np.concatenate(_leaves(obs))
    numbers = np.concatenate([np.array([float(reward), terminated, truncated], np.float32), flat])
    return np.append(np.uint32(zlib.crc32(flat.data)), numbers.view(np.uint32))


def _place(seed: np.ndarray, actions: np.ndarray) -> tuple[bytes, int, int]:
    return seed.tobytes(), len(actions), zlib.crc32(actions.data)


def _leaves(obs: Any) -> list[np.ndarray]:
    if isinstance(obs, dict | tuple):
        children = [obs[key] for key in sorted(obs)] if isinstance(obs, dict) else obs
        return [leaf for child in children for leaf in _leaves(child)]
    return [np.asarray(obs, np.float32).ravel()]


def _make(name: str, **options: Any) -> Any:
    import gymnasium

    if ":" in name:  # Gymnasium would import what precedes it, and a name may come from a folder.
        raise ConfigError(f"import the module of {name!r} in a script, and give the name after :")
    try:
        return gymnasium.make(name, **options)
    except (gymnasium.error.Error, ImportError, TypeError) as error:
        raise ConfigError(f"Gymnasium cannot make {name}: {error}") from error
