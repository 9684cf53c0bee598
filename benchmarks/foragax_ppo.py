"""The recipe `continual`, with one more agent: the PPO that Foragax's authors run.

    python benchmarks/foragax_ppo.py --env foragax-unending

It checks `foragax-unending` against that baseline, which has separate convolutional networks and
optimisers for the policy and the value.
"""

import math
from collections.abc import Hashable
from dataclasses import dataclass

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray, Shaped

import ptq
from ptq.recipes import AgentSpec, Task, continual, launch

LOGIT_SCALE = 10.0  # Undoes the factor that `ptq.PPO` applies to its network's logits.
RATES = {"policy": 1e-4, "value": 1e-3}
FILTERS = 16


def orthogonal(inputs: int, outputs: int, gain: float, key: PRNGKeyArray) -> ptq.Dense:
    weight = jax.nn.initializers.orthogonal(gain)(key, (inputs, outputs))
    return ptq.replace(ptq.Dense(inputs, outputs, key), weight=weight)


class Layer(eqx.Module):
    """A dense layer, layer normalisation and tanh, over the last axis."""

    dense: ptq.Dense
    scale: Float[Array, " outputs"]
    shift: Float[Array, " outputs"]

    def __init__(self, inputs: int, outputs: int, key: PRNGKeyArray, gain: float = 2**0.5) -> None:
        self.dense = orthogonal(inputs, outputs, gain, key)
        self.scale = jnp.ones(outputs)
        self.shift = jnp.zeros(outputs)

    def __call__(self, x: Float[Array, "*places inputs"]) -> Float[Array, "*places outputs"]:
        return jnp.tanh(self.scale * jax.nn.standardize(self.dense(x)) + self.shift)


class Tower(eqx.Module):
    """A 1x1 and a 3x3 convolution, then layers of 64, 512 and 64 units.

    The hint, the last action and the last reward join after the first 64.
    """

    layers: tuple[Layer, ...]
    head: ptq.Dense
    grid: tuple[int, int, int] = eqx.field(static=True)

    def __init__(self, task: Task, outputs: int, gain: float, key: PRNGKeyArray) -> None:
        self.grid = task.layout.grid_shape
        rows, columns, channels = self.grid
        extras = task.layout.size - math.prod(self.grid)
        keys = jax.random.split(key, 6)
        self.layers = (
            Layer(channels, FILTERS, keys[0]),
            Layer(9 * FILTERS, FILTERS, keys[1]),
            Layer(rows * columns * FILTERS, 64, keys[2]),
            Layer(64 + extras, 512, keys[3]),
            Layer(512, 64, keys[4], gain=2),
        )
        self.head = orthogonal(64, outputs, gain, keys[5])

    def __call__(self, obs: Float[Array, " obs"]) -> Float[Array, " outputs"]:
        of_cell, of_patch, of_view, wide, narrow = self.layers
        rows, columns, _ = self.grid
        image, extras = jnp.split(obs, [math.prod(self.grid)])
        cells = jnp.pad(of_cell(image.reshape(self.grid)), ((1, 1), (1, 1), (0, 0)))
        shifted = [cells[i : i + rows, j : j + columns] for i in range(3) for j in range(3)]
        view = of_view(of_patch(jnp.concatenate(shifted, axis=-1)).ravel())
        return self.head(narrow(wide(jnp.concatenate([view, extras]))))


class PolicyAndValue(ptq.AbstractPermanent):
    policy: Tower
    value: Tower

    def values(self, obs: Shaped[ArrayLike, " obs"]) -> Float[Array, " outputs"]:
        obs = jnp.asarray(obs)
        return jnp.append(LOGIT_SCALE * self.policy(obs), self.value(obs))


def tower_names(network: PolicyAndValue) -> PolicyAndValue:
    return jax.tree.map_with_path(lambda path, _: path[0].name, network)


def build_ppo(c: continual.Config, task: Task, key: PRNGKeyArray) -> ptq.PPO:
    policy_key, value_key = jax.random.split(key)
    network = PolicyAndValue(
        policy=Tower(task, task.num_actions, gain=0.01, key=policy_key),
        value=Tower(task, 1, gain=1, key=value_key),
    )
    optimizers: dict[Hashable, optax.GradientTransformation] = {
        name: optax.chain(optax.clip_by_global_norm(0.5), optax.adam(rate, eps=1e-5))
        for name, rate in RATES.items()
    }
    optimizer = optax.partition(optimizers, tower_names)
    return ptq.PPO(network, optimizer, period=c.period, minibatches=32, entropy=0.1)


@dataclass(frozen=True, kw_only=True)
class Config(continual.Config):
    extra_agents = (AgentSpec(name="published-ppo", build=build_ppo),)

    agent: str = "published-ppo"
    period: int = 2048


build = continual.build


def main() -> None:
    launch("foragax_ppo", Config, build)


if __name__ == "__main__":
    main()
