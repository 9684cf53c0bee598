"""Permanent-transient Q-learning: Algorithm 6 of the paper."""

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray, Shaped

from ptq._core.branches import choose, on_cpu
from ptq._core.checks import as_rate, check_shape
from ptq._core.counter import Counter
from ptq._core.mesh import per_device
from ptq._core.trees import redo_rows, replace
from ptq.agents.base import AbstractAgent
from ptq.consolidation.base import AbstractConsolidation, RolloutOutcome, Visits
from ptq.envs.base import Transition
from ptq.optim.schedule import AbstractSchedule
from ptq.permanent.base import AbstractPermanent, AbstractRecurrentPermanent, repeated, restarted
from ptq.rules.exploration import AbstractExploration, paper_exploration
from ptq.rules.masks import MaskAt, only_legal
from ptq.rules.targets import Backup, q_learning_targets, taken
from ptq.transient.base import AbstractTransient
from ptq.transient.online import AbstractOnlineTransient, TDStep

_FEW = 16  # Up to this many environments, it is cheapest for a CPU to redo them all.


class _View(eqx.Module):
    """The current observations, and what both parts make of them.

    The carries are `None` for parts without state. The permanent's is kept from before the
    observation as well as after it, because a consolidation has the observation valued again.
    """

    obs: Shaped[Array, "envs ..."]
    address: Any
    permanent_values: Float[Array, "envs actions"]
    carry: Any
    next_carry: Any
    transient_carry: Any


class _Record(NamedTuple):
    visits: Visits
    errors: Float[Array, "*batch"]


