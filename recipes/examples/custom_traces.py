"""A transient of your own that sees whole transitions, and keeps a state for each environment.

    python recipes/examples/custom_traces.py --steps 20000

`ptq.EligibilityTraces` gives traces to any transient. These are written out for a linear one.
"""

from pathlib import Path

import jax
import jax.numpy as jnp
import optax
import tyro
from jaxtyping import Array, ArrayLike, Float

import ptq


class LinearTraces(ptq.AbstractOnlineTransient):
    """Q_T(s, ·) = weights · s, with a replacing trace for each weight."""

    weights: Float[Array, "actions obs"]
    lambda_: float

    def address(self, obs: ArrayLike) -> Float[Array, " obs"]:
        return jnp.asarray(obs)

    def get(self, address: Float[Array, " obs"]) -> Float[Array, " actions"]:
        return self.weights @ address

    def decay(self, factor: ArrayLike) -> "LinearTraces":
        return ptq.replace(self, weights=factor * self.weights)

    def initial_carry(self) -> Float[Array, "actions obs"]:
        """One environment's traces. The agent returns to these when an episode ends."""
        return jnp.zeros_like(self.weights)

    def learn(
        self, carry: Float[Array, "envs actions obs"], step: ptq.TDStep
    ) -> tuple["LinearTraces", Float[Array, "envs actions obs"]]:
        chosen = jax.nn.one_hot(step.transition.action, len(self.weights))
        visited = chosen[:, :, None] * step.address[:, None, :]
        traces = jnp.maximum(step.gamma * self.lambda_ * carry, visited)
        change = step.lr * jnp.tensordot(step.error, traces, axes=1)
        return ptq.replace(self, weights=self.weights + change), traces


def main(steps: int = 20_000, out: Path | None = None) -> None:
    """Learn a maze whose observations are one-hot."""
    env = ptq.envs.maze()
    agent = ptq.PTQ(
        permanent=ptq.LinearPermanent(ptq.ColumnFeatures(range(env.obs_size)), env.num_actions),
        transient=LinearTraces(weights=jnp.zeros((env.num_actions, env.obs_size)), lambda_=0.8),
        consolidation=ptq.Consolidation(optax.sgd(0.1), period=32, minibatches=4, decay=0.99),
        transient_lr=0.3,
        gamma=0.95,
        exploration=ptq.EpsilonGreedy(0.2),
    )
    result = ptq.train(agent, env, steps=steps, out=out)
    print("Mean return:", result.summary["mean_return"])


if __name__ == "__main__":
    tyro.cli(main)
