"""An agent with an adapter between it and a changing world."""

from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray, Shaped

from ptq._core.branches import choose
from ptq._core.errors import ConfigError
from ptq._core.mesh import replicated
from ptq._core.trees import replace, scan
from ptq.adapters.base import AbstractAdapter, Experience
from ptq.agents.base import AbstractAgent
from ptq.agents.wrapper import AbstractAgentWrapper
from ptq.envs.base import Transition


class _View(eqx.Module):
    view: Any  # The learner's.
    obs: Float[Array, "envs obs"]


class Adapting(AbstractAgentWrapper):
    """The agent wrapper that puts an adapter in front of a learner. Nest it for several.

    The adapter learns from each step first, and the learner is then given the step as the adapter
    now understands it. Parallel environments share the adapter, so they must be in one regime.
    `ptq.evaluate` and an exported policy let the adapter go on inferring the regime.

    Args:
        adapter: Such as `ActionRoles`, `ChannelRoles` or `RewardRegimes`.
        agent: The learner, built for what the adapter shows.

    Example:
        ```python
        adapter = ptq.ActionRoles(ptq.Effects(env.layout), env.num_actions)
        agent = ptq.Adapting(adapter, agent)
        ```
    """

    has_own_view: ClassVar[bool] = True
    learns_in_evaluation: ClassVar[bool] = True
    is_transient: ClassVar[bool] = True

    adapter: AbstractAdapter
    agent: AbstractAgent

    def __init__(self, adapter: AbstractAdapter, agent: AbstractAgent) -> None:
        if agent.continuous:
            raise ConfigError("an adapter is for discrete actions, and these are continuous")
        self.adapter = adapter
        self.agent = agent

    def inner_obs(self, obs: Shaped[ArrayLike, "..."]) -> Float[Array, " inner"]:
        return self.adapter.show(jnp.asarray(obs, jnp.float32))

    def outer_values(
        self, obs: Shaped[ArrayLike, "..."], values: Float[Array, " actions"]
    ) -> Float[Array, " actions"]:
        actions = self.adapter.actions
        return values if actions is None else values[jnp.argsort(actions)]

    def start(self, obs: Shaped[ArrayLike, "envs ..."]) -> tuple["Adapting", _View]:
        obs = jnp.asarray(obs, jnp.float32)
        agent, view = self.agent.start(jax.vmap(self.adapter.show)(obs))
        return replace(self, agent=agent), _View(view=view, obs=obs)

    def act(self, view: _View, key: PRNGKeyArray) -> Int[Array, " envs"]:
        chosen = self.agent.act(view.view, key)
        actions = self.adapter.actions
        return chosen if actions is None else actions[chosen]

    def learn(self, view: _View, transition: Transition) -> tuple["Adapting", _View, Any]:
        steps = Experience(
            obs=view.obs,
            action=transition.action,
            reward=transition.reward,
            done=transition.done,
            reached_obs=transition.reached_obs.astype(jnp.float32),
            next_obs=transition.next_obs.astype(jnp.float32),
        )

        def learn(adapter: AbstractAdapter, step: Experience) -> tuple[AbstractAdapter, None]:
            return adapter.learn(step), None

        # Each device holds the whole adapter, and so must give it every environment's step.
        adapter, _ = scan(learn, self.adapter, replicated(steps))
        adapted = replace(self, adapter=adapter)
        agent, own_view, record = self.agent.learn(view.view, adapted.inner_transition(transition))
        return replace(adapted, agent=agent), _View(view=own_view, obs=steps.next_obs), record

    def end_rollout(
        self, view: _View, records: Any, key: PRNGKeyArray
    ) -> tuple["Adapting", _View, dict[str, Float[Array, ""]]]:
        adapter, adapter_metrics = self.adapter.consolidate()
        agent, own_view, metrics = self.agent.end_rollout(view.view, records, key)
        adapted = replace(self, adapter=adapter, agent=agent)
        return adapted, replace(view, view=own_view), metrics | adapter_metrics

    def observe(self, view: _View, transition: Transition) -> _View:
        own_view = self.agent.observe(view.view, self.inner_transition(transition))
        return _View(view=own_view, obs=transition.next_obs.astype(jnp.float32))

    def inner_transition(self, transition: Transition) -> Transition:
        action = transition.action
        actions = self.adapter.actions
        if actions is not None:
            action = jnp.argmax(actions == action[:, None], axis=1).astype(jnp.int32)
        show = jax.vmap(self.adapter.show)
        reached_obs = show(transition.reached_obs.astype(jnp.float32))
        # Most steps end no episode, and then the two observations are one.
        next_obs = choose(
            transition.done.any(),
            lambda: show(transition.next_obs.astype(jnp.float32)),
            lambda: reached_obs,
        )
        return replace(transition, action=action, reached_obs=reached_obs, next_obs=next_obs)
