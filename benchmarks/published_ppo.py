"""The recipe `continual`, with one more agent: the plain PPO of Tang et al. (2025).

    python benchmarks/published_ppo.py --env shifted-cartpole

It checks ptq's shifted Gym control against that paper's baseline, which has separate networks for
the policy and the value.
"""

import functools
from dataclasses import dataclass

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray, Shaped

import ptq
from ptq.recipes import AgentSpec, Task, continual, launch

REWARD_SCALE = 20.0  # The authors divide rewards by this, so their network learns V / 20.
LOGIT_SCALE = 10.0  # Undoes the factor that `ptq.PPO` applies to its network's logits.


class Tower(eqx.Module):
    """Three hidden layers of 256 leaky units."""

    layers: tuple[ptq.Dense, ...]

    def __init__(self, inputs: int, outputs: int, key: PRNGKeyArray) -> None:
        sizes = (inputs, 256, 256, 256, outputs)
        layers = []
        for index, layer_key in enumerate(jax.random.split(key, len(sizes) - 1)):
            # Equinox draws a layer as PyTorch does, and `Dense` holds it in the faster order.
            drawn = eqx.nn.Linear(sizes[index], sizes[index + 1], key=layer_key)
            dense = ptq.Dense(sizes[index], sizes[index + 1], layer_key)
            layers.append(ptq.replace(dense, weight=drawn.weight.T, bias=drawn.bias))
        self.layers = tuple(layers)

    def __call__(self, x: Float[Array, " inputs"]) -> Float[Array, " outputs"]:
        for layer in self.layers[:-1]:
            x = jax.nn.leaky_relu(layer(x), negative_slope=0.1)
        return self.layers[-1](x)


class PolicyAndValue(ptq.AbstractPermanent):
    policy: Tower
    value: Tower

    def values(self, obs: Shaped[ArrayLike, " obs"]) -> Float[Array, " outputs"]:
        obs = jnp.asarray(obs)
        return jnp.append(LOGIT_SCALE * self.policy(obs), REWARD_SCALE * self.value(obs))


def build_ppo(c: continual.Config, task: Task, key: PRNGKeyArray) -> ptq.PPO:
    policy_key, value_key = jax.random.split(key)
    tower = functools.partial(Tower, task.layout.size)
    network = PolicyAndValue(tower(task.num_actions, policy_key), tower(1, value_key))
    return ptq.PPO(network, optax.adam(c.lr), period=c.period, minibatches=c.period // 32, epochs=5)


@dataclass(frozen=True, kw_only=True)
class Config(continual.Config):
    extra_agents = (AgentSpec(name="published-ppo", build=build_ppo, settings=("lr",)),)

    agent: str = "published-ppo"
    period: int = 800


build = continual.build


def main() -> None:
    launch("published_ppo", Config, build)


if __name__ == "__main__":
    main()
