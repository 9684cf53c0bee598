"""Permanent-transient Q-learning: Algorithm 6 of the paper."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray, Shaped

from ptq._core.checks import as_rate, check_shape
from ptq._core.counter import Counter
from ptq._core.mesh import per_device
from ptq._core.trees import redo_rows, replace
from ptq.agents.base import AbstractAgent
from ptq.envs.base import Transition
from ptq.optim.schedule import AbstractSchedule
from ptq.permanent.base import AbstractPermanent
from ptq.rules.consolidation import AbstractConsolidation, RolloutOutcome, Visits
from ptq.rules.exploration import AbstractExploration, paper_exploration
from ptq.rules.targets import Backup, q_learning_targets, taken
from ptq.transient.base import AbstractTransient

_FEW = 16  # Up to this many environments, it is cheapest to redo them all.


class _View(eqx.Module):
    obs: Shaped[Array, "envs ..."]
    address: Any
    permanent_values: Float[Array, "envs actions"]


class PTQ(AbstractAgent):
    """Q = Q_P + Q_T.

    After each step the transient learns from δ = r + γ · max Q(s′, ·) − Q(s, a). After each rollout
    the consolidation rule moves what it has learned into the permanent.

    Parallel environments all put s′, then all read δ, then all update. The first observations of
    new episodes are put last. Each observation is addressed once and meets the network once.
    With one action, Q is a state value and this is PT-TD prediction.

    Args:
        permanent: The slow learner.
        transient: The fast learner.
        consolidation: The rule that joins them. Its period is the length of a rollout.
        transient_lr: α, a number or a schedule. The transient moves by α·δ.
        gamma: The discount.
        exploration: By default the paper's: ε from 0.1 to 0.005 over 100M steps.
        gap: For advantage learning, from 0 to below 1. Every target is lowered by
            gap · (max Q(s, ·) − Q(s, a)), which widens the lead of the best action.
    """

    permanent: AbstractPermanent
    transient: AbstractTransient
    consolidation: AbstractConsolidation
    exploration: AbstractExploration
    transient_lr: Float[Array, ""] | AbstractSchedule
    gamma: Float[Array, ""]
    gap: Float[Array, ""] | None
    steps: Counter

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
        return self._add_transient(self.permanent.values(obs), self.transient.address(obs))

    def with_permanent(self, permanent: AbstractPermanent) -> "PTQ":
        consolidation = self.consolidation.init(permanent, self.transient)
        return replace(self, permanent=permanent, consolidation=consolidation)

    def start(self, obs: Shaped[ArrayLike, "envs ..."]) -> tuple["PTQ", _View]:
        view = self._view(jnp.asarray(obs))
        transient = self.transient.put_batch(view.address, jnp.ones(len(view.obs), bool))
        rule = self.consolidation.interrupt()
        return replace(self, transient=transient, consolidation=rule), view

    def act(self, view: _View, key: PRNGKeyArray) -> Int[Array, " envs"]:
        values = jax.vmap(self._add_transient)(view.permanent_values, view.address)
        return self.exploration.each(values, self.steps.to_float(), key)

    def learn(
        self, view: _View, transition: Transition
    ) -> tuple["PTQ", _View, tuple[Visits, Float[Array, " envs"]]]:
        check_shape("transition.next_obs", transition.next_obs, view.obs.shape)
        action, reached_obs, done = transition.action, transition.reached_obs, transition.done
        ahead = self._view(transition.next_obs)
        # s′ is the next observation unless an episode ended, and has no value if it terminated.
        address = _redo(done, self.transient.address, reached_obs, ahead.address)
        reached = _redo(
            transition.truncated, self.permanent.values, reached_obs, ahead.permanent_values
        )

        transient = self.transient.put_batch(address, jnp.ones_like(done))
        read = jax.vmap(transient.get)
        values, next_values = view.permanent_values + read(view.address), reached + read(address)
        steps = self.steps.to_float()
        rewards = self.consolidation.taught_rewards(
            view.obs, reached_obs, transition.reward, transition.terminated, steps
        )
        shortfalls = Backup(self.gamma, self.gap).shortfalls(values, action)
        targets = q_learning_targets(rewards, transition.terminated, next_values, self.gamma)
        targets -= shortfalls
        errors = targets - taken(values, action)
        rate = self.transient_lr
        rate = rate(steps) if isinstance(rate, AbstractSchedule) else rate
        transient = transient.update_batch(view.address, action, rate * errors)
        transient = transient.put_batch(ahead.address, done)

        stored = taken(view.permanent_values, action)
        best = next_values.max(axis=-1)
        aftermath = RolloutOutcome(
            reward=transition.reward,
            terminated=transition.terminated,
            truncated=transition.truncated,
            reached_obs=reached_obs,
            next_value=best,
            shortfall=shortfalls,
        )
        visits = Visits(view.obs, view.address, action, stored, transition.boundary, aftermath)
        agent = replace(self, transient=transient, steps=self.steps.add(len(action)))
        return agent, ahead, (visits, errors)

    def end_rollout(
        self, view: _View, records: tuple[Visits, Float[Array, "period envs"]], key: PRNGKeyArray
    ) -> tuple["PTQ", _View, dict[str, Float[Array, ""]]]:
        visits, errors = records
        if visits.aftermath is not None:
            backup = Backup(self.gamma, self.gap)
            backup = jax.tree.map(lambda x: jnp.broadcast_to(x, errors.shape), backup)
            visits = replace(visits, aftermath=visits.aftermath._replace(backup=backup))
        consolidation, permanent, transient, metrics = self.consolidation(
            self.permanent, self.transient, visits, self.steps.to_float(), key
        )
        transient, memory_metrics = transient.report()
        agent = replace(self, permanent=permanent, transient=transient, consolidation=consolidation)
        view = replace(view, permanent_values=jax.vmap(permanent.values)(view.obs))
        metrics |= memory_metrics | permanent.report()
        return agent, view, {"td_error": jnp.abs(errors).mean(), **metrics}

    def _view(self, obs: Shaped[Array, "envs ..."]) -> _View:
        return _View(
            obs, jax.vmap(self.transient.address)(obs), jax.vmap(self.permanent.values)(obs)
        )

    def _add_transient(
        self, permanent_values: Float[Array, " actions"], address: Any
    ) -> Float[Array, " actions"]:
        transient_values = self.transient.get(address)
        check_shape("transient.get(address)", transient_values, permanent_values.shape)
        return permanent_values + transient_values


def _redo(
    needed: Bool[Array, " envs"],
    function: Callable[[Array], Any],
    obs: Shaped[Array, "envs ..."],
    known: Any,
) -> Any:
    """`known`, with `function` of the observation in at least the rows that need it."""
    if len(needed) <= _FEW:
        return jax.lax.cond(needed.any(), lambda: jax.vmap(function)(obs), lambda: known)

    def redo(needed: Array, obs: Array, known: Any) -> Any:
        pool = max(_FEW, len(needed) // 32)
        return redo_rows(needed, lambda row, _: function(obs[row]), known, pool)

    return per_device(redo)(needed, obs, known)
