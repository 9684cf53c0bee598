"""An agent that learns from features of its observations."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray, Shaped

from ptq._core.branches import choose
from ptq._core.errors import ConfigError
from ptq._core.trees import replace
from ptq.agents.base import AbstractAgent
from ptq.envs.base import Transition, where_done
from ptq.features.perception import AbstractPerception
from ptq.rules.exploration import AbstractExploration


class Percept(eqx.Module):
    """The learner's view, and what it was made from."""

    view: Any
    memory: Any
    features: Float[Array, "envs features"]
    actions: Int[Array, "envs actions"]  # The environment's number for each of the learner's.


class Perceiving(AbstractAgent):
    """Puts an observation preprocessor before a learner, which sees only the features.

    `values` and `preferences` have one observation to go by, and so take the memory as blank.

    Args:
        perception: The preprocessor, such as `EgocentricView` or `History`.
        agent: The learner, built for `perception.layout`.
    """

    perception: AbstractPerception
    agent: AbstractAgent

    def __init__(self, perception: AbstractPerception, agent: AbstractAgent) -> None:
        if agent.continuous:
            raise ConfigError("a perception is for numbered actions, and these are continuous")
        self.perception = perception
        self.agent = agent

    @property
    def period(self) -> int:
        return self.agent.period

    def values(self, obs: Shaped[ArrayLike, "..."]) -> Float[Array, " actions"]:
        _, features = self._first(obs)
        return self.agent.values(features)[self._learners_numbers(obs)]

    def preferences(self, obs: Shaped[ArrayLike, "..."]) -> Float[Array, " actions"]:
        _, features = self._first(obs)
        return self.agent.preferences(features)[self._learners_numbers(obs)]

    def start(self, obs: Shaped[ArrayLike, "envs ..."]) -> tuple["Perceiving", Percept]:
        percept = self._perceive_first(jnp.asarray(obs))
        agent, view = self.agent.start(percept.features)
        return replace(self, agent=agent), replace(percept, view=view)

    def act(self, view: Percept, key: PRNGKeyArray) -> Int[Array, " envs"]:
        chosen = self.agent.act(view.view, key)
        return view.actions[jnp.arange(len(chosen)), chosen]

    def learn(self, view: Percept, transition: Transition) -> tuple["Perceiving", Percept, Any]:
        percept, seen = self._perceive(view, transition)
        agent, own_view, record = self.agent.learn(view.view, seen)
        return replace(self, agent=agent), replace(percept, view=own_view), record

    def end_rollout(
        self, view: Percept, records: Any, key: PRNGKeyArray
    ) -> tuple["Perceiving", Percept, dict[str, Float[Array, ""]]]:
        agent, own_view, metrics = self.agent.end_rollout(view.view, records, key)
        return replace(self, agent=agent), replace(view, view=own_view), metrics

    def observe_first(self, obs: Shaped[ArrayLike, "envs ..."]) -> Percept:
        percept = self._perceive_first(jnp.asarray(obs))
        return replace(percept, view=self.agent.observe_first(percept.features))

    def observe(self, view: Percept, transition: Transition) -> Percept:
        percept, seen = self._perceive(view, transition)
        return replace(percept, view=self.agent.observe(view.view, seen))

    def with_exploration(self, rule: AbstractExploration) -> "Perceiving":
        return replace(self, agent=self.agent.with_exploration(rule))

    def _perceive_first(self, obs: Shaped[Array, "envs ..."]) -> Percept:
        """The first percept, still without the learner's view."""
        memory, features = jax.vmap(self._first)(obs)
        actions = jax.vmap(self.perception.actions)(obs)
        return Percept(view=None, memory=memory, features=features, actions=actions)

    def _perceive(self, percept: Percept, transition: Transition) -> tuple[Percept, Transition]:
        """The next percept, still without the learner's view, and the step as it is shown."""
        was_taken = percept.actions == transition.action[:, None]
        action = jnp.argmax(was_taken, axis=1).astype(jnp.int32)
        remember = jax.vmap(self.perception.remember)
        memory = remember(percept.memory, percept.features, action, transition.reward)
        reached = jax.vmap(self.perception)(transition.reached_obs, memory)
        going_on = memory, reached

        def restart() -> tuple[Any, Array]:
            fresh = jax.vmap(self._first)(transition.next_obs)
            return where_done(transition.done, fresh, going_on)

        # Most steps end no episode, and then the features are computed only once.
        memory, features = choose(transition.done.any(), restart, lambda: going_on)
        actions = jax.vmap(self.perception.actions)(transition.next_obs)
        seen = replace(transition, action=action, reached_obs=reached, next_obs=features)
        return Percept(view=None, memory=memory, features=features, actions=actions), seen

    def _first(self, obs: Shaped[ArrayLike, "..."]) -> tuple[Any, Float[Array, " features"]]:
        """The memory and the features, if `obs` starts an episode."""
        memory = self.perception.blank()
        return memory, self.perception(obs, memory)

    def _learners_numbers(self, obs: Shaped[ArrayLike, "..."]) -> Int[Array, " actions"]:
        """The learner's number for each of the environment's actions."""
        return jnp.argsort(self.perception.actions(obs))
