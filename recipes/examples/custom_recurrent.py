"""A permanent of your own that remembers its episode.

    python recipes/examples/custom_recurrent.py --steps 60000

In MemoryChain, a cue that is shown at the start says which action is rewarded at the end.
"""

from pathlib import Path

import jax
import jax.numpy as jnp
import optax
import tyro
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

import ptq


class LeakyMemory(ptq.AbstractRecurrentPermanent):
    """The carry is a running mean of learned features, from which an MLP reads the values."""

    encoder: ptq.Dense
    reader: ptq.PermanentMLP

    def __init__(self, obs_size: int, num_actions: int, width: int, key: PRNGKeyArray) -> None:
        encoder_key, reader_key = jax.random.split(key)
        self.encoder = ptq.Dense(obs_size, width, encoder_key)
        self.reader = ptq.PermanentMLP(
            width, num_actions, width, depth=1, input_norm="none", key=reader_key
        )

    def initial_carry(self) -> Float[Array, " width"]:
        return jnp.zeros_like(self.encoder.bias)

    def advance(
        self, carry: Float[Array, " width"], obs: ArrayLike
    ) -> tuple[Float[Array, " width"], Float[Array, " actions"]]:
        carry = 0.8 * carry + 0.2 * jnp.tanh(self.encoder(jnp.asarray(obs)))
        return carry, self.reader.values(carry)


def main(steps: int = 60_000, out: Path | None = None) -> None:
    """Learn MemoryChain, where chance earns 0 and the best policy 1."""
    env = ptq.envs.make("MemoryChain-bsuite")
    features = ptq.ColumnFeatures(range(env.obs_size))
    agent = ptq.PTQ(
        permanent=LeakyMemory(env.obs_size, env.num_actions, 32, jax.random.key(0)),
        transient=ptq.LinearTransient(features, env.num_actions),
        # This rule learns a recurrent permanent in sequences, here of 16 steps.
        consolidation=ptq.ReturnConsolidation(
            optax.adam(3e-3), period=64, minibatches=2, unroll_length=16
        ),
        transient_lr=0.01,
        exploration=ptq.EpsilonGreedy(0.2),
    )
    result = ptq.train(agent, env, steps=steps, out=out)
    print("Greedy return:", ptq.evaluate(result.agent, env, epsilon=0).summary["mean_return"])


if __name__ == "__main__":
    tyro.cli(main)
