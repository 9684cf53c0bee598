"""Temporally extended exploration."""

from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray, Shaped

from ptq._core.checks import Size, as_rate, as_size
from ptq._core.errors import ConfigError
from ptq._core.keys import HOLDS_KEY, KeyWords, held_like, to_key, to_words
from ptq._core.trees import replace
from ptq.agents.base import AbstractAgent
from ptq.agents.wrapper import AbstractAgentWrapper
from ptq.envs.base import Transition


class _View(eqx.Module):
    view: Any  # The learner's.
    waited: Int[Array, " envs"]  # Steps since the last gain, up to the patience.
    action: Int[Array, " envs"]  # Of the run.
    remaining: Int[Array, " envs"]  # Steps of the run.


class Restless(AbstractAgentWrapper):
    """Temporally extended ε-greedy: repeats a random action after a spell without reward.

    After a change, a learner may settle for nothing: it has learned that its old place is bad, and
    still believes the same of the others. Runs of one action (Dabney et al., 2021) reach those
    places, where single random actions would not. A reward above 0 ends a run at once, and leaves
    the learner in charge, so this suits tasks with frequent rewards.

    Args:
        agent: The learner. It must be able to learn from actions that it did not choose.
        num_actions: The environment's.
        patience: Steps without a gain, after which runs may start.
        chance: That one then starts, at each step.
        longest: The length of a run is uniform from 1 to this.
        key: Draws the runs.

    Example:
        ```python
        agent = ptq.Restless(agent, env.num_actions, key=jax.random.key(0))
        ```
    """

    has_own_view: ClassVar[bool] = True
    learns_in_evaluation: ClassVar[bool] = True
    only_explores: ClassVar[bool] = True

    agent: AbstractAgent
    chance: Float[Array, ""]
    key: KeyWords = eqx.field(metadata=HOLDS_KEY)
    num_actions: int = eqx.field(static=True)
    patience: int = eqx.field(static=True)
    longest: int = eqx.field(static=True)

    def __init__(
        self,
        agent: AbstractAgent,
        num_actions: Size,
        patience: Size = 30,
        chance: ArrayLike = 0.1,
        longest: Size = 16,
        *,
        key: PRNGKeyArray,
    ) -> None:
        if agent.continuous:
            raise ConfigError("Restless is for discrete actions, and these are continuous")
        self.agent = agent
        self.patience = as_size("patience", patience, low=0, high=2**30)
        self.chance = as_rate("chance", chance, high=1)
        self.key = to_words(key)
        self.num_actions = as_size("num_actions", num_actions)
        self.longest = as_size("longest", longest, high=2**20)

    def start(self, obs: Shaped[ArrayLike, "envs ..."]) -> tuple["Restless", _View]:
        agent, view = self.agent.start(obs)
        return replace(self, agent=agent), _first_view(view, num_envs=jnp.shape(obs)[0])

    def act(self, view: _View, key: PRNGKeyArray) -> Int[Array, " envs"]:
        return jnp.where(view.remaining > 0, view.action, self.agent.act(view.view, key))

    def learn(self, view: _View, transition: Transition) -> tuple["Restless", _View, Any]:
        agent, own_view, record = self.agent.learn(view.view, transition)
        gained = transition.reward > 0
        waited = jnp.where(gained, 0, jnp.minimum(view.waited + 1, self.patience))

        key, draw_key = jax.random.split(to_key(self.key))
        start_draws, action_draws, length_draws = jax.random.uniform(draw_key, (3, len(waited)))
        remaining = jnp.where(gained | transition.done, 0, jnp.maximum(view.remaining - 1, 0))
        starts = (waited == self.patience) & (remaining == 0) & (start_draws < self.chance)
        actions = (action_draws * self.num_actions).astype(jnp.int32)
        lengths = 1 + (length_draws * self.longest).astype(jnp.int32)
        next_view = _View(
            view=own_view,
            waited=waited,
            action=jnp.where(starts, actions, view.action),
            remaining=jnp.where(starts, lengths, remaining),
        )
        restless = replace(self, agent=agent, key=held_like(key, self.key))
        return restless, next_view, record

    def observe(self, view: _View, transition: Transition) -> _View:
        return replace(view, view=self.agent.observe(view.view, transition))


def _first_view(view: Any, num_envs: int) -> _View:
    return _View(
        view=view,
        waited=jnp.zeros(num_envs, jnp.int32),
        action=jnp.zeros(num_envs, jnp.int32),
        remaining=jnp.zeros(num_envs, jnp.int32),
    )
