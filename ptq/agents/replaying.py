"""What the agents that learn from a `Replay` share."""

from typing import TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, PRNGKeyArray, Shaped

from ptq._core.counter import Counter
from ptq._core.trees import replace
from ptq.agents.base import AbstractAgent
from ptq.envs.base import Transition
from ptq.rules.exploration import AbstractExploration
from ptq.rules.replay import Replay, ReplayBatch

A = TypeVar("A", bound="AbstractReplayAgent")


class AbstractReplayAgent(AbstractAgent):
    """Stores each step, and learns at the end of a rollout. Its view is the observations.

    A step's record says whether a task announced its end, which regularisers are told.
    """

    replay: eqx.AbstractVar[Replay]
    exploration: eqx.AbstractVar[AbstractExploration]
    steps: eqx.AbstractVar[Counter]

    def observe_first(self, obs: Shaped[ArrayLike, "envs obs"]) -> Shaped[Array, "envs obs"]:
        return jnp.asarray(obs)

    def observe(
        self, view: Shaped[Array, "envs obs"], transition: Transition
    ) -> Shaped[Array, "envs obs"]:
        return transition.next_obs

    def start(self: A, obs: Shaped[ArrayLike, "envs obs"]) -> tuple[A, Array]:
        # The agent may have played before, and these observations do not follow on from those.
        agent = replace(self, replay=self.replay.interrupt())
        return agent, self.observe_first(obs)

    def act(self, view: Shaped[Array, "envs obs"], key: PRNGKeyArray) -> Shaped[Array, "envs ..."]:
        preferences = jax.vmap(self.preferences)(view)
        return self.exploration.each(preferences, self.steps.to_float(), key)

    def learn(
        self: A, view: Shaped[Array, "envs obs"], transition: Transition
    ) -> tuple[A, Array, Bool[Array, " envs"]]:
        batch = ReplayBatch(
            obs=view,
            action=transition.action,
            reward=transition.reward,
            terminated=transition.terminated,
            reached_obs=transition.reached_obs,
        )
        replay = self.replay.add(batch, transition.truncated)
        agent = replace(self, replay=replay, steps=self.steps.add(len(view)))
        return agent, transition.next_obs, transition.boundary
