"""A belief about which outer label plays which of the learner's roles."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from ptq._core.checks import Size, as_size
from ptq._core.trees import replace

_DOUBT = 0.05  # The chance that a stored matching is wrong about any one label.
_LEAST_GAIN = 1e-3  # In nats. Rounding alone must swap nothing.


class Matching(eqx.Module):
    """A permutation from labels to roles, and the permutations of earlier regimes.

    Evidence is a matrix of log-likelihoods by label and role. It weighs the stored regimes against
    one that is new, and their mixture is the prior for the labels that it says little about. So
    one or two labels are enough to recall all the rest.

    Args:
        size: How many labels there are, and so roles.
        num_regimes: How many permutations are stored. The one unused for longest gives way.
    """

    roles: Int[Array, " labels"]
    stored: Int[Array, "regimes labels"]
    ages: Int[Array, " regimes"]  # Switches since each was stored, or −1 while its place is empty.
    belief: Float[Array, " hypotheses"]  # The last is that the regime is new.

    def __init__(self, size: Size, num_regimes: Size) -> None:
        size = as_size("size", size, low=2)
        num_regimes = as_size("num_regimes", num_regimes, high=1024)
        # The first regime defines the roles.
        self.roles = jnp.arange(size, dtype=jnp.int32)
        self.stored = jnp.tile(self.roles, (num_regimes, 1))
        self.ages = jnp.full(num_regimes, -1, jnp.int32).at[0].set(0)
        self.belief = jnp.zeros(num_regimes + 1, jnp.float32).at[0].set(1)

    @property
    def labels(self) -> Int[Array, " roles"]:
        """The inverse of `roles`."""
        numbers = jnp.arange(len(self.roles), dtype=jnp.int32)
        return jnp.where(self.roles == numbers[:, None], numbers, 0).sum(axis=1)

    @property
    def regime(self) -> Int[Array, ""]:
        """The place of the likeliest regime. A new one's is the place that it will be given."""
        likeliest = jnp.argmax(self.belief)
        spare = jnp.argmax(jnp.where(self.ages < 0, jnp.iinfo(jnp.int32).max, self.ages))
        return jnp.where(likeliest < len(self.ages), likeliest, spare)

    def improved(self, evidence: Float[Array, "labels roles"]) -> "Matching":
        """The matching after the one swap of two labels' roles that gains most, if any gains.

        One swap a step finds a permutation about as fast as the evidence for it comes in, and needs
        no loop.
        """
        size = len(self.roles)
        priors = self._priors()
        likelihoods = jnp.exp(evidence - evidence.max(axis=1, keepdims=True))
        fits = jnp.log((priors * likelihoods).sum(axis=2)).sum(axis=1)
        is_possible = jnp.append(self.ages >= 0, True)
        belief = jax.nn.softmax(jnp.where(is_possible, fits, -jnp.inf))
        scores = evidence + jnp.log((belief[:, None, None] * priors).sum(axis=0))

        # At [i, j]: what label i gains by taking the role of label j.
        taking = scores[:, self.roles]
        gains = taking - jnp.diagonal(taking)[:, None]
        gains = gains + gains.T
        first, second = jnp.divmod(jnp.argmax(gains), size)
        numbers = jnp.arange(size)
        swapped = jnp.where(numbers == first, self.roles[second], self.roles)
        swapped = jnp.where(numbers == second, self.roles[first], swapped)
        roles = jnp.where(gains.max() > _LEAST_GAIN, swapped, self.roles)
        return replace(self, roles=roles, belief=belief)

    def stored_if(self, ended: Bool[Array, ""]) -> "Matching":
        """The matching with its permutation stored, if its regime seems to have ended."""
        chosen = ended & (jnp.arange(len(self.ages)) == self.regime)
        ages = jnp.where(ended & (self.ages >= 0), self.ages + 1, self.ages)
        return replace(
            self,
            stored=jnp.where(chosen[:, None], self.roles, self.stored),
            ages=jnp.where(chosen, 0, ages),
        )

    def _priors(self) -> Float[Array, "hypotheses labels roles"]:
        """Each label's chance of each role: in each stored regime, and then in a new one."""
        size = len(self.roles)
        latest = self.stored[jnp.argmax(self.ages == 0)]
        # A label that has kept its role through the stored regimes will likely keep it again.
        is_kept = (self.stored == latest) & (self.ages > 0)[:, None]
        steadiness = (is_kept.sum(axis=0) / (self.ages >= 0).sum()) ** 2

        expected = jnp.vstack([self.stored, latest])
        trust = jnp.vstack([jnp.full(self.stored.shape, 1 - _DOUBT), steadiness])[..., None]
        is_expected = expected[..., None] == jnp.arange(size)
        return jnp.where(is_expected, trust, 0.0) + (1 - trust) / size
