"""A Kalman filter for a context that wanders slowly."""

from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float


class Evidence(NamedTuple):
    """A Gaussian log-likelihood of the context z, as informationᵀ z − ½ zᵀ precision z.

    The evidence of several steps is the sum of theirs.
    """

    information: Float[Array, "*batch size"]
    precision: Float[Array, "*batch size size"]


class Belief(eqx.Module):
    """A Gaussian belief about the context.

    Before any evidence, each value of the context is an Ornstein-Uhlenbeck process with mean 0 and
    variance 1. So the filter follows strong evidence within a few steps, and averages weak evidence
    over many.
    """

    mean: Float[Array, "*batch size"]
    covariance: Float[Array, "*batch size size"]

    @staticmethod
    def around(mean: Float[Array, "*batch size"]) -> "Belief":
        """A belief with this mean, and the uncertainty of the prior."""
        size = mean.shape[-1]
        identity = jnp.eye(size, dtype=jnp.float32)
        return Belief(mean, jnp.broadcast_to(identity, (*mean.shape, size)))

    def update(self, evidence: Evidence, persistence: Float[Array, " size"]) -> "Belief":
        """One belief after some time has passed, and has brought this evidence.

        Args:
            evidence: Of the steps in that time.
            persistence: The prior's correlation of each value between before and after.
        """
        identity = jnp.eye(len(self.mean), dtype=jnp.float32)
        mean = persistence * self.mean
        covariance = jnp.outer(persistence, persistence) * self.covariance
        covariance = covariance + jnp.diag(1 - persistence**2)

        # (P⁻¹ + J)⁻¹, without inverting P, which strong evidence makes nearly singular.
        covariance = jnp.linalg.solve(identity + covariance @ evidence.precision, covariance)
        covariance = (covariance + covariance.T) / 2
        innovation = evidence.information - evidence.precision @ mean
        return Belief(mean + covariance @ innovation, covariance)
