"""The base class of agents that wrap another agent."""

from typing import Any, ClassVar, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray, Shaped

from ptq._core.trees import replace
from ptq.agents.base import AbstractAgent, refuse_mask
from ptq.agents.frozen import Frozen
from ptq.envs.base import Transition
from ptq.features.layout import Layout
from ptq.permanent.base import AbstractPermanent
from ptq.rules.exploration import AbstractExploration

W = TypeVar("W", bound="AbstractAgentWrapper")


class AbstractAgentWrapper(AbstractAgent):
    """An agent around another, which it keeps in the field `agent`. It suits both kinds of action.

    Every method forwards to the inner agent, so a subclass overrides only what it changes.
    Evaluation, export, probes and `init_from` reach the learner inside any such wrapper.

    Attributes:
        agent: The inner agent.
        has_own_view: Its view is a module whose field `view` holds the inner agent's view. It must
            then override `start` and `learn`, which make the view.
        learns_in_evaluation: Updates to its own fields are part of the policy, and so continue
            during evaluation. By default they are discarded.
        is_transient: Its own fields are transient state, as an adapter's are. The evaluation of
            the permanent part alone resets them.
        only_explores: It does nothing but explore, so an evaluation with `epsilon` leaves it out.

    Example:
        ```python
        class Squashed(ptq.AbstractAgentWrapper):
            agent: ptq.AbstractAgent

            def inner_obs(self, obs):
                return jnp.tanh(obs)


        agent = Squashed(agent)
        ```
    """

    agent: eqx.AbstractVar[AbstractAgent]
    has_own_view: ClassVar[bool] = False
    learns_in_evaluation: ClassVar[bool] = False
    is_transient: ClassVar[bool] = False
    only_explores: ClassVar[bool] = False

    def inner_obs(self, obs: Shaped[ArrayLike, "..."]) -> Shaped[Array, "..."]:
        """One observation as the inner agent receives it, at the start of an episode."""
        return jnp.asarray(obs)

    def inner_transition(self, transition: Transition) -> Transition:
        """A step as the inner agent receives it. By default `inner_obs` maps its observations."""
        inner_obs = jax.vmap(self.inner_obs)
        return replace(
            transition,
            reached_obs=inner_obs(transition.reached_obs),
            next_obs=inner_obs(transition.next_obs),
        )

    def outer_values(
        self, obs: Shaped[ArrayLike, "..."], values: Float[Array, " actions"]
    ) -> Float[Array, " actions"]:
        """The inner agent's values or preferences, in the order of the outer actions."""
        return values

    def inner_view(self, view: Any) -> Any:
        """The inner agent's part of a view."""
        return view.view if self.has_own_view and view is not None else view

    @property
    def period(self) -> int:
        return self.agent.period

    @property
    def continuous(self) -> bool:
        return self.agent.continuous

    def values(self, obs: Shaped[ArrayLike, "..."]) -> Float[Array, " actions"]:
        return self.outer_values(obs, self.agent.values(self.inner_obs(obs)))

    def preferences(self, obs: Shaped[ArrayLike, "..."]) -> Float[Array, " actions"]:
        return self.outer_values(obs, self.agent.preferences(self.inner_obs(obs)))

    def start(self: W, obs: Shaped[ArrayLike, "envs ..."]) -> tuple[W, Any]:
        agent, view = self.agent.start(jax.vmap(self.inner_obs)(obs))
        return replace(self, agent=agent), view

    def act(self, view: Any, key: PRNGKeyArray) -> Shaped[Array, "envs ..."]:
        return self.agent.act(self.inner_view(view), key)

    def learn(self: W, view: Any, transition: Transition) -> tuple[W, Any, Any]:
        agent, view, record = self.agent.learn(view, self.inner_transition(transition))
        return replace(self, agent=agent), view, record

    def end_rollout(
        self: W, view: Any, records: Any, key: PRNGKeyArray
    ) -> tuple[W, Any, dict[str, Float[Array, ""]]]:
        agent, inner_view, metrics = self.agent.end_rollout(self.inner_view(view), records, key)
        view = replace(view, view=inner_view) if self.has_own_view else inner_view
        return replace(self, agent=agent), view, metrics

    # These two go through the subclass's `start` and `learn`, so they always agree with training.
    def observe_first(self, obs: Shaped[ArrayLike, "envs ..."]) -> Any:
        _, view = replace(self, agent=Frozen(self.agent, None)).start(obs)
        return view

    def observe(self, view: Any, transition: Transition) -> Any:
        _, view, _ = replace(self, agent=Frozen(self.agent, None)).learn(view, transition)
        return view

    def with_exploration(self: W, rule: AbstractExploration) -> W:
        return replace(self, agent=self.agent.with_exploration(rule))

    def with_action_mask(self: W, layout: Layout) -> W:
        """A wrapper that changes observations or actions must override this, to say how."""
        for method in ("inner_obs", "inner_transition", "act"):
            if getattr(type(self), method) is not getattr(AbstractAgentWrapper, method):
                refuse_mask(f"{type(self).__name__} has no `with_action_mask` for its `{method}`")
        return replace(self, agent=self.agent.with_action_mask(layout))

    def with_permanent(self: W, permanent: AbstractPermanent) -> W:
        return replace(self, agent=self.agent.with_permanent(permanent))
