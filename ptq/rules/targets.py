"""Learning targets."""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int


def q_learning_targets(
    rewards: Float[Array, " batch"],
    terminated: Bool[Array, " batch"],
    next_values: Float[Array, "batch actions"],
    gamma: Float[Array, ""],
) -> Float[Array, " batch"]:
    """r + γ · max Q(s′, ·), or r alone where the episode terminated. A time limit bootstraps."""
    return rewards + jnp.where(terminated, 0.0, gamma * next_values.max(axis=-1))


def taken(
    values: Float[Array, "*batch actions"], actions: Int[Array, "*batch"]
) -> Float[Array, "*batch"]:
    """Q(s, a) for the actions that were taken."""
    # A mask, since the gradient of a gather is a scatter, whose order is not fixed on a GPU.
    return jnp.where(jnp.arange(values.shape[-1]) == actions[..., None], values, 0.0).sum(axis=-1)
