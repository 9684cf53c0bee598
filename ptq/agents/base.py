"""What every agent offers."""

import abc
import dataclasses
from typing import Any, NoReturn, TypeVar

import equinox as eqx
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray, Shaped

from ptq._core.errors import ConfigError
from ptq._core.trees import replace
from ptq.envs.base import Transition
from ptq.features.layout import Layout
from ptq.optim.optimizer import Optimizer
from ptq.permanent.base import AbstractPermanent
from ptq.rules.exploration import AbstractExploration
from ptq.rules.masks import only_legal

A = TypeVar("A", bound="AbstractAgent")


class AbstractAgent(eqx.Module):
    """A learner for one or more parallel environments.

    A *view* is the actor's state: what the agent has worked out about the current observations, and
    what it remembers of the episodes. The loop carries it from call to call, so that nothing is
    computed twice:

        agent, view = agent.start(obs)
        for each rollout:
            for each of agent.period steps:
                states, transition, _ = env.step_batch(states, agent.act(view, key), key)
                agent, view, record = agent.learn(view, transition)
            agent, view, metrics = agent.end_rollout(view, stacked_records, key)

    Evaluation runs this loop with `observe_first` and `observe` in place of `start` and `learn`.
    """

    period: eqx.AbstractVar[int]

    @property
    def continuous(self) -> bool:
        """Its actions are vectors in [−1, 1], and not numbers."""
        return False

    @abc.abstractmethod
    def values(self, obs: Shaped[ArrayLike, "..."]) -> Float[Array, " actions"]:
        """Q(obs, ·) for one observation. Nothing is learned."""

    def preferences(self, obs: Shaped[ArrayLike, "..."]) -> Float[Array, " actions"]:
        """The input of exploration: the values, with −∞ for illegal actions, or the best action."""
        return only_legal(self.values(obs), obs, getattr(self, "mask_at", None))

    @abc.abstractmethod
    def start(self: A, obs: Shaped[ArrayLike, "envs ..."]) -> tuple[A, Any]:
        """Meet the first observations. Returns the agent and its view."""

    @abc.abstractmethod
    def act(self, view: Any, key: PRNGKeyArray) -> Shaped[Array, "envs ..."]:
        """An action for each environment."""

    @abc.abstractmethod
    def learn(self: A, view: Any, transition: Transition) -> tuple[A, Any, Any]:
        """Learn from one step. Returns the agent, its next view and a record for `end_rollout`."""

    @abc.abstractmethod
    def end_rollout(
        self: A, view: Any, records: Any, key: PRNGKeyArray
    ) -> tuple[A, Any, dict[str, Float[Array, ""]]]:
        """Learn from `period` stacked records. Returns the agent, its view and named metrics."""

    def observe_first(self, obs: Shaped[ArrayLike, "envs ..."]) -> Any:
        """The view of the first observations, with nothing learned.

        By default it is that of `start`. Override this and `observe` if `start` or `learn` takes
        only the number of environments that the agent was built for.
        """
        _, view = self.start(obs)
        return view

    def observe(self, view: Any, transition: Transition) -> Any:
        """The next view, with nothing learned. By default it is that of `learn`."""
        _, view, _ = self.learn(view, transition)
        return view

    def with_exploration(self: A, rule: AbstractExploration) -> A:
        """The agent, acting by another rule. By default it replaces the field `exploration`."""
        if not any(field.name == "exploration" for field in dataclasses.fields(self)):
            raise ConfigError(
                f"{type(self).__name__} has no field `exploration`, and no `with_exploration` of "
                "its own"
            )
        return replace(self, exploration=rule)

    def with_action_mask(self: A, layout: Layout) -> A:
        """The agent that respects the action mask in observations of this layout.

        `train`, `evaluate` and `export_policy` call it if the environment has a mask. By default it
        sets the static field `mask_at` to `layout.action_mask`.
        """
        name = type(self).__name__
        if not any(field.name == "mask_at" for field in dataclasses.fields(self)):
            refuse_mask(f"{name} has no field `mask_at`, and no `with_action_mask` of its own")
        rule = getattr(self, "exploration", None)
        if isinstance(rule, AbstractExploration) and not rule.respects_masks:
            refuse_mask(f"{type(rule).__name__} does not set `respects_masks`")
        return replace(self, mask_at=layout.action_mask)

    def with_permanent(self: A, permanent: AbstractPermanent) -> A:
        """The agent as if it had been built with this permanent. `init_from` calls it.

        By default it replaces the field `permanent`, and starts the field `optimizer` afresh, since
        a regulariser's state may hold the old weights.
        """
        agent = replace(self, permanent=permanent)
        optimizer = getattr(self, "optimizer", None)
        if isinstance(optimizer, Optimizer):
            return replace(agent, optimizer=optimizer.init(permanent))
        return agent


def respecting_mask(agent: A, layout: Layout) -> A:
    """The agent for an environment of this layout, which may have an action mask."""
    return agent.with_action_mask(layout) if layout.action_mask else agent


def refuse_mask(cause: str) -> NoReturn:
    raise ConfigError(
        f"the environment has an action mask, and {cause}: choose another agent, or switch the "
        "mask off with --no-action-mask or action_mask=False"
    )
