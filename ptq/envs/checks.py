"""Finding the usual mistakes in an environment."""

import warnings
from collections.abc import Callable, Iterator
from typing import Any

import equinox as eqx
import jax
import numpy as np

from ptq._core.checks import Size, as_size
from ptq._core.errors import ConfigError
from ptq.envs.base import AbstractEnvironment, Outcome, host_errors
from ptq.envs.statistics import untouched
from ptq.features.layout import Layout, OneHot

_RESERVED = {"seed", "step", "env", "return", "length"}
_ENVS = 4


def check(env: Any, steps: Size = 500) -> None:
    """Play an environment at random, and say what it gets wrong.

    Raises:
        ConfigError: With a line for each fault that would stop a run or spoil its results.
            Anything that is only suspicious is a warning.
    """
    steps = as_size("steps", steps)
    for stage in (_declarations, _signatures, lambda env: _play(env, steps)):
        faults = list(stage(env))
        if faults:  # Each stage relies on the one before.
            raise ConfigError("\n- ".join([f"{type(env).__name__} has faults:", *faults]))


def _declarations(env: Any) -> Iterator[str]:
    if not isinstance(env, AbstractEnvironment):
        yield "subclass ptq.envs.AbstractEnvironment, or wrap it in ptq.envs.Gymnax or Gymnasium"
        return
    if not isinstance(env.layout, Layout):
        yield f"layout must be a ptq.envs.Layout, and is a {type(env.layout).__name__}"
    if not isinstance(env.num_actions, int) or env.num_actions < 1:
        yield f"num_actions must be a Python int of at least 1, and is {env.num_actions!r}"
    elif len(env.action_names) != env.num_actions:
        yield f"there are {len(env.action_names)} action_names for {env.num_actions} actions"


def _signatures(env: AbstractEnvironment) -> Iterator[str]:
    action = env.random_action(key := jax.random.key(0))
    started, fault = _traced("reset", env.reset, key)
    if fault:
        yield fault
        return
    state, obs = started
    if getattr(obs, "shape", None) != (env.obs_size,):
        yield f"reset must return (state, obs), with obs of shape ({env.obs_size},): {_kind(obs)}"
        return
    stepped, fault = _traced("step", env.step, state, action, key)
    if fault or not isinstance(stepped[1], Outcome):
        yield fault or f"step must return (state, ptq.envs.Outcome): {_kind(stepped[1])}"
        return
    again, fault = _traced("next_episode", env.next_episode, state, key)
    if fault:
        yield fault
        return
    after, outcome = stepped
    yield from _changes("step", {"state": state, "obs": obs}, {"state": after, "obs": outcome.obs})
    yield from _changes("next_episode", started, again)
    for name in sorted(_RESERVED & set(outcome.info)):
        yield f"info[{name!r}] has the name of a column of episodes.csv"
    for name in sorted(set(env.achievements) - set(outcome.info)):
        yield f"the achievement {name!r} is not in the outcome's info"


def _traced(name: str, method: Callable[..., Any], *args: Any) -> tuple[Any, str | None]:
    try:
        result = jax.eval_shape(lambda *args: method(*args), *args)
    except ConfigError as error:
        return None, f"in {name}, {error}"
    except Exception as error:  # Whatever a user's code raises is the fault to report.
        advice = "; use jnp.where for `if`, and jax.numpy for NumPy"
        advice *= isinstance(error, jax.errors.JAXTypeError | jax.errors.JAXIndexError)
        cause = (str(error).splitlines() or [""])[0]
        return None, f"{name} fails under jit with {type(error).__name__}: {cause}{advice}"
    if not isinstance(result, tuple) or len(result) != 2:
        return None, f"{name} must return a pair, with the state first: {_kind(result)}"
    return result, None


def _kind(value: Any) -> str:
    if hasattr(value, "shape"):
        return f"it is {value.dtype}{list(value.shape)}"
    return f"it is a {type(value).__name__}" + (f" of {len(value)}" if type(value) is tuple else "")


