"""The paper's permanent network."""

from collections.abc import Sequence

import equinox as eqx
import jax
from jaxtyping import Array, Float, PRNGKeyArray

from ptq._core.checks import Size, as_size
from ptq._core.errors import ConfigError
from ptq.permanent.network import AbstractNetwork, Activity, Dense, crelu
from ptq.permanent.norm import AbstractNorm, as_norm

_DEFAULT_DEPTH = 4


class PermanentMLP(AbstractNetwork):
    """The paper's permanent network: input_norm → depth × (linear, LayerNorm, ReLU) → linear.

    Weights start LeCun truncated normal, and biases at zero.

    Args:
        obs_size: Length of an observation.
        num_actions: Number of action values.
        width: Units in each hidden layer, or a list with a number for each.
        depth: Number of hidden layers of one width. By default 4.
        input_norm: `"running"` for a `RunningNorm`, `"running-affine"` for one with a learned gain
            and bias, `"batch-renorm"` for the paper's `BatchRenorm`, `"none"`, or a module.
        layer_norm: Whether the hidden layers have a LayerNorm.
        crelu: Use `ptq.crelu` in place of ReLU. Each unit then has two outputs.
        key: Draws the weights.

    Example:
        ```python
        network = ptq.PermanentMLP(4, 2, width=64, depth=2, key=jax.random.key(0))
        network.values(jnp.zeros(4))  # Q_P(s, ·), of shape (2,).
        ```
    """

    input_norm: AbstractNorm
    layers: tuple[Dense, ...]
    layer_norms: tuple[eqx.nn.LayerNorm | None, ...]
    head: Dense
    activity: Activity
    obs_size: int = eqx.field(static=True)
    crelu: bool = eqx.field(static=True, default=False)

    def __init__(
        self,
        obs_size: Size,
        num_actions: Size,
        width: Size | Sequence[Size] = 1024,
        depth: Size | None = None,
        *,
        input_norm: str | AbstractNorm = "running-affine",
        layer_norm: bool = True,
        crelu: bool = False,
        key: PRNGKeyArray,
    ) -> None:
        self.obs_size = as_size("obs_size", obs_size)
        self.crelu = crelu
        self.input_norm = as_norm(input_norm, self.obs_size)
        widths = _hidden_widths(width=width, depth=depth)
        num_actions = as_size("num_actions", num_actions)

        keys = list(jax.random.split(key, len(widths) + 1))
        layers = []
        inputs = self.obs_size
        for outputs, layer_key in zip(widths, keys[:-1], strict=True):
            layers.append(Dense(inputs=inputs, outputs=outputs, key=layer_key))
            inputs = 2 * outputs if crelu else outputs
        self.layers = tuple(layers)
        self.layer_norms, self.activity = self.unit_parts(self.layers, layer_norm)
        self.head = Dense(inputs=inputs, outputs=num_actions, key=keys[-1])

    def activate(self, x: Float[Array, "*places units"]) -> Float[Array, "*places outputs"]:
        return crelu(x) if self.crelu else super().activate(x)

    def hidden_outputs(self, x: Float[Array, " obs"]) -> list[Float[Array, "..."]]:
        outputs = []
        for index in range(len(self.layers)):
            x = self.apply_layer(index, x)
            outputs.append(x)
        return outputs


def _hidden_widths(width: Size | Sequence[Size], depth: Size | None) -> list[int]:
    if isinstance(width, Sequence):
        if depth is not None and depth != len(width):
            raise ConfigError(f"depth is {depth}, but width lists {len(width)} layers")
        return [as_size("width", size) for size in width]
    if depth is None:
        depth = _DEFAULT_DEPTH
    return [as_size("width", width)] * as_size("depth", depth, low=0)
