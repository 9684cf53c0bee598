"""Search an agent's settings for the highest score. Every agent gets the same search.

    python benchmarks/tune.py image_mdp pqn 10 --preset small --data FOLDER

The arguments are a recipe, an agent, a number of trials and the recipe's flags. A setting that is
given as a flag is not searched. The first half of the trials are drawn at random, and each of the
rest redraws some settings of the best so far. All use seed 0. The three best are then run on seed 1
too, and the best mean wins. The score is the lifetime reward. On Craftax, where short lives earn
the most per step, it is the mean return over the last third of the steps.
"""

import dataclasses
import importlib
import json
import math
import random
import sys
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp

from ptq._core.trees import scan
from ptq.cli import cli, configured
from ptq.cli.config import flag
from ptq.run import loop
from ptq.system import caches


def axis(names: str, *rows: Any) -> list[dict[str, Any]]:
    """The choices for one setting, or for several that go together."""
    keys = names.split()
    return [dict(zip(keys, row if len(keys) > 1 else [row], strict=True)) for row in rows]


LR = axis("lr", 3e-5, 1e-4, 3e-4, 1e-3, 3e-3)
NORM = axis("input_norm", "running")
ALPHA = axis("transient_lr", 0.1, 0.25, 0.5, 1.0, 1.5)
DECAY = axis("decay", 0.7, 0.9, 0.97, 0.99, 1.0)
RHO = axis("rho", 0.25, 0.5, 0.75, 0.9)
IMAGE_ROLLOUT = axis("period minibatches", (32, 4), (8, 1), (4, 1))
IMAGE_MEMORY = [
    axis("num_tables band_length num_bins num_slots rho", (32, 2, 1024, 2, 0.5)),
    axis("active_features", 0.15, 0.2, 0.25),
    axis("transient_lr", 1.5, 2.0, 2.5),
    axis("decay", 0.9, 0.95, 0.98),
]
GAME_ROLLOUT = axis("period minibatches", (32, 2), (16, 1))
GAME_BANDS = axis("num_tables band_length num_bins", (2, 128, 2048), (16, 16, 2048))
GAME_REPLAY = axis("period minibatches batch_size", (16, 1, 32))
CRAFTAX = [axis("q_lambda", 0.3, 0.6, 0.8), axis("gamma", 0.85, 0.9, 0.95)]
CRAFTAX_LR = axis("lr lr_end", (5e-4, 5e-5), (1e-3, 1e-4), (2e-3, 2e-4), (4e-3, 4e-4))
CRAFTAX_ROLLOUT = axis("period minibatches epochs", (256, 2, 4), (1024, 8, 4))
CRAFTAX_NOISE = [
    axis("temperature temperature_end", (0.01, 0.003), (0.03, 0.01), (0.06, 0.02)),
    axis("epsilon_start", 0.03, 0.1, 0.3),
]
WIDE = [axis("q_lambda", 0.15, 0.3, 0.6, 0.8), axis("gamma", 0.8, 0.85, 0.9, 0.95)]
WIDE_NETWORK = [
    CRAFTAX_LR + axis("lr lr_end", (8e-3, 8e-4)),
    CRAFTAX_ROLLOUT + axis("period minibatches epochs", (1024, 8, 8)),
    axis("weight_decay", 0.0, 0.01, 0.1),
]
WIDE_NOISE = [
    CRAFTAX_NOISE[0] + axis("temperature temperature_end", (0.1, 0.02)),
    axis("epsilon_start", 0.01, 0.03, 0.1, 0.3),
]
SPACES = {
    ("craftax_online", "pqn"): [*WIDE, *WIDE_NETWORK, *WIDE_NOISE],
    ("craftax_online", "ptq-memory"): [
        *CRAFTAX,
        CRAFTAX_LR,
        CRAFTAX_ROLLOUT,
        *CRAFTAX_NOISE,
        axis("transient_lr decay", (0.05, 0.999), (0.1, 0.9), (0.3, 0.5)),
    ],
    ("craftax_online", "ppo"): [*WIDE, *WIDE_NETWORK, axis("entropy", 0.003, 0.01, 0.02, 0.04)],
    ("craftax_online", "stream-q"): [*WIDE, axis("kappa", 0.1, 0.25, 0.5, 1.0, 2.0), *WIDE_NOISE],
    ("image_mdp", "pqn"): [LR[1:4], NORM, IMAGE_ROLLOUT, axis("q_lambda", None, 0.2)],
    ("image_mdp", "ptq-memory"): [LR[1:4], NORM, IMAGE_ROLLOUT, *IMAGE_MEMORY],
    ("continual_minatar", "pqn"): [LR[1:], GAME_ROLLOUT, axis("q_lambda", 0.0, 0.4, 0.65, 0.9)],
    ("continual_minatar", "ptq-memory"): [LR[1:], GAME_ROLLOUT, GAME_BANDS, ALPHA, DECAY, RHO],
    ("continual_minatar", "dqn"): [LR[1:], GAME_REPLAY, axis("target_every", 250, 1000, 4000)],
    ("continual_minatar", "pt-dqn"): [
        axis("transient_lr", 1e-4, 3e-4, 1e-3, 3e-3),
        axis("lr", 1e-8, 1e-4, 1e-3, 1e-2),
        axis("decay", 0.75, 0.95),
        GAME_REPLAY,
        axis("target_every", 1000),
        axis("consolidate_every", 3200),
    ],
}


