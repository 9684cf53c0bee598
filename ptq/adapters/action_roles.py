"""Inferring the current permutation of actions."""

from collections.abc import Sequence

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from ptq._core.checks import Size, as_rate, as_size
from ptq._core.trees import replace
from ptq.adapters.base import AbstractAdapter, Experience
from ptq.adapters.effect_model import EffectModel
from ptq.adapters.effects import Effects, Scene
from ptq.adapters.matching import Matching
from ptq.features.centred import as_moves

# These three are in nats.
_SUCCESS = 12.0  # The evidence from an effect, for its owner. It overturns a stored matching.
_WORST_FAILURE = 3.0  # The most evidence from an effect that failed to come.
_SUREST = 30.0  # The furthest that a role can fall behind an action's likeliest.


class ActionRoles(AbstractAdapter):
    """An adapter that infers the current permutation of actions, and undoes it for the learner.

    The learner's actions are *roles*, which the first regime defines. What is permanent is a model
    of the effects that each role causes, and of what the agent must face, hold and stand beside.
    What is transient is the evidence for each outer action having each role. A role's effect counts
    for it, and one that was due and did not come counts against. An action that fails its role soon
    loses it to another, so the learner searches by merely trying again.

    When an action has failed its role by `alarm` since it last succeeded, the matching is stored
    and all evidence is forgotten.

    Args:
        effects: Reads the observations.
        num_actions: The environment's.
        num_regimes: How many earlier matchings can be recalled.
        moves: The roles that turn the agent left, right, up and down, as in `EgocentricView`. They
            do so even if the first regime has other actions for it. `None` fixes no role.
        alarm: In nats. One failure adds at most 3.

    Example:
        ```python
        env = ptq.envs.changing_craftax("controls", key=jax.random.key(0))
        adapter = ptq.ActionRoles(ptq.Effects(env.layout), env.num_actions)
        ```
    """

    effects: Effects
    model: EffectModel
    matching: Matching
    evidence: Float[Array, "actions roles"]
    surprise: Float[Array, " actions"]
    alarm: Float[Array, ""]
    alarms: Float[Array, ""]  # In this rollout.
    moves: tuple[int, ...] | None = eqx.field(static=True)

    def __init__(
        self,
        effects: Effects,
        num_actions: Size,
        num_regimes: Size = 8,
        *,
        moves: Sequence[Size] | None = (1, 2, 3, 4),
        alarm: ArrayLike = 7.0,
    ) -> None:
        num_actions = as_size("num_actions", num_actions, low=2)
        self.moves = None if moves is None else as_moves(moves, num_actions)
        scene = effects.scene(jnp.zeros(effects.layout.size, jnp.float32))
        self.effects = effects
        self.model = EffectModel(
            num_effects=len(jnp.concatenate(effects.between(scene, scene))),
            num_facts=len(_facts(scene)),
            num_roles=num_actions,
        )
        self.matching = Matching(num_actions, num_regimes)
        # Half sure, so that a move which is sure of its role can take it from another action.
        self.evidence = _SUREST / 2 * (jnp.eye(num_actions, dtype=jnp.float32) - 1)
        self.surprise = jnp.zeros(num_actions, jnp.float32)
        self.alarm = as_rate("alarm", alarm)
        self.alarms = jnp.zeros((), jnp.float32)

    @property
    def actions(self) -> Int[Array, " actions"]:
        return self.matching.labels

    def consolidate(self) -> tuple["ActionRoles", dict[str, Float[Array, ""]]]:
        metrics = {
            "action_regime": self.matching.regime.astype(jnp.float32),
            "action_alarms": self.alarms,
        }
        return replace(self, alarms=jnp.zeros_like(self.alarms)), metrics

    def learn(self, step: Experience) -> "ActionRoles":
        scene = self.effects.scene(step.obs)
        facts = _facts(scene)
        effect = jnp.concatenate(self.effects.between(scene, self.effects.scene(step.reached_obs)))
        unmet = self.model.unmet(facts)
        support = self._support(effect, unmet)

        numbers = jnp.arange(len(self.surprise))
        was_taken = numbers == step.action
        own_support = support[self.matching.roles[step.action]]
        surprise = jnp.maximum(self.surprise - jnp.where(was_taken, own_support, 0.0), 0)
        is_alarmed = surprise.max() > self.alarm

        evidence = jnp.where(is_alarmed, 0.0, self.evidence)
        evidence += jnp.where(was_taken[:, None], support, 0.0)
        evidence = jnp.maximum(evidence - evidence.max(axis=1, keepdims=True), -_SUREST)
        matching = self.matching.stored_if(is_alarmed).improved(evidence)
        has_new_role = matching.roles != self.matching.roles
        is_role = numbers == matching.roles[step.action]
        return replace(
            self,
            model=self.model.counted(facts, unmet, effect, is_role),
            matching=matching,
            evidence=evidence,
            surprise=jnp.where(is_alarmed | has_new_role, 0.0, surprise),
            alarms=jnp.where(is_alarmed, self.alarms + 1, self.alarms),
        )

    def _support(
        self, effect: Bool[Array, " effects"], unmet: Float[Array, " effects"]
    ) -> Float[Array, " roles"]:
        """The evidence that the action which had this effect has each role."""
        owners = self.model.owners
        if self.moves is not None:
            turning = np.arange(len(self.surprise)) == np.array(self.moves)[:, None]
            # The turns are the first effects, and a move owns no other.
            owners = jnp.vstack([turning, owners[len(turning) :] & ~turning.any(axis=0)])
        occurrences = self.model.occurrences
        # An effect never seen before belongs to a role that does nothing yet.
        is_new = (occurrences == 0) & ~owners.any(axis=1)
        claims = jnp.where(is_new[:, None], ~owners.any(axis=0), owners)
        # Of several, the rarest tells most: many actions use up wood, and one makes a sword.
        is_telling = effect & claims.any(axis=1)
        rarest = jnp.argmin(jnp.where(is_telling, occurrences, jnp.inf))
        succeeded = claims[rarest] & is_telling.any()
        was_due = jnp.where(owners, self.model.chances(unmet), 0.0).max(axis=0)
        failure = jnp.maximum(jnp.log1p(-was_due), -_WORST_FAILURE)
        return jnp.where(succeeded, _SUCCESS, failure)


def _facts(scene: Scene) -> Bool[Array, " facts"]:
    """What an effect may depend on."""
    amounts = [scene.levels >= 1, scene.levels >= 2, scene.is_full]
    return jnp.concatenate([scene.faced, scene.around, scene.heading, *amounts])
