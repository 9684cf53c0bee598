"""Trained agents with some or all of their learning switched off."""

from typing import Any, Literal, get_args

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray, Shaped

from ptq._core.counter import Counter
from ptq._core.errors import ConfigError
from ptq._core.trees import replace
from ptq.agents.base import AbstractAgent
from ptq.agents.perceiving import Perceiving
from ptq.agents.permanent_transient import PTQ
from ptq.agents.ppo import PPO
from ptq.agents.pt_dqn import PTDQN
from ptq.envs.base import Transition
from ptq.rules.exploration import AbstractExploration, EpsilonGreedy, GaussianNoise

Mode = Literal["frozen", "cleared", "transient"]


class Frozen(AbstractAgent):
    """Acts on another agent's values and changes nothing, not even what a memory holds."""

    agent: AbstractAgent
    exploration: AbstractExploration
    steps: Counter
    period: int = eqx.field(static=True)

    def __init__(self, agent: AbstractAgent, exploration: AbstractExploration) -> None:
        self.agent, self.exploration = agent, exploration
        steps = getattr(agent, "steps", None)
        self.steps = steps if isinstance(steps, Counter) else Counter()
        self.period = 32

    def values(self, obs: Shaped[ArrayLike, "..."]) -> Float[Array, " actions"]:
        return self.agent.values(obs)

    @property
    def continuous(self) -> bool:
        return self.agent.continuous

    def start(self, obs: Shaped[ArrayLike, "envs ..."]) -> tuple["Frozen", Array]:
        return self, jnp.asarray(obs)

    def act(self, view: Shaped[Array, "envs ..."], key: PRNGKeyArray) -> Shaped[Array, "envs ..."]:
        preferences = jax.vmap(self.agent.preferences)(view)
        return self.exploration.each(preferences, self.steps.to_float(), key)

    def learn(self, view: Array, transition: Transition) -> tuple["Frozen", Array, None]:
        return self, transition.next_obs, None

    def end_rollout(
        self, view: Array, records: None, key: PRNGKeyArray
    ) -> tuple["Frozen", Array, dict[str, Any]]:
        return self, view, {}


def for_evaluation(agent: AbstractAgent, mode: str, epsilon: ArrayLike | None) -> AbstractAgent:
    """The agent as `ptq.evaluate` plays it."""
    if mode not in get_args(Mode):
        raise ConfigError(f"mode must be one of {', '.join(get_args(Mode))}, got {mode!r}")
    if isinstance(agent, Perceiving):
        return replace(agent, agent=for_evaluation(agent.agent, mode, epsilon))
    exploration = getattr(agent, "exploration", None) if epsilon is None else None
    if agent.continuous and exploration is None:
        if epsilon:
            raise ConfigError("with continuous actions, epsilon can only be 0, for no noise")
        exploration = GaussianNoise(0.0)
    exploration = exploration or EpsilonGreedy(0.0 if epsilon is None else epsilon)
    if mode == "frozen":
        return Frozen(agent, exploration)
    if not isinstance(agent, PTQ):
        raise ConfigError(f"mode {mode} is for PTQ agents, and this is a {type(agent).__name__}")
    if mode == "cleared":
        return Frozen(replace(agent, transient=agent.transient.decay(0.0)), exploration)
    rule = agent.consolidation.without_teaching()
    return replace(agent, consolidation=rule, exploration=exploration)


def value_parts(
    agent: AbstractAgent, obs: Shaped[ArrayLike, "..."], view: Any = None
) -> dict[str, Array]:
    """`permanent` and `transient` action values, or for an agent of one part, `total`.

    An agent with continuous actions gives its best `action`, and PPO its `policy`. One that
    perceives needs its `view`, whose first environment `obs` is from.
    """
    if isinstance(agent, Perceiving):
        parts, order = value_parts(agent.agent, view.features[0]), jnp.argsort(view.actions[0])
        return {name: values[order] for name, values in parts.items()}
    agent = agent.agent if isinstance(agent, Frozen) else agent
    if agent.continuous:
        return {"action": agent.preferences(obs)}
    if isinstance(agent, PPO):
        return {"policy": jax.nn.softmax(agent.preferences(obs))}
    if isinstance(agent, PTDQN):
        return {"permanent": agent.permanent.values(obs), "transient": agent.transient.values(obs)}
    if not isinstance(agent, PTQ):
        return {"total": agent.values(obs)}
    transient = agent.transient.get(agent.transient.address(obs))
    return {"permanent": agent.permanent.values(obs), "transient": transient}
