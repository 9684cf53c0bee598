"""A tokenizer of your own, for the room of `custom_environment.py`."""

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, UInt32

import ptq


class Patches(ptq.AbstractTokenizer):
    """A token for each of the nine 3×3 patches that hold the agent. Near cells share most."""

    side: int = eqx.field(static=True)

    def __call__(self, obs: ArrayLike) -> tuple[UInt32[Array, "9"], Bool[Array, "9"]]:
        row, column = jnp.asarray(obs).reshape(2, self.side).argmax(axis=1)
        tokens = (row + jnp.arange(3))[:, None] * (self.side + 2) + column + jnp.arange(3)
        return tokens.ravel().astype(jnp.uint32), jnp.ones(9, bool)
