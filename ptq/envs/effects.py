"""Whether a number has any effect on an environment."""

from collections.abc import Callable
from typing import Any

import jax
from jax.interpreters import partial_eval

from ptq.envs.base import AbstractEnvironment


def has_effect(with_value: Callable[[Any], AbstractEnvironment], value: Any) -> bool:
    """Whether anything that a reset or a step computes depends on the value. Nothing is run."""

    def play(value: Any, key: jax.Array) -> Any:
        env = with_value(value)
        state, obs = env.reset(key)
        state, outcome = env.step(state, env.random_action(key), key)
        return obs, outcome, state, env.next_episode(state, key)

    try:
        jaxpr = jax.make_jaxpr(play)(value, jax.random.key(0)).jaxpr
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError, TypeError, IndexError):
        return True  # The environment needed the value itself, as for a size.
    _, used = partial_eval.dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars))
    return used[0]