class PTQ(AbstractAgent):
    """Permanent-transient Q-learning (Anand and Precup, 2026): Q = Q_P + Q_T.

    After each step the transient learns from δ = r + γ · max Q(s′, ·) − Q(s, a). After each rollout
    the consolidation rule moves what it has learned into the permanent.

    Parallel environments all put s′, then all read δ, then all update. The first observations of
    new episodes are put last. Each observation is addressed once and meets the network once.
    With one action, Q is a state value and this is PT-TD prediction.

    Args:
        permanent: The slow learner. It may be recurrent.
        transient: The fast learner.
        consolidation: The rule that joins them. Its period is the length of a rollout.
        transient_lr: α, a number or a schedule. The transient moves by α·δ.
        gamma: The discount.
        exploration: By default the paper's: ε from 0.1 to 0.005 over 100M steps.
        gap: For advantage learning, from 0 to below 1. Every target is lowered by
            gap · (max Q(s, ·) − Q(s, a)), which widens the lead of the best action.

    Example:
        ```python
        features = ptq.ColumnFeatures(range(4))
        agent = ptq.PTQ(
            permanent=ptq.LinearPermanent(features, num_actions=2),
            transient=ptq.LinearTransient(features, num_actions=2),
            consolidation=ptq.Consolidation(optax.sgd(0.01)),
            transient_lr=0.1,
        )
        ```
    """

    permanent: AbstractPermanent
    transient: AbstractTransient
    consolidation: AbstractConsolidation
    exploration: AbstractExploration
    transient_lr: Float[Array, ""] | AbstractSchedule
    gamma: Float[Array, ""]
    gap: Float[Array, ""] | None
    steps: Counter
    mask_at: MaskAt = eqx.field(static=True, default=None)

    def __init__(
        self,
        permanent: AbstractPermanent,
        transient: AbstractTransient,
        consolidation: AbstractConsolidation,
        transient_lr: ArrayLike | AbstractSchedule,
        *,
        gamma: ArrayLike = 0.99,
        exploration: AbstractExploration | None = None,
        gap: ArrayLike | None = None,
    ) -> None:
        self.permanent = permanent
        self.transient = transient
        self.consolidation = consolidation.init(permanent, transient)
        self.exploration = paper_exploration() if exploration is None else exploration
        if not isinstance(transient_lr, AbstractSchedule):
            transient_lr = as_rate("transient_lr", transient_lr)
        self.transient_lr = transient_lr
        self.gamma = as_rate("gamma", gamma, high=1)
        self.gap = None if gap is None else as_rate("gap", gap, high=0.999)
        self.steps = Counter()

    @property
    def period(self) -> int:
        return self.consolidation.period

    def values(self, obs: Shaped[ArrayLike, "..."]) -> Float[Array, " actions"]:
        """Q_P(obs, ·) + Q_T(obs, ·), for one observation."""
        return self._add_transient(self.permanent.values(obs), self.transient.address(obs))

    def with_permanent(self, permanent: AbstractPermanent) -> "PTQ":
        consolidation = self.consolidation.init(permanent, self.transient)
        return replace(self, permanent=permanent, consolidation=consolidation)

    def start(self, obs: Shaped[ArrayLike, "envs ..."]) -> tuple["PTQ", _View]:
        """Put the first observations in the transient. Returns the agent and its view."""
        view = self.observe_first(obs)
        transient = self.transient.put_batch(view.address, jnp.ones(len(view.obs), bool))
        rule = self.consolidation.interrupt()
        return replace(self, transient=transient, consolidation=rule), view

    def observe_first(self, obs: Shaped[ArrayLike, "envs ..."]) -> _View:
        obs = jnp.asarray(obs)
        view = self._view(obs, repeated(self._initial_carry(), len(obs)), transient_carry=None)
        transient_carry = repeated(self._initial_transient_carry(view), len(obs))
        return replace(view, transient_carry=transient_carry)

    def observe(self, view: _View, transition: Transition) -> _View:
        carry = restarted(view.next_carry, transition.done, self._initial_carry())
        return self._view(transition.next_obs, carry, view.transient_carry)

    def act(self, view: _View, key: PRNGKeyArray) -> Int[Array, " envs"]:
        """An action for each environment, by the exploration rule applied to Q."""
        values = jax.vmap(self._add_transient)(view.permanent_values, view.address)
        values = only_legal(values, view.obs, self.mask_at)
        return self.exploration.each(values, self.steps.to_float(), key)

    def learn(self, view: _View, transition: Transition) -> tuple["PTQ", _View, _Record]:
        """The transient's TD update. Returns the agent, its next view and the step's record."""
        check_shape("transition.next_obs", transition.next_obs, view.obs.shape)
        action = transition.action
        next_view = self.observe(view, transition)
        reached_address, reached_permanent_values = self._reached(view, transition, next_view)

        transient = self.transient.put_batch(reached_address, jnp.ones_like(transition.done))
        read = jax.vmap(transient.get)
        values = view.permanent_values + read(view.address)
        reached_values = reached_permanent_values + read(reached_address)
        values = only_legal(values, view.obs, self.mask_at)
        reached_values = only_legal(reached_values, transition.reached_obs, self.mask_at)

        steps = self.steps.to_float()
        rewards = self.consolidation.taught_rewards(
            view.obs, transition.reached_obs, transition.reward, transition.terminated, steps
        )
        gap_penalties = Backup(self.gamma, self.gap).gap_penalties(values, action)
        targets = q_learning_targets(rewards, transition.terminated, reached_values, self.gamma)
        errors = targets - gap_penalties - taken(values, action)
        lr = self.transient_lr
        if isinstance(lr, AbstractSchedule):
            lr = lr(steps)

        if isinstance(transient, AbstractOnlineTransient):
            step = TDStep(
                transition=transition,
                obs=view.obs,
                address=view.address,
                reached_address=reached_address,
                values=values,
                reached_values=reached_values,
                error=errors,
                lr=lr,
                gamma=self.gamma,
            )
            transient, carry = transient.learn(view.transient_carry, step)
            carry = restarted(carry, transition.done, self._initial_transient_carry(view))
            next_view = replace(next_view, transient_carry=carry)
        else:
            transient = transient.update_batch(view.address, action, lr * errors)

        if _learns_addresses(transient):
            transient, next_view = _addressed_again(transient, next_view)
        else:  # Where the episode goes on, its next observation was put above, as s′.
            transient = transient.put_batch(next_view.address, transition.done)

        outcome = RolloutOutcome(
            reward=transition.reward,
            terminated=transition.terminated,
            truncated=transition.truncated,
            reached_obs=transition.reached_obs,
            next_value=reached_values.max(axis=-1),
            gap_penalty=gap_penalties,
        )
        visits = Visits(
            obs=view.obs,
            address=view.address,
            action=action,
            permanent_value=taken(view.permanent_values, action),
            task_ended=transition.boundary,
            aftermath=outcome,
            carry=view.carry,
        )
        agent = replace(self, transient=transient, steps=self.steps.add(len(action)))
        return agent, next_view, _Record(visits, errors)

    def end_rollout(
        self, view: _View, records: tuple[Visits, Float[Array, "period envs"]], key: PRNGKeyArray
    ) -> tuple["PTQ", _View, dict[str, Float[Array, ""]]]:
        """Consolidate the rollout. Returns the agent, its view and named metrics."""
        visits, errors = records
        if visits.aftermath is not None:
            # Repeated for each step, so that a rule can shuffle or slice every array alike.
            backup = Backup(self.gamma, self.gap, self.mask_at)
            backup = jax.tree.map(lambda rate: jnp.broadcast_to(rate, errors.shape), backup)
            visits = replace(visits, aftermath=visits.aftermath._replace(backup=backup))
        if _learns_addresses(self.transient):
            addresses = jax.vmap(jax.vmap(self.transient.address))(visits.obs)
            visits = replace(visits, address=addresses)

        consolidation, permanent, transient, metrics = self.consolidation(
            self.permanent, self.transient, visits, self.steps.to_float(), key
        )
        transient, transient_metrics = transient.report()
        if _learns_addresses(transient):
            transient, view = _addressed_again(transient, view)
        agent = replace(self, permanent=permanent, transient=transient, consolidation=consolidation)

        next_carry, permanent_values = jax.vmap(agent._advance)(view.carry, view.obs)
        view = replace(view, permanent_values=permanent_values, next_carry=next_carry)
        metrics = metrics | transient_metrics | permanent.report()
        return agent, view, {"td_error": jnp.abs(errors).mean()} | metrics

    def _view(self, obs: Shaped[Array, "envs ..."], carry: Any, transient_carry: Any) -> _View:
        address = jax.vmap(self.transient.address)(obs)
        next_carry, permanent_values = jax.vmap(self._advance)(carry, obs)
        return _View(
            obs=obs,
            address=address,
            permanent_values=permanent_values,
            carry=carry,
            next_carry=next_carry,
            transient_carry=transient_carry,
        )

    def _reached(
        self, view: _View, transition: Transition, next_view: _View
    ) -> tuple[Any, Float[Array, "envs actions"]]:
        """The address of s′, and Q_P(s′, ·).

        s′ is the next observation, whose work is done, unless an episode ended. If it terminated,
        s′ needs no value. If it was cut short, s′ is valued with the old episode's carry.
        """

        def value(inputs: tuple[Any, Array]) -> Array:
            carry, obs = inputs
            _, values = self._advance(carry, obs)
            return values

        obs = transition.reached_obs
        address = _redo(transition.done, self.transient.address, obs, known=next_view.address)
        values = _redo(
            transition.truncated, value, (view.next_carry, obs), known=next_view.permanent_values
        )
        return address, values

    def _advance(
        self, carry: Any, obs: Shaped[Array, "..."]
    ) -> tuple[Any, Float[Array, " actions"]]:
        if isinstance(self.permanent, AbstractRecurrentPermanent):
            return self.permanent.advance(carry, obs)
        return None, self.permanent.values(obs)

    def _initial_carry(self) -> Any:
        if isinstance(self.permanent, AbstractRecurrentPermanent):
            return self.permanent.initial_carry()
        return None

    def _initial_transient_carry(self, view: _View) -> Any:
        if not isinstance(self.transient, AbstractOnlineTransient):
            return None
        return self.transient.initial_carry_like(jax.tree.map(lambda rows: rows[0], view.address))

    def _add_transient(
        self, permanent_values: Float[Array, " actions"], address: Any
    ) -> Float[Array, " actions"]:
        transient_values = self.transient.get(address)
        check_shape("transient.get(address)", transient_values, permanent_values.shape)
        return permanent_values + transient_values


def _learns_addresses(transient: AbstractTransient) -> bool:
    return isinstance(transient, AbstractOnlineTransient) and transient.learned_addresses


def _addressed_again(transient: AbstractTransient, view: _View) -> tuple[AbstractTransient, _View]:
    """The transient with the view's addresses put, as they are now, and the view with them."""
    address = jax.vmap(transient.address)(view.obs)
    transient = transient.put_batch(address, jnp.ones(len(view.obs), bool))
    return transient, replace(view, address=address)


def _redo(
    needed: Bool[Array, " envs"], function: Callable[[Any], Any], inputs: Any, known: Any
) -> Any:
    """`known`, with `function` of the inputs in at least the rows that need it."""
    if len(needed) <= _FEW or not on_cpu():
        return choose(needed.any(), lambda: jax.vmap(function)(inputs), lambda: known)

    def redo(needed: Array, inputs: Any, known: Any) -> Any:
        def make(row: Array, _: Any) -> Any:
            return function(jax.tree.map(lambda rows: rows[row], inputs))

        # Among many environments, some end at almost every step, but seldom one in 32.
        pool = max(_FEW, len(needed) // 32)
        return redo_rows(needed, make, known, pool)

    return per_device(redo)(needed, inputs, known)
