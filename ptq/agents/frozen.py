"""An agent that acts and does not learn."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray, Shaped

from ptq._core.counter import Counter
from ptq.agents.base import AbstractAgent
from ptq.envs.base import Transition
from ptq.features.layout import Layout
from ptq.rules.exploration import AbstractExploration


class Frozen(AbstractAgent):
    """Plays another agent and changes nothing, not even what a memory holds.

    With an `exploration`, it draws each action from the agent's `preferences` for the current
    observation. Without one, the agent acts for itself.
    """

    # Nothing happens at the end of a rollout, but its length decides the keys of the steps.
    period: ClassVar[int] = 32
    agent: AbstractAgent
    exploration: AbstractExploration | None

    def __init__(self, agent: AbstractAgent, exploration: AbstractExploration | None) -> None:
        self.agent = agent
        self.exploration = exploration

    @property
    def continuous(self) -> bool:
        return self.agent.continuous

    def values(self, obs: Shaped[ArrayLike, "..."]) -> Float[Array, " actions"]:
        return self.agent.values(obs)

    def with_action_mask(self, layout: Layout) -> "Frozen":
        return Frozen(self.agent.with_action_mask(layout), self.exploration)

    def start(self, obs: Shaped[ArrayLike, "envs ..."]) -> tuple["Frozen", Any]:
        if self.exploration is None:
            return self, self.agent.observe_first(obs)
        return self, jnp.asarray(obs)

    def act(self, view: Any, key: PRNGKeyArray) -> Shaped[Array, "envs ..."]:
        if self.exploration is None:
            return self.agent.act(view, key)
        steps = getattr(self.agent, "steps", None)
        if not isinstance(steps, Counter):
            steps = Counter()
        preferences = jax.vmap(self.agent.preferences)(view)
        return self.exploration.each(preferences, steps.to_float(), key)

    def learn(self, view: Any, transition: Transition) -> tuple["Frozen", Any, None]:
        if self.exploration is None:
            return self, self.agent.observe(view, transition), None
        return self, transition.next_obs, None

    def end_rollout(
        self, view: Any, records: None, key: PRNGKeyArray
    ) -> tuple["Frozen", Any, dict[str, Any]]:
        return self, view, {}
