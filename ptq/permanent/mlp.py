"""The paper's permanent network."""

from collections.abc import Sequence
from itertools import pairwise

import equinox as eqx
import jax
from jaxtyping import Array, Float, PRNGKeyArray

from ptq._core.checks import Size, as_size
from ptq._core.errors import ConfigError
from ptq.permanent.network import AbstractNetwork, Activity, Dense, unit_parts
from ptq.permanent.norm import AbstractNorm, as_norm


class PermanentMLP(AbstractNetwork):
    """input_norm → depth × (linear, LayerNorm, ReLU) → linear.

    Weights start LeCun truncated normal, and biases at zero.

    Args:
        obs_size: Length of an observation.
        num_actions: Number of action values.
        width: Units in each hidden layer, or a list with a number for each.
        depth: Number of hidden layers of one width. By default 4.
        input_norm: `"batch-renorm"`, `"running"`, `"none"`, or a module.
        layer_norm: Whether the hidden layers have a LayerNorm.
        key: Draws the weights.
    """

    input_norm: AbstractNorm
    layers: tuple[Dense, ...]
    layer_norms: tuple[eqx.nn.LayerNorm | None, ...]
    head: Dense
    activity: Activity
    obs_size: int = eqx.field(static=True)

    def __init__(
        self,
        obs_size: Size,
        num_actions: Size,
        width: Size | Sequence[Size] = 1024,
        depth: Size | None = None,
        *,
        input_norm: str | AbstractNorm = "batch-renorm",
        layer_norm: bool = True,
        key: PRNGKeyArray,
    ) -> None:
        self.obs_size = as_size("obs_size", obs_size)
        self.input_norm = as_norm(input_norm, self.obs_size)
        if not isinstance(width, Sequence):
            width = [as_size("width", width)] * as_size("depth", 4 if depth is None else depth, 0)
        elif depth not in (None, len(width)):
            raise ConfigError(f"depth is {depth}, but width lists {len(width)} layers")
        sizes = [self.obs_size, *(as_size("width", size) for size in width)]
        *keys, head_key = jax.random.split(key, len(sizes))
        self.layers = tuple(Dense(*io, k) for io, k in zip(pairwise(sizes), keys, strict=True))
        self.layer_norms, self.activity = unit_parts(self.layers, layer_norm)
        self.head = Dense(sizes[-1], as_size("num_actions", num_actions), head_key)

    def _outputs(self, x: Float[Array, " obs"]) -> list[Float[Array, "..."]]:
        return [x := self._layer(index, x) for index in range(len(self.layers))]
