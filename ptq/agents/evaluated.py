"""Trained agents as they are evaluated, with some or all of their learning switched off."""

from typing import Any, ClassVar, Literal, get_args

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray, Shaped

from ptq._core.errors import ConfigError
from ptq._core.trees import replace, scale_trainable
from ptq.agents.base import AbstractAgent
from ptq.agents.contextual import ContextualAgent
from ptq.agents.frozen import Frozen
from ptq.agents.perceiving import Perceiving
from ptq.agents.permanent_transient import PTQ
from ptq.agents.ppo import PPO
from ptq.agents.pt_dqn import PTDQN
from ptq.agents.wrapper import AbstractAgentWrapper
from ptq.envs.base import Transition
from ptq.rules.exploration import AbstractExploration, EpsilonGreedy, GaussianNoise
from ptq.transient.base import AbstractTransient
from ptq.transient.zero import ZeroTransient

Mode = Literal["frozen", "cleared", "transient"]
Act = Literal["own", "preferences"]


class _FixedWrapper(AbstractAgentWrapper):
    """Plays a wrapper and discards updates to its own fields. The agent inside it may learn."""

    learns_in_evaluation: ClassVar[bool] = True
    agent: AbstractAgentWrapper

    def __init__(self, agent: AbstractAgentWrapper) -> None:
        self.agent = agent

    def start(self, obs: Shaped[ArrayLike, "envs ..."]) -> tuple["_FixedWrapper", Any]:
        updated, view = self.agent.start(obs)
        return self._with_agent_inside(updated), view

    def learn(self, view: Any, transition: Transition) -> tuple["_FixedWrapper", Any, Any]:
        updated, view, record = self.agent.learn(view, transition)
        return self._with_agent_inside(updated), view, record

    def end_rollout(
        self, view: Any, records: Any, key: PRNGKeyArray
    ) -> tuple["_FixedWrapper", Any, dict[str, Float[Array, ""]]]:
        updated, view, metrics = self.agent.end_rollout(view, records, key)
        return self._with_agent_inside(updated), view, metrics

    def observe_first(self, obs: Shaped[ArrayLike, "envs ..."]) -> Any:
        return self.agent.observe_first(obs)

    def observe(self, view: Any, transition: Transition) -> Any:
        return self.agent.observe(view, transition)

    def _with_agent_inside(self, updated: AbstractAgentWrapper) -> "_FixedWrapper":
        return replace(self, agent=replace(self.agent, agent=updated.agent))


class _AsIfPut(AbstractTransient):
    """Reads a transient as training does, which puts each observation first, but changes nothing.

    A slot memory gives 0 for an observation that it does not hold, and after a put the values of
    the observation's neighbours.
    """

    transient: AbstractTransient

    def address(self, obs: Shaped[ArrayLike, "..."]) -> Any:
        return self.transient.address(obs)

    def get(self, address: Any) -> Float[Array, " actions"]:
        return self.transient.get_as_if_put(address)

    def update(self, address: Any, action: ArrayLike, step: ArrayLike) -> "_AsIfPut":
        return self

    def decay(self, factor: ArrayLike) -> "_AsIfPut":
        return self


def for_evaluation(
    agent: AbstractAgent, mode: str, epsilon: ArrayLike | None, act: str = "own"
) -> AbstractAgent:
    """The agent as `ptq.evaluate`, evaluation during training and an exported policy play it."""
    _check_choice("mode", mode, get_args(Mode))
    _check_choice("act", act, get_args(Act))
    if isinstance(agent, AbstractAgentWrapper) and agent.is_transient and mode == "cleared":
        raise ConfigError(
            "mode cleared cannot take the regimes out of an adapter: the permanent_return of "
            "evaluations.csv scores that, as does a run with --ablate transient"
        )
    if isinstance(agent, AbstractAgentWrapper):
        inner = for_evaluation(agent.agent, mode, epsilon, act)
        if agent.only_explores and (epsilon is not None or act == "preferences"):
            return inner  # The exploration has been replaced.
        wrapped = replace(agent, agent=inner)
        return wrapped if agent.learns_in_evaluation else _FixedWrapper(wrapped)

    if mode == "cleared" and isinstance(agent, PTQ | PTDQN | ContextualAgent):
        agent = without_transient(agent, built=None) or agent
    elif mode == "transient" and isinstance(agent, PTQ):
        if act == "preferences":
            raise ConfigError("in mode transient the agent learns as it acts, so act must be own")
        agent = replace(agent, consolidation=agent.consolidation.without_teaching())
    elif mode != "frozen":
        raise ConfigError(f"mode {mode} is for PTQ agents, and this is a {type(agent).__name__}")
    if mode != "transient" and isinstance(agent, PTQ):
        agent = replace(agent, transient=_AsIfPut(agent.transient))

    if act == "preferences":
        exploration = getattr(agent, "exploration", None)
        if epsilon is not None or exploration is None:
            exploration = _random_share(agent, 0.0 if epsilon is None else epsilon)
        return Frozen(agent, exploration)
    if epsilon is not None:
        agent = agent.with_exploration(_random_share(agent, epsilon))
    return agent if mode == "transient" else Frozen(agent, exploration=None)


