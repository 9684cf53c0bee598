"""Finding the learner inside an agent's wrappers."""

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Shaped

from ptq.agents.base import AbstractAgent
from ptq.agents.wrapper import AbstractAgentWrapper


def layers_of(agent: AbstractAgent) -> list[AbstractAgent]:
    """The agent's wrappers from the outside in, and last its learner."""
    layers = [agent]
    while isinstance(agent, AbstractAgentWrapper):
        agent = agent.agent
        layers.append(agent)
    return layers


def learner_of(agent: AbstractAgent) -> AbstractAgent:
    return layers_of(agent)[-1]


def as_shown(agent: AbstractAgent, obs: Shaped[ArrayLike, "..."]) -> Shaped[Array, "..."]:
    """What the learner is shown of an observation that starts an episode."""
    shown = jnp.asarray(obs)
    for layer in layers_of(agent):
        if isinstance(layer, AbstractAgentWrapper):
            shown = layer.inner_obs(shown)
    return shown
