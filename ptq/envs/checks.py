"""Finding the usual mistakes in an environment."""

import functools
import math
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from ptq._core.checks import Size, as_size
from ptq._core.errors import ConfigError
from ptq.envs.base import AbstractEnvironment, Outcome, host_errors
from ptq.envs.statistics import untouched
from ptq.features.layout import Layout, OneHot

_RESERVED = {"seed", "step", "env", "return", "length"}
_ENVS = 4
_ENOUGH_EPISODES = 2 * _ENVS  # For what they all share to be more than chance.


class _Play(NamedTuple):
    """The transitions of random play, each as `[steps, envs, ...]`."""

    reached_obs: Any
    next_obs: Any
    reward: Any
    terminated: Any
    done: Any


def check(env: Any, steps: Size = 500) -> None:
    """Play an environment at random, and say what it gets wrong.

    Raises:
        ConfigError: With a line for each fault that would stop a run or spoil its results.
            Anything that is only suspicious is a warning.
    """
    steps = as_size("steps", steps)
    for stage in (_declarations, _signatures, functools.partial(_behaviour, steps=steps)):
        faults = list(stage(env))
        if faults:  # Each stage relies on the one before.
            raise ConfigError("\n- ".join([f"{type(env).__name__} has faults:", *faults]))


def _declarations(env: Any) -> Iterator[str]:
    """Faults in what the environment says of itself."""
    if not isinstance(env, AbstractEnvironment):
        yield "subclass ptq.envs.AbstractEnvironment, or wrap it in ptq.envs.Gymnax or Gymnasium"
        return
    if not isinstance(env.layout, Layout):
        yield f"layout must be a ptq.envs.Layout, and is a {type(env.layout).__name__}"
    if not isinstance(env.num_actions, int) or env.num_actions < 1:
        yield f"num_actions must be a Python int of at least 1, and is {env.num_actions!r}"
    elif len(env.action_names) != env.num_actions:
        yield f"there are {len(env.action_names)} action_names for {env.num_actions} actions"
    masked = len(env.layout.action_mask) if isinstance(env.layout, Layout) else 0
    if masked and (env.continuous or masked != env.num_actions):
        yield f"the layout's action mask is for {masked} discrete actions, which these are not"


def _signatures(env: AbstractEnvironment) -> Iterator[str]:
    """Faults in the shapes and types that its methods return."""
    key = jax.random.key(0)
    action = env.random_action(key)
    started, fault = _traced("reset", env.reset, key)
    if fault:
        yield fault
        return
    state, obs = started
    if getattr(obs, "shape", None) != (env.obs_size,):
        yield f"reset must return (state, obs), with obs of shape ({env.obs_size},): {_kind(obs)}"
        return

    stepped, fault = _traced("step", env.step, state, action, key)
    if fault:
        yield fault
        return
    next_state, outcome = stepped
    if not isinstance(outcome, Outcome):
        yield f"step must return (state, ptq.envs.Outcome): {_kind(outcome)}"
        return

    restarted, fault = _traced("next_episode", env.next_episode, state, key)
    if fault:
        yield fault
        return

    yield from _changes(
        "step", before={"state": state, "obs": obs}, after={"state": next_state, "obs": outcome.obs}
    )
    yield from _changes("next_episode", before=started, after=restarted)
    for name in sorted(_RESERVED & set(outcome.info)):
        yield f"info[{name!r}] has the name of a column of episodes.csv"
    for name in sorted(set(env.achievements) - set(outcome.info)):
        yield f"the achievement {name!r} is not in the outcome's info"


def _traced(name: str, method: Callable[..., Any], *args: Any) -> tuple[Any, str | None]:
    """The shapes of a method's result, or else its fault."""
    try:
        result = jax.eval_shape(lambda *args: method(*args), *args)
    except ConfigError as error:
        return None, f"in {name}, {error}"
    except Exception as error:  # Whatever a user's code raises is the fault to report.
        advice = ""
        if isinstance(error, jax.errors.JAXTypeError | jax.errors.JAXIndexError):
            advice = "; use jnp.where for `if`, and jax.numpy for NumPy"
        cause = (str(error).splitlines() or [""])[0]
        return None, f"{name} fails under jit with {type(error).__name__}: {cause}{advice}"
    if not isinstance(result, tuple) or len(result) != 2:
        return None, f"{name} must return a pair, with the state first: {_kind(result)}"
    return result, None


def _kind(value: Any) -> str:
    if hasattr(value, "shape"):
        return f"it is {value.dtype}{list(value.shape)}"
    if type(value) is tuple:
        return f"it is a tuple of {len(value)}"
    return f"it is a {type(value).__name__}"


