"""Whether a gymnax wrapper's state from earlier episodes changes what an agent is shown."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, PRNGKeyArray

from ptq.envs.gymnax.adapter import Gymnax
from ptq.envs.gymnax.layers import layers

_WARM_UP_STEPS = 1000
_COMPARED_STEP = 32  # By then a stack of frames holds nothing from before.


@eqx.filter_jit
def remembers_earlier_episodes(env: Gymnax) -> Bool[Array, ""]:
    """Plays the same steps with new wrappers and with used ones, as a normaliser's are in training.

    The used state is from the start of an episode, so what a wrapper keeps within one is no matter.
    """
    key = jax.random.key(0)
    action = jnp.zeros_like(env.random_action(key))

    def step(state: Any, key: PRNGKeyArray) -> tuple[Any, Any]:
        state, outcome = env.step(state, action, key)
        return state, (outcome.obs, outcome.reward)

    def warm_up(states: tuple[Any, Any, Array], key: PRNGKeyArray) -> tuple[Any, None]:
        state, kept, has_restarted = states
        state, _ = step(state, key)
        keep = state["restarted"] | ~has_restarted
        kept = jax.tree.map(lambda new, old: jnp.where(keep, new, old), state, kept)
        return (state, kept, has_restarted | state["restarted"]), None

    def last_shown(state: Any) -> Array:
        _, (obs, rewards) = jax.lax.scan(step, state, jax.random.split(key, _COMPARED_STEP))
        return jnp.append(obs[-1], rewards[-1])

    new, _ = env.reset(key)
    keys = jax.random.split(key, _WARM_UP_STEPS)
    (_, used, _), _ = jax.lax.scan(warm_up, (new, new, jnp.array(False)), keys)
    return ~jnp.allclose(last_shown(new), last_shown(_with_game_of(new, used, env)), atol=1e-5)


def _with_game_of(source: Any, state: Any, env: Gymnax) -> Any:
    """The wrappers' `state`, around the innermost environment's state in `source`."""
    game = layers(env.game)[-1]
    kind = type(jax.eval_shape(lambda: game.reset(jax.random.key(0), env.params)[1]))

    def is_game(node: Any) -> bool:
        return type(node) is kind

    return jax.tree.map(lambda a, b: a if is_game(a) else b, source, state, is_leaf=is_game)
