"""A consolidation rule of your own, whose replay has a column of its own.

    python recipes/examples/custom_replay.py --steps 20000

The paper's rule teaches the permanent each target once. This one stores them, and teaches a sample.
"""

from pathlib import Path
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
import tyro
from jaxtyping import Array, ArrayLike, PRNGKeyArray

import ptq


class StoredTargets(ptq.AbstractConsolidation):
    """Stores Q_P + Q_T beside each step, and fits the permanent to a sample of those."""

    optimizer: ptq.Optimizer
    replay: ptq.Replay
    period: int = eqx.field(static=True)

    def __init__(self, optimizer: ptq.Optimizer, obs_size: int, period: int) -> None:
        self.optimizer = optimizer
        self.replay = ptq.Replay(obs_size, capacity=512, extras={"target": jnp.float32(0)})
        self.period = period

    def init(
        self, permanent: ptq.AbstractPermanent, transient: ptq.AbstractTransient
    ) -> "StoredTargets":
        return ptq.replace(self, optimizer=self.optimizer.init(permanent))

    def __call__(
        self,
        permanent: ptq.AbstractPermanent,
        transient: ptq.AbstractTransient,
        rollout: ptq.Visits,
        steps: ArrayLike,
        key: PRNGKeyArray,
    ) -> tuple["StoredTargets", ptq.AbstractPermanent, ptq.AbstractTransient, dict[str, Array]]:
        outcome = rollout.aftermath
        assert outcome is not None  # PTQ always records it.
        newest = ptq.ReplayBatch(
            obs=rollout.obs,
            action=rollout.action,
            reward=outcome.reward,
            terminated=outcome.terminated,
            reached_obs=outcome.reached_obs,
            extras={"target": rollout.permanent_value + rollout.transient_values(transient)},
        )

        def add(replay: ptq.Replay, row: tuple[ptq.ReplayBatch, Array]) -> tuple[ptq.Replay, None]:
            step, truncated = row
            return replay.add(step, truncated), None

        replay, _ = jax.lax.scan(add, self.replay, (newest, outcome.truncated))
        minibatches = replay.get(replay.sample((4, 32), key))
        optimizer, permanent, metrics = self.optimizer.fit(permanent, loss, minibatches, steps)
        rule = ptq.replace(self, optimizer=optimizer, replay=replay)
        return rule, permanent, transient.decay(0.99), metrics


def loss(permanent: Any, batch: Any) -> tuple[Array, tuple[Any, dict[str, Array]]]:
    permanent, values = permanent.training_values(batch.obs)
    chosen = values[jnp.arange(len(values)), batch.action]
    error = 0.5 * jnp.square(chosen - batch.extras["target"]).mean()
    return error, (permanent, {"loss": error})


def main(steps: int = 20_000, out: Path | None = None) -> None:
    """Learn a maze whose observations are one-hot."""
    env = ptq.envs.maze()
    features = ptq.ColumnFeatures(range(env.obs_size))
    agent = ptq.PTQ(
        permanent=ptq.LinearPermanent(features, env.num_actions),
        transient=ptq.LinearTransient(features, env.num_actions),
        consolidation=StoredTargets(ptq.Optimizer(optax.sgd(0.3)), env.obs_size, period=32),
        transient_lr=0.5,
        gamma=0.95,
        exploration=ptq.EpsilonGreedy(0.2),
    )
    result = ptq.train(agent, env, steps=steps, out=out)
    print("Mean return:", result.summary["mean_return"])


if __name__ == "__main__":
    tyro.cli(main)
