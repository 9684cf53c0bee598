"""A transient of your own against two baselines, on three CartPoles. `paper.toml` runs it."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

import ptq
from ptq.recipes import build_agent, gymnax_online, launch

POLES = [{}, {"force_mag": -10.0}, {"gravity": 30.0}]  # As it is, pushed the other way, and heavy.


class Waves(ptq.AbstractTransient):
    """Q_T(s, ·) = weights · φ(s), where φ holds 64 random waves and has unit length."""

    frequencies: jax.Array
    weights: jax.Array

    def address(self, obs: ArrayLike) -> jax.Array:
        angles = self.frequencies @ jnp.asarray(obs)
        return jnp.concatenate([jnp.sin(angles), jnp.cos(angles)]) / 8

    def get(self, address: jax.Array) -> jax.Array:
        return self.weights @ address

    def update(self, address: jax.Array, action: ArrayLike, step: ArrayLike) -> "Waves":
        return ptq.replace(self, weights=self.weights.at[action].add(step * address))

    def decay(self, factor: ArrayLike) -> "Waves":
        return ptq.replace(self, weights=factor * self.weights)


@dataclass(frozen=True, kw_only=True)
class Config(gymnax_online.Config):
    waves: bool = False
    """Put `Waves` in place of the agent's transient."""


def build(c: Config, key: jax.Array) -> tuple[ptq.AbstractAgent, ptq.envs.AbstractEnvironment]:
    agent_key, wave_key = jax.random.split(key)
    poles = [ptq.envs.make("CartPole-v1", time_limit=200, **changes) for changes in POLES]
    env = ptq.envs.TaskSequence(poles, steps_per_task=64_000)
    agent = build_agent(c, env, agent_key, ptq.TileTokens(env.layout))
    if c.waves:
        frequencies = 3 * jax.random.normal(wave_key, (64, env.obs_size))
        agent = ptq.replace(agent, transient=Waves(frequencies, jnp.zeros((env.num_actions, 128))))
    return agent, env


if __name__ == "__main__":
    launch("paper", Config, build)
