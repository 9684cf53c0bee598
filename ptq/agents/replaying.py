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
    """Stores each step, and learns at the end of a rollout. Its view is the observations."""

    replay: eqx.AbstractVar[Replay]
    exploration: eqx.AbstractVar[AbstractExploration]
    steps: eqx.AbstractVar[Counter]

    def start(self: A, obs: Shaped[ArrayLike, "envs obs"]) -> tuple[A, Array]:
        return replace(self, replay=self.replay.interrupt()), jnp.asarray(obs)

    def act(self, view: Shaped[Array, "envs obs"], key: PRNGKeyArray) -> Shaped[Array, "envs ..."]:
        return self.exploration.each(jax.vmap(self.preferences)(view), self.steps.to_float(), key)

    def learn(
        self: A, view: Shaped[Array, "envs obs"], transition: Transition
    ) -> tuple[A, Array, Bool[Array, " envs"]]:
        t = transition
        steps = ReplayBatch(view, t.action, t.reward, t.terminated, t.reached_obs)
        replay = self.replay.add(steps, t.truncated)
        return replace(self, replay=replay, steps=self.steps.add(len(view))), t.next_obs, t.boundary
