"""Gradient steps per second of our TD3 and Stable-Baselines3's, in alternating rounds.

    pip install '.[bench]' && python benchmarks/td3_speed.py [WIDTHS ...]

Both have two critics without LayerNorm, batches of 100 and an actor step after every second critic
step, and learn from 1000 stored steps of Pendulum. Neither steps an environment while it is timed.
"""

import importlib
import statistics
import sys
import time
from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import runtime

import ptq
from ptq.recipes import gem_continuous

STEPS = 500  # Gradient steps in a turn.
STORED_STEPS = 1000
ROUNDS = 5
DEFAULT_WIDTHS = ["400,300", "256,256", "64,64"]


def ours(widths: str) -> Callable[[], object]:
    flags = ["--agent=td3", "--no-layer-norm", f"--width={widths}"]
    flags += [f"--minibatches={STEPS}", f"--learn-after={STORED_STEPS}"]
    config = ptq.recipes.parse(gem_continuous.Config, flags)
    agent, env, key = ptq.recipes.start(config, gem_continuous.build, seed=0)
    stepper = ptq.Stepper(agent, env, key=key)
    stepper.advance(STORED_STEPS // stepper.rollout_steps)
    agent = stepper.agent

    # TD3 takes all its gradient steps at the end of a rollout, from its replay alone.
    _, obs = env.reset_batch(1, key)
    _, view = agent.start(obs)
    records = jnp.zeros((agent.period, 1), bool)  # No task has ended.
    end_rollout = eqx.filter_jit(type(agent).end_rollout)
    return lambda: jax.block_until_ready(end_rollout(agent, view, records, key))


def theirs(widths: str) -> Callable[[], object]:
    model = importlib.import_module("stable_baselines3").TD3(
        "MlpPolicy",
        "Pendulum-v1",
        buffer_size=100_000,
        batch_size=100,
        learning_starts=STORED_STEPS,
        policy_kwargs={"net_arch": [int(width) for width in widths.split(",")]},
        seed=0,
    )
    model.learn(STORED_STEPS)
    return lambda: model.train(STEPS, batch_size=100)


def rate(run: Callable[[], object]) -> float:
    began = time.perf_counter()
    run()
    return STEPS / (time.perf_counter() - began)


def compare(widths: str) -> None:
    our_turn = ours(widths)
    their_turn = theirs(widths)
    our_turn()  # This compiles.
    their_turn()

    our_rates = []
    their_rates = []
    ratios = []
    for _ in range(ROUNDS):
        our_rates.append(rate(our_turn))
        their_rates.append(rate(their_turn))
        ratios.append(our_rates[-1] / their_rates[-1])
    print(
        f"{widths}: ptq {statistics.median(our_rates):,.0f}/s, "
        f"Stable-Baselines3 {statistics.median(their_rates):,.0f}/s, "
        f"ratio {statistics.median(ratios):.2f} ({min(ratios):.2f}-{max(ratios):.2f}), target >= 2"
    )


def main(sizes: list[str]) -> None:
    runtime.tune_xla()
    importlib.import_module("torch").set_num_threads(runtime.usable_cores())
    for widths in sizes or DEFAULT_WIDTHS:
        compare(widths)


if __name__ == "__main__":
    main(sys.argv[1:])