@eqx.filter_jit
def scores_of(start: Any, num_envs: int, steps: int) -> tuple[jax.Array, jax.Array]:
    """The lifetime reward, and the mean return over the last third."""

    def advance(state: Any, _: Any) -> tuple[Any, Any]:
        state, trace = loop.rollout(state, start.env)
        done = trace["done"]
        return state, (trace["metrics"]["reward"], trace["returns"].sum(where=done), done.sum())

    state = loop.initial_state(start.agent, start.env, num_envs, start.key)
    rollouts = steps // (start.agent.period * num_envs)
    rewards, returns, episodes = scan(advance, state, jnp.arange(rollouts))[1]
    return rewards.mean(), returns[-rollouts // 3 :].sum() / episodes[-rollouts // 3 :].sum()


def main(name: str, agent: str, trials: str, *flags: str) -> None:
    recipe = importlib.import_module(f"ptq.recipes.{name}")
    space = [axis for axis in SPACES[name, agent] if not {*map(flag, axis[0])} & {*flags}]
    base, draws = cli.parse(recipe.Config, name, [*flags, "--agent", agent]), random.Random(0)
    caches.use_compilation_cache()

    def score(point: tuple[int, ...], seed: int) -> float:
        chosen = {
            k: x for choices, i in zip(space, point, strict=True) for k, x in choices[i].items()
        }
        c = dataclasses.replace(base, **chosen)
        both = scores_of(configured.start_of(c, recipe.build, seed), c.num_envs, c.steps)
        reward = float(both[name == "craftax_online"])
        print(f"{reward:.4f} seed {seed} {json.dumps(chosen)}", flush=True)
        return reward if math.isfinite(reward) else -math.inf

    scores: dict[tuple[int, ...], float] = {}
    for _ in range(10_000):  # A small space runs out of new points.
        point = tuple(draws.randrange(len(choices)) for choices in space)
        if len(scores) >= int(trials) // 2:
            best = max(scores, key=scores.__getitem__)
            point = tuple(
                new if draws.random() < 1 / 3 else old for new, old in zip(point, best, strict=True)
            )
        if point not in scores and len(scores) < int(trials):
            scores[point] = score(point, 0)
    finalists = sorted(scores, key=scores.__getitem__)[-3:]
    best = max(finalists, key=lambda point: scores[point] + score(point, 1))
    print("Best:", *(json.dumps(choices[i]) for choices, i in zip(space, best, strict=True)))


if __name__ == "__main__":
    main(*sys.argv[1:])
