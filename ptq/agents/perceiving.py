"""An agent that learns from features of its observations."""

from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray, Shaped

from ptq._core.branches import choose
from ptq._core.errors import ConfigError
from ptq._core.trees import replace
from ptq.agents.base import AbstractAgent, refuse_mask
from ptq.agents.wrapper import AbstractAgentWrapper
from ptq.envs.base import Transition, where_done
from ptq.features.layout import Layout
from ptq.features.perception import AbstractPerception, AbstractSameActions


class Percept(eqx.Module):
    """The learner's view, and what it was made from."""

    view: Any
    memory: Any
    features: Float[Array, "envs features"]
    actions: Int[Array, "envs actions"]  # The environment's number for each of the learner's.


class Perceiving(AbstractAgentWrapper):
    """The agent wrapper that applies an observation preprocessor in front of a learner.

    `values` and `preferences` have one observation to go by, and so take the memory as blank.

    Args:
        perception: The preprocessor, such as `EgocentricView` or `History`.
        agent: The learner, built for `perception.layout`.
    """

    has_own_view: ClassVar[bool] = True
    learns_in_evaluation: ClassVar[bool] = True

    perception: AbstractPerception
    agent: AbstractAgent

    def __init__(self, perception: AbstractPerception, agent: AbstractAgent) -> None:
        if agent.continuous:
            raise ConfigError("a perception is for discrete actions, and these are continuous")
        self.perception = perception
        self.agent = agent

    def inner_obs(self, obs: Shaped[ArrayLike, "..."]) -> Float[Array, " features"]:
        _, features = self._first(obs)
        return features

    def outer_values(
        self, obs: Shaped[ArrayLike, "..."], values: Float[Array, " actions"]
    ) -> Float[Array, " actions"]:
        return values[jnp.argsort(self.perception.actions(obs))]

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

    def with_action_mask(self, layout: Layout) -> "Perceiving":
        inner_layout = self.perception.layout
        if not (isinstance(self.perception, AbstractSameActions) and inner_layout.action_mask):
            refuse_mask(f"{type(self.perception).__name__} does not pass it on")
        return replace(self, agent=self.agent.with_action_mask(inner_layout))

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
