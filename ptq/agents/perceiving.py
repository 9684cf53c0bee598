"""An agent that learns from features of its observations."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray, Shaped

from ptq._core.errors import ConfigError
from ptq._core.trees import replace
from ptq.agents.base import AbstractAgent
from ptq.envs.base import Transition
from ptq.features.perception import AbstractPerception


class Percept(eqx.Module):
    """The learner's view, and what it was made from."""

    view: Any
    memory: Any
    features: Float[Array, "envs features"]
    actions: Int[Array, "envs actions"]


class Perceiving(AbstractAgent):
    """Puts a perception between the environment and a learner, which sees only the features.

    `values` and `preferences` have one observation to go by, and so take the memory as blank.

    Args:
        perception: Such as `EgocentricView` or `History`.
        agent: The learner, built for `perception.layout`.
    """

    perception: AbstractPerception
    agent: AbstractAgent

    def __init__(self, perception: AbstractPerception, agent: AbstractAgent) -> None:
        if agent.continuous:
            raise ConfigError("a perception is for numbered actions, and these are continuous")
        self.perception, self.agent = perception, agent

    @property
    def period(self) -> int:
        return self.agent.period

    def values(self, obs: Shaped[ArrayLike, "..."]) -> Float[Array, " actions"]:
        features = self.perception(obs, self.perception.blank())
        return self.agent.values(features)[jnp.argsort(self.perception.actions(obs))]

    def preferences(self, obs: Shaped[ArrayLike, "..."]) -> Float[Array, " actions"]:
        features = self.perception(obs, self.perception.blank())
        return self.agent.preferences(features)[jnp.argsort(self.perception.actions(obs))]

    def start(self, obs: Shaped[ArrayLike, "envs ..."]) -> tuple["Perceiving", Percept]:
        memory, features = jax.vmap(self._first)(obs := jnp.asarray(obs))
        agent, view = self.agent.start(features)
        actions = jax.vmap(self.perception.actions)(obs)
        return replace(self, agent=agent), Percept(view, memory, features, actions)

    def act(self, view: Percept, key: PRNGKeyArray) -> Int[Array, " envs"]:
        return view.actions[jnp.arange(len(view.actions)), self.agent.act(view.view, key)]

    def learn(self, view: Percept, transition: Transition) -> tuple["Perceiving", Percept, Any]:
        t = transition
        action = jnp.argmax(view.actions == t.action[:, None], axis=1).astype(jnp.int32)
        memory = jax.vmap(self.perception.remember)(view.memory, view.features, action, t.reward)
        reached = jax.vmap(self.perception)(t.reached_obs, memory)

        def restart() -> tuple[Any, Array]:
            first = jax.vmap(self._first)(t.next_obs)
            return jax.tree.map(lambda *x: jax.vmap(jnp.where)(t.done, *x), first, going_on)

        going_on = memory, reached
        memory, features = jax.lax.cond(t.done.any(), restart, lambda: going_on)
        seen = replace(t, action=action, reached_obs=reached, next_obs=features)
        agent, ahead, record = self.agent.learn(view.view, seen)
        actions = jax.vmap(self.perception.actions)(t.next_obs)
        return replace(self, agent=agent), Percept(ahead, memory, features, actions), record

    def end_rollout(
        self, view: Percept, records: Any, key: PRNGKeyArray
    ) -> tuple["Perceiving", Percept, dict[str, Float[Array, ""]]]:
        agent, own, metrics = self.agent.end_rollout(view.view, records, key)
        return replace(self, agent=agent), replace(view, view=own), metrics

    def _first(self, obs: Shaped[Array, "..."]) -> tuple[Any, Float[Array, " features"]]:
        return (blank := self.perception.blank()), self.perception(obs, blank)
