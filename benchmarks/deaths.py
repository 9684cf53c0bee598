"""What kills a trained agent in Craftax-Classic, judged from each episode's last two observations.

    python benchmarks/deaths.py RUN...

Each run's first seed plays 25,000 frozen steps. A death counts under the first heading that fits.
"""

import collections
import sys
from typing import Any

import equinox as eqx
import jax
import numpy as np
import runtime

import ptq

STEPS = 25_000
EVALUATION = 0x6576616C  # `ptq.evaluate` folds this into its seed, to get worlds of its own.
LAVA = 14  # Craftax's number for that block.
# Cells of the view, as (row, column).
PLAYER = (3, 4)
BESIDE_PLAYER = ((2, 4), (4, 4), (3, 3), (3, 5))
NEEDS = {"drink": "thirst", "food": "hunger", "energy": "exhaustion"}

Facts = dict[Any, int]  # An observation, as `GridTokens.decode` gives it.


@eqx.filter_jit
def play(
    agent: ptq.AbstractAgent, env: ptq.envs.AbstractEnvironment, key: jax.Array
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Each step's observation before and after, and whether the agent died. It learns nothing."""

    def step(carry: Any, keys: jax.Array) -> tuple[Any, Any]:
        view, states, obs = carry
        actions = agent.act(view, keys[0])
        states, transition, _ = env.step_batch(states, actions, keys[1])
        view = agent.observe(view, transition)
        seen = obs[0], transition.reached_obs[0], transition.terminated[0]
        return (view, states, transition.next_obs), seen

    keys = jax.random.split(key, (STEPS + 1, 2))
    states, obs = env.reset_batch(1, keys[0, 0])
    _, seen = jax.lax.scan(step, (agent.observe_first(obs), states, obs), keys[1:])
    return seen


def beside_zombie(facts: Facts) -> bool:
    return any(("zombie", row, column) in facts for row, column in BESIDE_PLAYER)


def cause(before: Facts, after: Facts) -> str:
    """What killed the agent between these two observations."""
    row, column = PLAYER
    if after["block", row, column] == LAVA:
        return "lava"
    if beside_zombie(before) or beside_zombie(after):
        return "a zombie, asleep" if before["sleeping"] else "a zombie, awake"
    lacks = [name for need, name in NEEDS.items() if after[need] == 0]
    if lacks and before["health"] == 1:  # A lack costs one point of health at a time.
        return lacks[0]
    return "an arrow"


def main(runs: list[str]) -> None:
    runtime.tune_xla()
    runtime.use_compilation_cache()
    env = ptq.envs.CraftaxClassic()
    tokenizer = ptq.GridTokens(env.layout)
    tokenize = eqx.filter_jit(tokenizer)

    def facts_of(obs: np.ndarray) -> Facts:
        tokens, present = tokenize(obs)
        return tokenizer.decode(tokens, present)

    causes = collections.Counter[str]()
    for index, run in enumerate(runs):
        key = jax.random.fold_in(jax.random.key(index), EVALUATION)
        before, after, died = jax.device_get(play(ptq.load(run), env, key))
        for step in np.flatnonzero(died):
            causes[cause(before=facts_of(before[step]), after=facts_of(after[step]))] += 1

    print(f"{causes.total()} deaths")
    for name, count in causes.most_common():
        print(f"{count / causes.total():4.0%} {name}")


if __name__ == "__main__":
    main(sys.argv[1:])
