"""Temporally extended exploration."""

from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray, Shaped

from ptq._core.checks import Size, as_rate, as_size
from ptq._core.errors import ConfigError
from ptq._core.keys import HOLDS_KEY, KeyWords, held_like, to_key, to_words
from ptq._core.trees import replace
from ptq.agents.base import AbstractAgent
from ptq.agents.wrapper import AbstractAgentWrapper
from ptq.envs.base import Transition
from ptq.features.layout import Layout
from ptq.rules.masks import MaskAt, only_legal

_LONGEST_WAIT = 2**30
_WAIT_RATE = 0.01  # Of the running mean of the waits' logarithms, per reward.


class _View(eqx.Module):
    view: Any  # The learner's.
    waited: Int[Array, " envs"]  # Steps since the wait was last restarted.
    action: Int[Array, " envs"]  # Of the run.
    remaining: Int[Array, " envs"]  # Steps of the run.


class UsualWait(eqx.Module):
    """A multiple of the running geometric mean of the steps from one reward to the next."""

    multiple: Float[Array, ""]
    mean_log: Float[Array, ""]

    def __call__(self) -> Float[Array, ""]:
        return self.multiple * jnp.exp(self.mean_log)

    def add(self, waits: Int[Array, " envs"], ended: Bool[Array, " envs"]) -> "UsualWait":
        """The mean after those of the waits that have just ended."""
        count = ended.sum(dtype=jnp.float32)
        logs = jnp.where(ended, jnp.log(waits.astype(jnp.float32)), 0.0)
        error = logs.sum() / jnp.maximum(count, 1) - self.mean_log
        return replace(self, mean_log=self.mean_log + (1 - (1 - _WAIT_RATE) ** count) * error)


class Restless(AbstractAgentWrapper):
    """Temporally extended ε-greedy: repeats a random action after a spell without reward.

    After a change, a learner may settle for nothing: it has learned that its old place is bad, and
    still believes the same of the others. Runs of one action (Dabney et al., 2021) reach those
    places, where single random actions would not. A reward above 0 ends a run at once and restarts
    the wait. A run also ends with its episode, or when its action becomes illegal.

    A fixed patience suits only tasks whose rewards come more often than that. For any other task,
    set `relative_patience`.

    Args:
        agent: The learner. It must be able to learn from actions that it did not choose.
        num_actions: The environment's.
        patience: Steps without a reward, after which runs may start.
        chance: That one then starts, at each step.
        longest: The length of a run is uniform from 1 to this.
        key: Draws the runs.
        any_reward: A negative reward counts too, and the end of an episode restarts the wait.
        relative_patience: If given, the patience is at least this many times the usual wait for a
            reward, which is the geometric mean of about the last 100 waits.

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
    any_reward: bool = eqx.field(static=True, default=False)
    usual_wait: UsualWait | None = None
    mask_at: MaskAt = eqx.field(static=True, default=None)

    def __init__(
        self,
        agent: AbstractAgent,
        num_actions: Size,
        patience: Size = 30,
        chance: ArrayLike = 0.1,
        longest: Size = 16,
        *,
        key: PRNGKeyArray,
        any_reward: bool = False,
        relative_patience: ArrayLike | None = None,
    ) -> None:
        if agent.continuous:
            raise ConfigError("Restless is for discrete actions, and these are continuous")
        self.agent = agent
        self.patience = as_size("patience", patience, low=0, high=_LONGEST_WAIT)
        self.chance = as_rate("chance", chance, high=1)
        self.key = to_words(key)
        self.num_actions = as_size("num_actions", num_actions)
        self.longest = as_size("longest", longest, high=2**20)
        self.any_reward = any_reward
        self.mask_at = None
        self.usual_wait = None
        if relative_patience is not None:
            multiple = as_rate("relative_patience", relative_patience)
            self.usual_wait = UsualWait(multiple, mean_log=jnp.zeros((), jnp.float32))

    def start(self, obs: Shaped[ArrayLike, "envs ..."]) -> tuple["Restless", _View]:
        agent, view = self.agent.start(obs)
        return replace(self, agent=agent), _first_view(view, num_envs=jnp.shape(obs)[0])

    def act(self, view: _View, key: PRNGKeyArray) -> Int[Array, " envs"]:
        return jnp.where(view.remaining > 0, view.action, self.agent.act(view.view, key))

    def learn(self, view: _View, transition: Transition) -> tuple["Restless", _View, Any]:
        agent, own_view, record = self.agent.learn(view.view, transition)
        rewarded = transition.reward != 0 if self.any_reward else transition.reward > 0
        restarts = rewarded | transition.done if self.any_reward else rewarded
        waited = jnp.where(restarts, 0, jnp.minimum(view.waited + 1, _LONGEST_WAIT))
        is_due = waited >= self.patience
        usual_wait = self.usual_wait
        if usual_wait is not None:
            usual_wait = usual_wait.add(view.waited + 1, rewarded)
            is_due &= waited >= usual_wait()

        key, draw_key = jax.random.split(to_key(self.key))
        start_draws, action_draws, length_draws = jax.random.uniform(draw_key, (3, len(waited)))
        actions, can_go_on = self._legal_runs(view.action, action_draws, transition.next_obs)
        goes_on = can_go_on & ~rewarded & ~transition.done
        remaining = jnp.where(goes_on, jnp.maximum(view.remaining - 1, 0), 0)
        starts = is_due & (remaining == 0) & (start_draws < self.chance)
        lengths = 1 + (length_draws * self.longest).astype(jnp.int32)
        next_view = _View(
            view=own_view,
            waited=waited,
            action=jnp.where(starts, actions, view.action),
            remaining=jnp.where(starts, lengths, remaining),
        )
        restless = replace(self, agent=agent, usual_wait=usual_wait, key=held_like(key, self.key))
        return restless, next_view, record

    def observe(self, view: _View, transition: Transition) -> _View:
        return replace(view, view=self.agent.observe(view.view, transition))

    def with_action_mask(self, layout: Layout) -> "Restless":
        return replace(self, agent=self.agent.with_action_mask(layout), mask_at=layout.action_mask)

    def _legal_runs(
        self,
        running: Int[Array, " envs"],
        draws: Float[Array, " envs"],
        obs: Shaped[Array, "envs ..."],
    ) -> tuple[Int[Array, " envs"], Bool[Array, " envs"]]:
        """A uniform choice of a legal action, and whether the running action is still legal."""
        if self.mask_at is None:
            return (draws * self.num_actions).astype(jnp.int32), jnp.ones(len(draws), bool)
        ones = jnp.ones((len(draws), self.num_actions), jnp.float32)
        legal = only_legal(ones, obs, self.mask_at, fill=0.0)
        counts = legal.cumsum(axis=1)
        chosen = jnp.argmax(counts > draws[:, None] * counts[:, -1:], axis=1)
        return chosen.astype(jnp.int32), legal[jnp.arange(len(running)), running] > 0


def _first_view(view: Any, num_envs: int) -> _View:
    return _View(
        view=view,
        waited=jnp.zeros(num_envs, jnp.int32),
        action=jnp.zeros(num_envs, jnp.int32),
        remaining=jnp.zeros(num_envs, jnp.int32),
    )
