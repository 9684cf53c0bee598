"""Steps per second on Craftax-Classic, for ptq and its baselines side by side.

    python benchmarks/throughput.py --json throughput.json

All contenders are compiled first and then take turns, so that a machine's slow spells fall on all
of them. A ratio is the median over rounds of the ratio within a round. The peer needs the `bench`
extra.
"""

import dataclasses
import importlib.util
import json
import os
import platform
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
import tyro
from literal import Literal

import ptq
from ptq.recipes.craftax_online import Config, build
from ptq.run import machine
from ptq.run.program import Program

Runner = Callable[[int], Any]  # Runs that many rollouts, and returns arrays to wait for.

# Key: (numerator, denominator, target).
RATIOS = {
    "small_vs_literal": ("memory", "literal", 4),
    "paper_vs_literal": ("memory_paper", "literal_paper", 2),
    "memory_vs_pqn": ("memory", "pqn", 0.85),
    "large_vs_small_table": ("memory_65536_bins", "memory", 0.8),
    "pqn_vs_peer": ("pqn", "rejax_pqn", 2),
}


def ours(config: Config) -> Runner:
    """The loop that `ptq.train` runs."""
    program = Program(*build(config, jax.random.key(0)), config.num_envs, jax.random.key(1))
    state = program.start()

    def run(rollouts: int) -> Any:
        nonlocal state
        for done in range(0, rollouts, program.capacity):
            state, _ = program.advance(state, min(program.capacity, rollouts - done))
        return state

    return run


def repeated(rollout: Callable[[Any, jax.Array], Any], state: Any) -> Runner:
    """Any `rollout(state, key)` in a compiled loop that works in place, as ours does."""

    def body(_: jax.Array, carry: Any) -> Any:
        key, rollout_key = jax.random.split(carry[1])
        return rollout(carry[0], rollout_key), key

    advance = jax.jit(lambda carry, n: jax.lax.fori_loop(0, n, body, carry), donate_argnums=0)
    carry = jax.tree.map(lambda x: jax.numpy.array(x, copy=True), (state, jax.random.key(1)))

    def run(rollouts: int) -> Any:
        nonlocal carry
        carry = advance(carry, rollouts)
        return carry

    return run


def auto_reset_game() -> Any:
    from craftax.craftax_env import make_craftax_env_from_name

    return make_craftax_env_from_name("Craftax-Classic-Symbolic-v1", auto_reset=True)


def literal(config: Config) -> Runner:
    agent, env = build(config, jax.random.key(0))
    assert isinstance(agent, ptq.PTQ)
    learner, game = Literal(config, agent), auto_reset_game()
    worlds, obs = env.reset_batch(config.num_envs, jax.random.key(0))
    state = jax.jit(learner.start)(obs), worlds, obs
    return repeated(lambda state, key: learner.rollout(game, state, key), state)


def bare(config: Config) -> Runner:
    """Random actions and no learning: the ceiling."""
    env = ptq.envs.make("craftax-classic")

    def step(state: Any, keys: jax.Array) -> tuple[Any, None]:
        actions = jax.random.randint(keys[0], (config.num_envs,), 0, env.num_actions)
        worlds, transition, _ = env.step_batch(state[0], actions, keys[1])
        return (worlds, state[1] + transition.next_obs), None  # The sum keeps rendering alive.

    return repeated(
        lambda state, key: jax.lax.scan(step, state, jax.random.split(key, (config.period, 2)))[0],
        env.reset_batch(config.num_envs, jax.random.key(0)),
    )


def rejax_pqn(config: Config) -> Runner:
    """rejax's PQN with our hidden layers and update count, on Craftax's auto-reset environment."""
    rejax = importlib.import_module("rejax")
    peer = rejax.PQN.create(
        env=auto_reset_game(),
        num_envs=config.num_envs,
        num_steps=config.period,
        num_minibatches=config.minibatches,
        num_epochs=1,
        learning_rate=config.lr,
        max_grad_norm=config.max_grad_norm,
    )
    peer = peer.replace(agent=peer.agent.clone(hidden_layer_sizes=(config.width,) * config.depth))
    return repeated(
        lambda state, _: peer.train_iteration(state), peer.init_state(jax.random.key(0))
    )


def seconds_for(run: Runner, rollouts: int) -> float:
    began = time.perf_counter()
    jax.block_until_ready(run(rollouts))
    return time.perf_counter() - began


def measure(
    runners: dict[str, Callable[[], Runner]], rounds: int, seconds: float
) -> dict[str, np.ndarray]:
    """Rollouts per second of each contender in each round."""
    ready = {}
    for name, make in runners.items():
        print(f"Compiling {name}...", file=sys.stderr)
        run = make()
        for _ in range(2):  # A second call can compile again, as weak types settle.
            seconds_for(run, 1)
        ready[name] = run, max(1, round(4 * seconds / seconds_for(run, 4)))
    rates = [
        [count / seconds_for(run, count) for run, count in ready.values()] for _ in range(rounds)
    ]
    return dict(zip(ready, np.transpose(rates), strict=True))


def main(json_file: Path | None, num_envs: int, rounds: int, seconds: float) -> None:
    machine.tune_xla()
    machine.use_compilation_cache()
    paper = Config(num_envs=num_envs)
    small = dataclasses.replace(paper, width=256, depth=2)
    runners = {
        "environment": lambda: bare(small),
        "memory": lambda: ours(small),
        "memory_65536_bins": lambda: ours(dataclasses.replace(small, num_bins=65_536)),
        "pqn": lambda: ours(dataclasses.replace(small, agent="pqn")),
        "literal": lambda: literal(small),
        "memory_paper": lambda: ours(paper),
        "literal_paper": lambda: literal(paper),
    }
    if importlib.util.find_spec("rejax"):
        runners["rejax_pqn"] = lambda: rejax_pqn(small)
    else:
        print("rejax is not measured: pip install '.[bench]'", file=sys.stderr)
    rates = {n: r * paper.period * num_envs for n, r in measure(runners, rounds, seconds).items()}

    results: dict[str, Any] = {"steps_per_second": {}, "ranges": {}}
    for name, values in rates.items():
        results["steps_per_second"][name] = round(float(np.median(values)))
        print(
            f"{name:<22}{np.median(values):8,.0f} steps/s  ({min(values):,.0f}-{max(values):,.0f})"
        )
    for key, (top, bottom, target) in RATIOS.items():
        if bottom in rates:
            low, middle, high = (
                np.quantile(rates[top] / rates[bottom], [0, 0.5, 1]).round(3).tolist()
            )
            results[key], results["ranges"][key] = middle, [low, high]
            verdict = "met" if middle >= target else "MISSED"
            print(f"{key:<22}{middle:8.2f}  ({low:.2f}-{high:.2f})  target {target}: {verdict}")
    results["setup"] = {
        "num_envs": num_envs,
        "rounds": rounds,
        "device": jax.devices()[0].device_kind,
        "machine": f"{platform.machine()}, {os.cpu_count()} cores",
        "jax": jax.__version__,
    }
    if json_file:
        json_file.write_text(json.dumps(results, indent=2) + "\n")


@dataclasses.dataclass
class Flags:
    """Measure steps per second on Craftax-Classic."""

    json: Path | None = None
    """Where to write the results."""
    num_envs: int = 2
    """Parallel environments."""
    rounds: int = 9
    """Turns that each contender takes."""
    seconds: float = 1.5
    """About how long a turn lasts."""


if __name__ == "__main__":
    main(*dataclasses.astuple(tyro.cli(Flags)))