def _changes(name: str, before: Any, after: Any) -> Iterator[str]:
    if jax.tree.structure(before) != jax.tree.structure(after):
        yield f"{name} gives a state of another structure than reset does"
        return
    for (path, old), new in zip(
        jax.tree.leaves_with_path(before), jax.tree.leaves(after), strict=True
    ):
        if (old.shape, old.dtype) != (new.shape, new.dtype):
            where = jax.tree_util.keystr(path, simple=True, separator=".")
            yield f"after reset, {where}: {_kind(old)}, but after {name} {_kind(new)}"


def _play(env: AbstractEnvironment, steps: int) -> Iterator[str]:
    def play(key: jax.Array) -> Any:
        def step(states: Any, keys: jax.Array) -> tuple[Any, Any]:
            actions = jax.vmap(env.random_action)(jax.random.split(keys[0], _ENVS))
            states, t, _ = env.step_batch(states, actions, keys[1])
            return states, (t.reached_obs, t.next_obs, t.reward, t.terminated, t.done)

        keys = jax.random.split(key, (steps + 1, 2))
        return jax.lax.scan(step, env.reset_batch(_ENVS, keys[0, 0])[0], keys[1:])[1]

    def played() -> Any:
        # Traced anew each time, since randomness from outside JAX is frozen into each trace.
        with host_errors(), untouched(env):
            return jax.device_get(eqx.filter_jit(lambda key: play(key))(jax.random.key(0)))

    try:
        first = played()
        second = played()
    except ConfigError as error:
        yield str(error)
        return
    except jax.errors.JaxRuntimeError as error:  # Raised by the environment's own Python code.
        yield f"playing it fails with {str(error).strip().splitlines()[-1]}"
        return
    if not all(np.array_equal(a, b, equal_nan=True) for a, b in zip(first, second, strict=True)):
        yield "the same key gave other results: draw all randomness from the key"
    reached, following, rewards, terminated, done = first
    obs = np.concatenate([reached, following]).reshape(-1, env.obs_size)
    for name, values in (("an observation", obs), ("a reward", rewards)):
        if not np.isfinite(values).all():
            yield f"{name} holds a NaN or an infinity"
    yield from _layout_faults(env.layout, obs)
    if done.any() and not env.episodic:
        yield "episodic is false, but an episode ended"

    lengths = np.concatenate([np.diff(np.flatnonzero(own), prepend=-1) for own in terminated.T])
    if len(lengths) >= 2 * _ENVS and lengths.min() == lengths.max() > 1:
        _warn(
            f"every episode terminated after {lengths[0]} steps; a time limit must be `truncated`"
        )
    if done.sum() >= 2 * _ENVS and (reached == following)[done].all() and np.ptp(obs, axis=0).any():
        _warn("each episode ended on the next one's first observation; `step` must not reset")


def _layout_faults(layout: Layout, obs: np.ndarray) -> Iterator[str]:
    fractional = []
    size = int(np.prod(layout.grid_shape))
    cells = obs[:, :size].reshape(-1, layout.grid_shape[2]) if size else obs
    for fields, table in ((layout.cell, cells), (layout.extras, obs[:, size:])):
        starts = np.cumsum([0, *(field.size for field in fields)])
        for field, start in zip(fields, starts, strict=False):
            values = table[:, start : start + field.size]
            if isinstance(field, OneHot) and (
                (values < 0).any() or (values > 1).any() or ((values > 0.5).sum(axis=1) > 1).any()
            ):
                yield f"the layout says that {field.name} is one-hot, but it is not"
            elif isinstance(field, OneHot) and (np.abs(values - 0.5) < 0.49).any():
                fractional.append(field.name)
    if fractional:
        _warn(f"the layout says that {fractional[0]} is 0 or 1, so its tokens round its fractions")


def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=4)
