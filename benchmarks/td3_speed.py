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

from ptq._core.trees import scan
from ptq.cli import cli, configured
from ptq.recipes import gem_continuous
from ptq.run import loop
from ptq.system import machine

STEPS = 500


def ours(widths: str) -> Callable[[], object]:
    flags = f"--agent td3 --no-layer-norm --width {widths} --minibatches {STEPS} --learn-after 1000"
    config = cli.parse(gem_continuous.Config, "gem_continuous", flags.split())
    agent, env, key = configured.start_of(config, gem_continuous.build, 0)
    state = loop.initial_state(agent, env, 1, key)
    state = scan(lambda state, _: loop.rollout(state, env), state, jnp.arange(10))[0]
    learn, records = eqx.filter_jit(type(agent).end_rollout), jnp.zeros((100, 1), bool)
    return lambda: jax.block_until_ready(learn(state.agent, state.view, records, key))


def theirs(widths: str) -> Callable[[], object]:
    model = importlib.import_module("stable_baselines3").TD3(
        "MlpPolicy",
        "Pendulum-v1",
        buffer_size=100_000,
        batch_size=100,
        learning_starts=1000,
        policy_kwargs={"net_arch": [int(width) for width in widths.split(",")]},
        seed=0,
    )
    model.learn(1000)
    return lambda: model.train(STEPS, batch_size=100)


def rate(run: Callable[[], object]) -> float:
    began = time.perf_counter()
    run()
    return STEPS / (time.perf_counter() - began)


def main(*sizes: str) -> None:
    importlib.import_module("torch").set_num_threads(machine.usable_cores())
    for widths in sizes or ("400,300", "256,256", "64,64"):
        runs = ours(widths), theirs(widths)
        _, *rounds = ([rate(run) for run in runs] for _ in range(6))  # The first compiles.
        low, *_, high = ratios = sorted(a / b for a, b in rounds)
        own, other = (statistics.median(rates) for rates in zip(*rounds, strict=True))
        print(
            f"{widths}: ptq {own:,.0f}/s, Stable-Baselines3 {other:,.0f}/s, "
            f"ratio {statistics.median(ratios):.2f} ({low:.2f}-{high:.2f}), target >= 2"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
