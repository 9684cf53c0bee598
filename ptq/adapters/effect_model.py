"""Which role causes each effect, and when. It is learned by counting."""

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from ptq._core.trees import replace

_EXCEPTIONS = 0.02  # A condition still counts as needed if so few of the occurrences lacked it.
_FEW = 10  # An effect that comes by itself, as hunger does, is soon seen more often than this.


class EffectModel(eqx.Module):
    """For each effect: the role that *owns* it, if one does, and the conditions that it needs.

    A role owns an effect if it caused four in five of the occurrences, and at ten times the rate of
    the other roles under the same conditions. The second test keeps a role from owning what merely
    happens while it is in favour. The conditions are the facts that were true, or false, at every
    occurrence, so one occurrence is enough to start from.
    """

    hits: Float[Array, "effects roles"]
    trials: Float[Array, "effects roles"]  # Steps on which the effect's conditions held.
    facts: Float[Array, "effects facts"]  # How often each was true at an occurrence.

    def __init__(self, num_effects: int, num_facts: int, num_roles: int) -> None:
        self.hits = jnp.zeros((num_effects, num_roles), jnp.float32)
        self.trials = jnp.zeros((num_effects, num_roles), jnp.float32)
        self.facts = jnp.zeros((num_effects, num_facts), jnp.float32)

    @property
    def occurrences(self) -> Float[Array, " effects"]:
        return self.hits.sum(axis=1)

    @property
    def owners(self) -> Bool[Array, "effects roles"]:
        """Marks each effect's owner. One that has been seen only a few times goes to the leader."""
        leads = jnp.arange(self.hits.shape[1]) == jnp.argmax(self.hits, axis=1, keepdims=True)
        own_hits = self.hits.max(axis=1)
        own_trials = jnp.where(leads, self.trials, 0.0).sum(axis=1)
        other_hits = self.occurrences - own_hits
        other_trials = self.trials.sum(axis=1) - own_trials
        is_usual_cause = own_hits >= 4 * other_hits
        is_far_likelier = own_hits * other_trials >= 10 * other_hits * own_trials
        is_owned = (is_usual_cause & is_far_likelier) | (self.occurrences < _FEW)
        return leads & (is_owned & (own_hits > 0))[:, None]

    def unmet(self, facts: Bool[Array, " facts"]) -> Float[Array, " effects"]:
        """How many of each effect's conditions fail."""
        occurrences = self.occurrences[:, None]
        alike = jnp.where(facts, self.facts, occurrences - self.facts)
        return (alike <= _EXCEPTIONS * occurrences).sum(axis=1, dtype=jnp.float32)

    def chances(self, unmet: Float[Array, " effects"]) -> Float[Array, "effects roles"]:
        """The chance that each role causes each effect.

        After few occurrences many conditions are coincidences, so a failed one rules out little.
        """
        doubt = (self.occurrences + 1) ** -unmet
        return doubt[:, None] * self.hits / (self.trials + 1)

    def counted(
        self,
        facts: Bool[Array, " facts"],
        unmet: Float[Array, " effects"],
        effect: Bool[Array, " effects"],
        is_role: Bool[Array, " roles"],
    ) -> "EffectModel":
        """The model after one more step."""
        was_possible = effect | (unmet == 0)
        return replace(
            self,
            hits=self.hits + (effect[:, None] & is_role),
            trials=self.trials + (was_possible[:, None] & is_role),
            facts=self.facts + (effect[:, None] & facts),
        )
