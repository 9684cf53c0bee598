"""Plug a transient learner of your own into PTQ.

    python recipes/examples/custom_transient.py --steps 20000 --out runs/custom

`ptq.train` gives it logs, checkpoints and exact resume, with no change to the library.
"""

from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
import tyro
from custom_environment import Room
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

import ptq


class RandomFeatures(ptq.AbstractTransient):
    """Q_T(s, ·) = weights · φ(s), where φ is a fixed, sparse random projection of unit length."""

    projection: Float[Array, "obs features"]
    weights: Float[Array, "actions features"]

    def __init__(self, obs_size: int, features: int, num_actions: int, key: PRNGKeyArray) -> None:
        self.projection = jax.random.normal(key, (obs_size, features))
        self.weights = jnp.zeros((num_actions, features))

    def address(self, obs: ArrayLike) -> Float[Array, " features"]:
        """The costly step, which the agent does once per observation. Any pytree will do."""
        scores = jnp.asarray(obs) @ self.projection
        features = jax.nn.relu(scores - scores.mean() - scores.std())
        return features / jnp.maximum(jnp.linalg.norm(features), 1e-6)

    def get(self, address: Float[Array, " features"]) -> Float[Array, " actions"]:
        return self.weights @ address

    def update(self, address: Array, action: ArrayLike, step: ArrayLike) -> "RandomFeatures":
        return eqx.tree_at(lambda t: t.weights, self, self.weights.at[action].add(step * address))

    def decay(self, factor: ArrayLike) -> "RandomFeatures":
        return eqx.tree_at(lambda t: t.weights, self, factor * self.weights)

    def report(self) -> tuple["RandomFeatures", dict[str, Float[Array, ""]]]:
        """Optional. Each name becomes a column of metrics.csv."""
        return self, {"weight_norm": jnp.linalg.norm(self.weights)}


def main(steps: int = 20_000, out: Path | None = None, resume: bool = False) -> None:
    """Train PTQ in a room with random features as its transient."""
    net_key, feature_key, run_key = jax.random.split(jax.random.key(0), 3)
    env = ptq.envs.TimeLimit(Room(goal=(0, 0)), 50)
    agent = ptq.PTQ(
        permanent=ptq.PermanentMLP(env.obs_size, env.num_actions, width=64, depth=2, key=net_key),
        transient=RandomFeatures(env.obs_size, 256, env.num_actions, feature_key),
        consolidation=ptq.Consolidation(optax.radam(3e-4), period=32, minibatches=4, decay=0.95),
        transient_lr=0.3,
        gamma=0.9,
    )
    result = ptq.train(agent, env, steps=steps, num_envs=2, key=run_key, out=out, resume=resume)
    print("Mean return:", result.summary["mean_return"])


if __name__ == "__main__":
    tyro.cli(main)