def _changes(name: str, before: Any, after: Any) -> Iterator[str]:
    """A compiled loop needs a state that keeps its structure, shapes and types."""
    if jax.tree.structure(before) != jax.tree.structure(after):
        yield f"{name} gives a state of another structure than reset does"
        return
    old_leaves = jax.tree.leaves_with_path(before)
    new_leaves = jax.tree.leaves(after)
    for (path, old), new in zip(old_leaves, new_leaves, strict=True):
        if old.shape != new.shape or old.dtype != new.dtype:
            where = jax.tree_util.keystr(path, simple=True, separator=".")
            yield f"after reset, {where}: {_kind(old)}, but after {name} {_kind(new)}"


def _behaviour(env: AbstractEnvironment, steps: int) -> Iterator[str]:
    """Faults in the values that random play gives."""
    try:
        play = _play(env, steps)
        repeat = _play(env, steps)
    except ConfigError as error:
        yield str(error)
        return
    except jax.errors.JaxRuntimeError as error:  # Raised by the environment's own Python code.
        yield f"playing it fails with {str(error).strip().splitlines()[-1]}"
        return
    if not all(np.array_equal(a, b, equal_nan=True) for a, b in zip(play, repeat, strict=True)):
        yield "the same key gave other results: draw all randomness from the key"

    obs = np.concatenate([play.reached_obs, play.next_obs]).reshape(-1, env.obs_size)
    if not np.isfinite(obs).all():
        yield "an observation holds a NaN or an infinity"
    if not np.isfinite(play.reward).all():
        yield "a reward holds a NaN or an infinity"
    yield from _layout_faults(env.layout, obs)
    if play.done.any() and not env.episodic:
        yield "episodic is false, but an episode ended"

    lengths = np.concatenate(
        [np.diff(np.flatnonzero(terminated), prepend=-1) for terminated in play.terminated.T]
    )
    if len(lengths) >= _ENOUGH_EPISODES and lengths.min() == lengths.max() > 1:
        _warn(
            f"every episode terminated after {lengths[0]} steps; a time limit must be `truncated`"
        )
    episodes = np.count_nonzero(play.done)
    ends_on_a_start = (play.reached_obs == play.next_obs)[play.done].all()
    if episodes >= _ENOUGH_EPISODES and ends_on_a_start and np.ptp(obs, axis=0).any():
        _warn("each episode ended on the next one's first observation; `step` must not reset")


def _play(env: AbstractEnvironment, steps: int) -> _Play:
    """Random play from a fixed key.

    It is traced anew at each call, since randomness from outside JAX is frozen into each trace.
    """

    mask_at = np.array(env.layout.action_mask, int)

    def step(carry: tuple[Any, jax.Array], keys: jax.Array) -> tuple[Any, _Play]:
        states, obs = carry
        action_key, step_key = keys
        if len(mask_at):
            actions = jax.random.categorical(action_key, jnp.log(obs[:, mask_at] > 0.5))
        else:
            actions = jax.vmap(env.random_action)(jax.random.split(action_key, _ENVS))
        states, transition, _ = env.step_batch(states, actions, step_key)
        seen = _Play(
            reached_obs=transition.reached_obs,
            next_obs=transition.next_obs,
            reward=transition.reward,
            terminated=transition.terminated,
            done=transition.done,
        )
        return (states, transition.next_obs.astype(obs.dtype)), seen

    @eqx.filter_jit
    def play(key: jax.Array) -> _Play:
        keys = jax.random.split(key, (steps + 1, 2))
        _, seen = jax.lax.scan(step, env.reset_batch(_ENVS, keys[0, 0]), keys[1:])
        return seen

    with host_errors(), untouched(env):
        return jax.device_get(play(jax.random.key(0)))


def _layout_faults(layout: Layout, obs: np.ndarray) -> Iterator[str]:
    """Fields that the layout calls one-hot, and that are not."""
    grid_size = math.prod(layout.grid_shape)
    cells = obs[:, :grid_size].reshape(-1, layout.grid_shape[2]) if grid_size else obs
    extras = obs[:, grid_size:]
    fractional = []
    for fields, table in ((layout.cell, cells), (layout.extras, extras)):
        start = 0
        for field in fields:
            values = table[:, start : start + field.size]
            start += field.size
            if not isinstance(field, OneHot):
                continue
            out_of_range = (values < 0).any() or (values > 1).any()
            several_set = (np.count_nonzero(values > 0.5, axis=1) > 1).any()
            if out_of_range or several_set:
                yield f"the layout says that {field.name} is one-hot, but it is not"
            elif (np.abs(values - 0.5) < 0.49).any():
                fractional.append(field.name)
    if fractional:
        _warn(f"the layout says that {fractional[0]} is 0 or 1, so its tokens round its fractions")


def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=4)
