"""Action masks. A mask is part of the observation, so replay and exported policies have it too."""

import math

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Shaped

# The index in an observation of each action's entry in the mask, or `None` if there is no mask.
MaskAt = tuple[int, ...] | None
VERY_LOW = -1e30  # Stands for −∞ where that would be multiplied by 0.


def only_legal(
    values: Float[Array, "*batch actions"],
    obs: Shaped[ArrayLike, "..."],
    mask_at: MaskAt,
    fill: float = -math.inf,
) -> Float[Array, "*batch actions"]:
    """The values, with `fill` for each action that the mask in the observation forbids.

    A mask that allows nothing counts as allowing everything. Terminal states and the unused rows of
    a replay buffer have such masks, and a maximum over no action would make their targets NaN.
    """
    if mask_at is None:
        return values
    is_legal = jnp.asarray(obs)[..., np.array(mask_at)] > 0.5
    is_legal |= ~is_legal.any(axis=-1, keepdims=True)
    return jnp.where(is_legal, values, fill)
