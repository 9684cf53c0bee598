"""The agent of craftax_continual, and its ablation, on changes outside its scenarios.

python benchmarks/other_changes.py --game moves --preset quick --seed 100 [--ablate transient]
"""

import math
from dataclasses import dataclass
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

import ptq
from ptq.envs import AbstractEnvironment
from ptq.recipes import craftax_continual


class ShuffledValues(ptq.envs.AbstractChange):
    """A regime decides the order of the inventory's twelve counts. No adapter undoes that."""

    def draw(self, env: AbstractEnvironment, key: PRNGKeyArray) -> Array:
        start = math.prod(env.layout.grid_shape)
        places = jnp.arange(start, start + 12)
        return jnp.arange(env.obs_size).at[places].set(jax.random.permutation(key, places))

    def obs(self, env: AbstractEnvironment, rule: Array, obs: Array) -> Array:
        return obs[rule]


class ShuffledMobs(ptq.envs.ShuffledChannels):
    """A regime decides which channel shows which of the four mobs. No adapter undoes that."""

    def draw(self, env: AbstractEnvironment, key: PRNGKeyArray) -> Array:
        channels = jnp.arange(env.layout.grid_shape[2])
        return channels.at[-4:].set(jax.random.permutation(key, channels[-4:]))


GAMES = {
    "moves": [ptq.envs.ShuffledActions()],
    "all": [
        ptq.envs.ShuffledActions(kept=range(5)),
        ptq.envs.ShuffledChannels("block"),
        ptq.envs.CostlyAchievements(),
    ],
    "mobs": [ShuffledMobs("block")],
    "inventory": [ShuffledValues()],
}


@dataclass(frozen=True, kw_only=True)
class Config(craftax_continual.Config):
    """craftax_continual's agents, in another changing game."""

    game: Literal["moves", "all", "mobs", "inventory"] = "moves"
    """What a regime decides: all 17 actions; controls, looks and rewards at once; the mobs'
    channels; or the order of the inventory."""


def build(c: Config, key: PRNGKeyArray) -> tuple[ptq.AbstractAgent, AbstractEnvironment]:
    built: tuple[Any, Any] = craftax_continual.build(c, key)
    agent, env = built
    other = ptq.envs.ChangingRules(
        env.env, GAMES[c.game], phase_steps=env.phase_steps, key=jax.random.fold_in(key, 1)
    )
    return agent, other


if __name__ == "__main__":
    ptq.recipes.launch("other_changes", Config, build)
