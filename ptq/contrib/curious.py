"""Exploration that tries each action in each context."""

from collections.abc import Sequence
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Int, PRNGKeyArray, Shaped

from ptq._core.checks import Size, as_size
from ptq._core.errors import ConfigError
from ptq._core.trees import replace
from ptq.agents.base import AbstractAgent
from ptq.agents.wrapper import AbstractAgentWrapper
from ptq.envs.base import Transition
from ptq.features.tokens import AbstractTokenizer
from ptq.rules.contexts import context_bins


class _View(eqx.Module):
    view: Any  # The learner's.
    rows: Int[Array, "envs tokenizers"] | None  # Of `owed`. `observe` has none.


class Curious(AbstractAgentWrapper):
    """Directed exploration: tries every action in a new context before the learner chooses.

    A rare context may answer to one action in dozens, which random actions would need hundreds of
    visits to find. This finds it in a few. It costs `tries` steps for each pair of a context and
    an action, so the contexts should be hundreds at most.

    Args:
        agent: The learner. It must be able to learn from actions that it did not choose.
        tokenizers: Each puts an observation in one context, which is the hash of its token set.
        num_actions: The environment's.
        tries: How often each action is taken in each context.
        num_bins: For each tokenizer. Contexts that share a bin share their tries.

    Example:
        ```python
        tokenizer = ptq.ChosenTokens(env.layout.size, choices=range(4))
        agent = ptq.Curious(agent, [tokenizer], env.num_actions)
        ```
    """

    has_own_view: ClassVar[bool] = True
    learns_in_evaluation: ClassVar[bool] = True
    only_explores: ClassVar[bool] = True

    agent: AbstractAgent
    tokenizers: tuple[AbstractTokenizer, ...]
    owed: Int[Array, "tokenizers*bins actions"]  # The tries that are left.

    def __init__(
        self,
        agent: AbstractAgent,
        tokenizers: Sequence[AbstractTokenizer],
        num_actions: Size,
        tries: Size = 1,
        num_bins: Size = 4096,
    ) -> None:
        if agent.continuous:
            raise ConfigError("Curious is for discrete actions, and these are continuous")
        self.agent = agent
        self.tokenizers = tuple(tokenizers)
        count = as_size("the number of tokenizers", len(self.tokenizers))
        shape = (count * as_size("num_bins", num_bins), as_size("num_actions", num_actions))
        self.owed = jnp.full(shape, as_size("tries", tries, high=2**16), jnp.int32)

    def start(self, obs: Shaped[ArrayLike, "envs ..."]) -> tuple["Curious", _View]:
        agent, view = self.agent.start(obs)
        return replace(self, agent=agent), _View(view, rows=self._rows(jnp.asarray(obs)))

    def act(self, view: _View, key: PRNGKeyArray) -> Int[Array, " envs"]:
        chosen = self.agent.act(view.view, key)
        if view.rows is None:
            return chosen
        # Parallel environments may make the same try at once, which leaves less than nothing owed.
        owed = jnp.maximum(self.owed[view.rows], 0).sum(axis=1)
        tie_breaks = jax.random.uniform(jax.random.fold_in(key, 1), owed.shape, maxval=0.5)
        most_owed = jnp.argmax(owed + tie_breaks, axis=1).astype(jnp.int32)
        return jnp.where(owed.any(axis=1), most_owed, chosen)

    def learn(self, view: _View, transition: Transition) -> tuple["Curious", _View, Any]:
        agent, own_view, record = self.agent.learn(view.view, transition)
        tried = view.rows, transition.action[:, None]
        owed = self.owed.at[tried].add(jnp.where(self.owed[tried] > 0, -1, 0))
        next_view = _View(own_view, rows=self._rows(transition.next_obs))
        return replace(self, agent=agent, owed=owed), next_view, record

    def observe_first(self, obs: Shaped[ArrayLike, "envs ..."]) -> _View:
        return _View(self.agent.observe_first(obs), rows=None)

    def observe(self, view: _View, transition: Transition) -> _View:
        return _View(self.agent.observe(view.view, transition), rows=None)

    def _rows(self, obs: Shaped[Array, "envs ..."]) -> Int[Array, "envs tokenizers"]:
        num_bins = len(self.owed) // len(self.tokenizers)
        rows = []
        for number, tokenizer in enumerate(self.tokenizers):
            tokens, mask = jax.vmap(tokenizer)(obs)
            rows.append(number * num_bins + context_bins(tokens, mask, num_bins))
        return jnp.stack(rows, axis=1)
