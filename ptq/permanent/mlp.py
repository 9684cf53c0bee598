"""The paper's permanent network."""

from collections.abc import Callable
from itertools import pairwise

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray, Shaped

from ptq._checks import Size, as_size, check_shape
from ptq._errors import ConfigError
from ptq._trees import replace
from ptq.permanent.base import AbstractPermanent
from ptq.permanent.norm import AbstractNorm, BatchRenorm, NoNorm, RunningNorm

_NORMS: dict[str, Callable[[int], AbstractNorm]] = {
    "batch-renorm": BatchRenorm,
    "running": RunningNorm,
    "none": lambda size: NoNorm(),
}


class _Dense(eqx.Module):
    """Weights are [in, out], which on CPU is twice as fast for small batches as `eqx.nn.Linear`."""

    weight: Float[Array, "inputs outputs"]
    bias: Float[Array, " outputs"]

    def __init__(self, inputs: int, outputs: int, key: PRNGKeyArray) -> None:
        self.weight = jax.nn.initializers.lecun_normal()(key, (inputs, outputs), jnp.float32)
        self.bias = jnp.zeros(outputs, jnp.float32)

    def __call__(self, x: Float[Array, " inputs"]) -> Float[Array, " outputs"]:
        return x @ self.weight + self.bias


class PermanentMLP(AbstractPermanent):
    """input_norm → depth × (linear, LayerNorm, ReLU) → linear.

    Weights start LeCun truncated normal, and biases at zero.

    Args:
        obs_size: Length of an observation.
        num_actions: Number of action values.
        width: Units in each hidden layer.
        depth: Number of hidden layers.
        input_norm: `"batch-renorm"`, `"running"`, `"none"`, or a module.
        key: Draws the weights.
    """

    input_norm: AbstractNorm
    layers: tuple[_Dense, ...]
    layer_norms: tuple[eqx.nn.LayerNorm, ...]
    head: _Dense
    obs_size: int = eqx.field(static=True)

    def __init__(
        self,
        obs_size: Size,
        num_actions: Size,
        width: Size = 1024,
        depth: Size = 4,
        *,
        input_norm: str | AbstractNorm = "batch-renorm",
        key: PRNGKeyArray,
    ) -> None:
        self.obs_size = as_size("obs_size", obs_size)
        if isinstance(input_norm, str):
            if input_norm not in _NORMS:
                raise ConfigError(f"input_norm {input_norm!r} is not one of {', '.join(_NORMS)}")
            input_norm = _NORMS[input_norm](self.obs_size)
        self.input_norm = input_norm
        sizes = [self.obs_size] + [as_size("width", width)] * as_size("depth", depth, low=0)
        *keys, head_key = jax.random.split(key, len(sizes))
        self.layers = tuple(_Dense(*io, k) for io, k in zip(pairwise(sizes), keys, strict=True))
        self.layer_norms = tuple(
            eqx.nn.LayerNorm(size, eps=1e-6, dtype=jnp.float32) for size in sizes[1:]
        )
        self.head = _Dense(sizes[-1], as_size("num_actions", num_actions), head_key)

    def values(self, obs: Shaped[ArrayLike, " obs"]) -> Float[Array, " actions"]:
        check_shape("obs", obs, (self.obs_size,))
        return self._forward(self.input_norm(jnp.asarray(obs, jnp.float32)))

    def training_values(
        self, obs: Shaped[ArrayLike, "batch obs"]
    ) -> tuple["PermanentMLP", Float[Array, "batch actions"]]:
        check_shape("obs", obs, (jnp.shape(obs)[0], self.obs_size))
        input_norm, x = self.input_norm.train(jnp.asarray(obs, jnp.float32))
        return replace(self, input_norm=input_norm), jax.vmap(self._forward)(x)

    def _forward(self, x: Float[Array, " obs"]) -> Float[Array, " actions"]:
        for layer, layer_norm in zip(self.layers, self.layer_norms, strict=True):
            x = jax.nn.relu(layer_norm(layer(x)))
        return self.head(x)
