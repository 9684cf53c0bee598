"""ptq's PQN beside that of purejaxql (Gallici et al., 2025), on Craftax-Classic.

    git clone https://github.com/mttga/purejaxql
    pip install --no-deps ./purejaxql  # It pins an older JAX, and both must run on the same one.
    pip install hydra-core safetensors wandb
    python benchmarks/peer_speed.py

Both have a 2x256 network with BatchRenorm and LayerNorm, RAdam and one-step targets. purejaxql uses
its optimistic resets, which build one world for every 16 environments at each step.
"""

import functools
import importlib
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import runtime
import tyro
from contenders import ENVS_PER_FRESH_WORLD, Ratio, ours, seconds_for, summarise

from ptq.recipes.craftax_online import Config


def peer_run(config: Config, rollouts: int) -> Callable[[Any], Any]:
    """A whole run of purejaxql, whose length is part of its compiled program."""
    steps = rollouts * config.period * config.num_envs
    settings = {
        "ENV_NAME": "Craftax-Classic-Symbolic-v1",
        "USE_OPTIMISTIC_RESETS": True,
        "OPTIMISTIC_RESET_RATIO": ENVS_PER_FRESH_WORLD,
        "TOTAL_TIMESTEPS": steps,
        "TOTAL_TIMESTEPS_DECAY": config.steps,
        "NUM_ENVS": config.num_envs,
        "TEST_NUM_ENVS": config.num_envs,
        "NUM_STEPS": config.period,
        "NUM_MINIBATCHES": config.minibatches,
        "NUM_EPOCHS": 1,
        "HIDDEN_SIZE": config.width,
        "NUM_LAYERS": config.depth,
        "NORM_INPUT": True,
        "NORM_TYPE": "layer_norm",
        "LR": config.lr,
        "MAX_GRAD_NORM": config.max_grad_norm,
        "GAMMA": config.gamma,
        "LAMBDA": 0,
        "EPS_START": config.epsilon_start,
        "EPS_FINISH": config.epsilon_end,
        "EPS_DECAY": 1,
        "WANDB_MODE": "disabled",
    }
    train = jax.jit(importlib.import_module("purejaxql.pqn_craftax").make_train(settings))
    return lambda _: train(jax.random.PRNGKey(0))


def compare(config: Config, steps: int, rounds: int) -> dict[str, np.ndarray]:
    """Each library's steps per second in each round, without the time that a run takes to start."""
    rollouts = max(1, steps // (config.period * config.num_envs))
    turns = {
        "ours": functools.partial(seconds_for, ours(config), rollouts),
        "peer": functools.partial(seconds_for, peer_run(config, rollouts), 0),
        "peer's start": functools.partial(seconds_for, peer_run(config, 0), 0),
    }
    seconds = {name: np.zeros(1 + rounds) for name in turns}
    for index in range(1 + rounds):  # The first round compiles.
        for name, turn in turns.items():
            seconds[name][index] = turn()

    taken = rollouts * config.period * config.num_envs
    return {
        f"pqn_{config.num_envs}": taken / seconds["ours"][1:],
        f"purejaxql_{config.num_envs}": taken / (seconds["peer"] - seconds["peer's start"])[1:],
    }


def main(num_envs: tuple[int, ...] = (2, 1024), steps: int = 2048, rounds: int = 5) -> None:
    """Measure.

    Args:
        num_envs: Up to 16 take 8 gradient steps per rollout, and more take 32, as in `scaling.py`.
        steps: Of each turn, which is at least one rollout.
        rounds: Turns that each library takes.
    """
    runtime.tune_xla()
    runtime.use_compilation_cache()
    rates = {}
    ratios = {}
    for count in num_envs:
        minibatches = 8 if count <= 16 else 32
        config = Config(agent="pqn", num_envs=count, minibatches=minibatches, width=256, depth=2)
        rates |= compare(config, steps=steps, rounds=rounds)
        ratios[f"pqn_vs_purejaxql_{count}"] = Ratio(f"pqn_{count}", f"purejaxql_{count}", target=1)
    summarise(rates, ratios)


if __name__ == "__main__":
    tyro.cli(main)