def without_transient(agent: AbstractAgent, built: Any) -> AbstractAgent | None:
    """The agent with its transient values at 0, and its adapters as they are in `built`.

    It is `None` for an agent that has neither.
    """
    if isinstance(agent, AbstractAgentWrapper):
        inner = without_transient(agent.agent, built.agent)
        if agent.is_transient:
            return replace(built, agent=agent.agent if inner is None else inner)
        return None if inner is None else replace(agent, agent=inner)
    if isinstance(agent, ContextualAgent) and agent.context is not None:
        return replace(agent, context_weight=jnp.zeros_like(agent.context_weight))
    if isinstance(agent, PTDQN):
        zeros = scale_trainable(agent.transient.permanent, 0.0)
        return replace(agent, transient=replace(agent.transient, permanent=zeros))
    if isinstance(agent, PTQ) and not isinstance(agent.transient, ZeroTransient):
        return replace(agent, transient=agent.transient.decay(0.0))
    return None


def value_parts(
    agent: AbstractAgent, obs: Shaped[ArrayLike, "..."], view: Any = None
) -> dict[str, Array]:
    """`permanent` and `transient` action values, or for an agent of one part, `total`.

    An agent with continuous actions gives its best `action`, and PPO its `policy`. One that
    perceives or remembers needs its `view`, whose first environment `obs` is from.
    """
    if isinstance(agent, Perceiving):
        parts = value_parts(agent.agent, view.features[0], view.view)
        order = jnp.argsort(view.actions[0])
        return {name: values[order] for name, values in parts.items()}
    if isinstance(agent, AbstractAgentWrapper):
        parts = value_parts(agent.agent, agent.inner_obs(obs), agent.inner_view(view))
        return {name: agent.outer_values(obs, values) for name, values in parts.items()}
    if isinstance(agent, Frozen):
        return value_parts(agent.agent, obs, view if agent.exploration is None else None)
    if isinstance(agent, ContextualAgent):
        return _contextual_parts(agent, obs, view)
    if agent.continuous:
        return {"action": agent.preferences(obs)}
    if isinstance(agent, PPO):
        return {"policy": jax.nn.softmax(agent.preferences(obs))}
    if isinstance(agent, PTDQN):
        return {"permanent": agent.permanent.values(obs), "transient": agent.transient.values(obs)}
    if isinstance(agent, PTQ):
        permanent = agent.permanent.values(obs) if view is None else view.permanent_values[0]
        transient = agent.transient.get(agent.transient.address(obs))
        return {"permanent": permanent, "transient": transient}
    return {"total": agent.values(obs)}


def _contextual_parts(
    agent: ContextualAgent, obs: Shaped[ArrayLike, "..."], view: Any
) -> dict[str, Array]:
    view = agent.observe_first(jnp.asarray(obs)[None]) if view is None else view
    inputs = agent.inputs(view)[0]
    if agent.continuous:
        return {"action": agent.learner.preferences(inputs)}
    cleared = without_transient(agent, built=None)
    if cleared is None:
        return {"total": agent.learner.values(inputs)}
    permanent = cleared.values(view.obs[0])
    return {"permanent": permanent, "transient": agent.learner.values(inputs) - permanent}


def _random_share(agent: AbstractAgent, epsilon: ArrayLike) -> AbstractExploration:
    if not agent.continuous:
        return EpsilonGreedy(epsilon)
    if epsilon:
        raise ConfigError("with continuous actions, epsilon can only be 0, for no noise")
    return GaussianNoise(0.0)


def _check_choice(name: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise ConfigError(f"{name} must be one of {', '.join(choices)}, got {value!r}")
