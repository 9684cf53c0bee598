"""The training time that one checkpoint of a large state costs.

    python benchmarks/saving.py

Two runs take the same steps, and one of them saves early on. The state is random numbers, which do
not compress.
"""

import tempfile

import jax
import optax
import tyro
from jaxtyping import Array, Float

import ptq

SECONDS_BETWEEN_SAVES = 120


class Laden(ptq.AbstractAgentWrapper):
    """An agent with a large array that only checkpoints touch."""

    agent: ptq.AbstractAgent
    load: Float[Array, " numbers"]

    def __init__(self, agent: ptq.AbstractAgent, load: Float[Array, " numbers"]) -> None:
        self.agent = agent
        self.load = load


def main(gigabytes: float = 2, steps: int = 2_000_000, rounds: int = 3) -> None:
    """Measure.

    Args:
        gigabytes: The size of the state.
        steps: Of each run, which must outlast the writing of a checkpoint.
        rounds: Turns that each run takes.
    """
    key = jax.random.key(0)
    env = ptq.envs.make("CartPole-v1")
    network = ptq.PermanentMLP(env.obs_size, env.num_actions, width=64, depth=2, key=key)
    load = jax.random.uniform(key, (int(gigabytes * 1e9) // 4,))
    agent = Laden(ptq.PQN(network, optax.adam(1e-3), period=32, minibatches=4), load)

    def seconds(keep_at: list[int]) -> float:
        with tempfile.TemporaryDirectory(dir=".") as out:
            summary = ptq.train(
                agent,
                env,
                steps=steps,
                out=out,
                checkpoint_every=steps,
                keep_at=keep_at,
                progress=False,
            ).summary
        return summary["steps"] / summary["steps_per_second"]

    for _ in range(rounds):
        plain = seconds(keep_at=[])
        lost = seconds(keep_at=[steps // 20]) - plain
        share = lost / (SECONDS_BETWEEN_SAVES + lost)
        print(f"A save adds {lost:.2f} s to {plain:.1f} s: {share:.1%} of a run at the usual rate")


if __name__ == "__main__":
    tyro.cli(main)
