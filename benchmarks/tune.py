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
from collections.abc import Callable
from typing import Any

import numpy as np
import runtime

import ptq

Axis = list[dict[str, Any]]  # The choices for some settings.
Point = tuple[int, ...]  # The index of a choice on each axis.

REDRAW_CHANCE = 1 / 3
FINALISTS = 3
MOST_DRAWS = 10_000  # A small space runs out of new points.


def axis(names: str, *choices: Any) -> Axis:
    """The choices for one setting, or as tuples, for several that go together."""
    keys = names.split()
    if len(keys) == 1:
        return [{names: choice} for choice in choices]
    return [dict(zip(keys, choice, strict=True)) for choice in choices]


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


def is_given(choices: Axis, flags: list[str]) -> bool:
    """Whether a flag sets one of the settings of this axis."""
    return any("--" + name.replace("_", "-") in flags for name in choices[0])


def settings_at(point: Point, space: list[Axis]) -> dict[str, Any]:
    settings = {}
    for choices, index in zip(space, point, strict=True):
        settings |= choices[index]
    return settings


def late_return(played: dict[str, np.ndarray]) -> float:
    """The mean return of the episodes that ended in the last third of the rollouts."""
    first = 2 * len(played["done"]) // 3
    returns = played["return"][first:][played["done"][first:]]
    return float(returns.mean()) if returns.size > 0 else math.nan


def search(space: list[Axis], trials: int, score: Callable[[Point, int], float]) -> Point:
    """The best point found. `score(point, seed)` trains an agent."""
    rng = random.Random(0)
    scores: dict[Point, float] = {}
    for _ in range(MOST_DRAWS):
        if len(scores) == trials:
            break
        point = tuple(rng.randrange(len(choices)) for choices in space)
        if len(scores) >= trials // 2:
            best = max(scores, key=lambda tried: scores[tried])
            point = tuple(
                drawn if rng.random() < REDRAW_CHANCE else kept
                for drawn, kept in zip(point, best, strict=True)
            )
        if point not in scores:
            scores[point] = score(point, 0)
    finalists = sorted(scores, key=lambda tried: scores[tried])[-FINALISTS:]
    return max(finalists, key=lambda finalist: scores[finalist] + score(finalist, 1))


def main(args: list[str]) -> None:
    name, agent_name, trials, *flags = args
    runtime.tune_xla()
    runtime.use_compilation_cache()  # Trials that differ only in their rates share a program.
    recipe = importlib.import_module(f"ptq.recipes.{name}")
    base = ptq.recipes.parse(recipe.Config, [*flags, "--agent", agent_name])
    space = [choices for choices in SPACES[name, agent_name] if not is_given(choices, flags)]

    def score(point: Point, seed: int) -> float:
        settings = settings_at(point, space)
        config = dataclasses.replace(base, **settings)
        agent, env, key = ptq.recipes.start(config, recipe.build, seed)
        stepper = ptq.Stepper(agent, env, num_envs=config.num_envs, key=key)
        played = stepper.advance(config.steps // stepper.rollout_steps)
        result = late_return(played) if name == "craftax_online" else float(played["reward"].mean())
        print(f"{result:.4f} seed {seed} {json.dumps(settings)}", flush=True)
        return result if math.isfinite(result) else -math.inf

    best = search(space, int(trials), score)
    chosen = [json.dumps(choices[index]) for choices, index in zip(space, best, strict=True)]
    print("Best:", " ".join(chosen))


if __name__ == "__main__":
    main(sys.argv[1:])
