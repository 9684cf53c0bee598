"""A context that the observation shows."""

from collections.abc import Sequence

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, Shaped

from ptq._core.checks import Size, as_size
from ptq.context.base import AbstractContext
from ptq.rules.replay import Replay


class ObservedContext(AbstractContext):
    """The oracle: the context is read from values of the observation, which lie in [0, 1].

    They are doubled and roughly centred, which gives them the scale of an inferred context.

    Args:
        indices: For each value of the context, the indices of the observation whose mean it is.
    """

    indices: tuple[tuple[int, ...], ...] = eqx.field(static=True)

    def __init__(self, indices: Sequence[Sequence[Size]]) -> None:
        as_size("the number of values", len(indices))
        self.indices = tuple(
            tuple(as_size("indices", index, low=0) for index in group) for group in indices
        )

    @property
    def size(self) -> int:
        return len(self.indices)

    def init(self, replay: Replay) -> "ObservedContext":
        as_size("indices", max(map(max, self.indices)), low=0, high=replay.obs_size - 1)
        return self

    def current(self, state: None, obs: Shaped[Array, "envs obs"]) -> Float[Array, "envs size"]:
        centre = 1 / (self.size + 1)  # Half for one real value, and near the mean of a one-hot.
        values = [obs[:, np.array(group)].mean(axis=1) for group in self.indices]
        return 2 * (jnp.stack(values, axis=1).astype(jnp.float32) - centre)

    def recall(self, replay: Replay, places: Int[Array, " batch"]) -> Float[Array, "batch size"]:
        return self.current(None, replay.get(places).obs)
