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

import ptq
from ptq._core.trees import scan
from ptq.agents.frozen import for_evaluation
from ptq.run.evaluate import evaluation_key
from ptq.system import caches, machine

STEPS, LAVA = 25_000, 14
BESIDE = (2, 4), (4, 4), (3, 3), (3, 5)
NEEDS = {"drink": "thirst", "food": "hunger", "energy": "exhaustion"}


@eqx.filter_jit
def play(agent: ptq.AbstractAgent, env: ptq.envs.AbstractEnvironment, key: jax.Array) -> Any:
    """Each step's observation before and after, and whether the agent died."""

    def step(carry: Any, keys: jax.Array) -> tuple[Any, Any]:
        view, states, obs = carry
        states, t, _ = env.step_batch(states, agent.act(view, keys[0]), keys[1])
        ahead = agent.learn(view, t)[1], states, t.next_obs
        return ahead, (obs[0], t.reached_obs[0], t.terminated[0])

    keys = jax.random.split(key, (STEPS + 1, 2))
    states, obs = env.reset_batch(1, keys[0, 0])
    return scan(step, (agent.start(obs)[1], states, obs), keys[1:])[1]


def cause(before: dict[Any, int], after: dict[Any, int]) -> str:
    if after["block", 3, 4] == LAVA:
        return "lava"
    if any(("zombie", *cell) in facts for cell in BESIDE for facts in (before, after)):
        return "a zombie, asleep" if before["sleeping"] else "a zombie, awake"
    lacks = [name for need, name in NEEDS.items() if after[need] == 0]
    # A lack costs one point of health at a time.
    return lacks[0] if lacks and before["health"] == 1 else "an arrow"


def main(*runs: str) -> None:
    machine.tune_xla()
    caches.use_compilation_cache()
    env, causes = ptq.envs.CraftaxClassic(), collections.Counter[str]()
    tokenizer = ptq.GridTokens(env.layout)
    tokenize = eqx.filter_jit(tokenizer)
    for index, run in enumerate(runs):
        agent = for_evaluation(ptq.load(run), "frozen", None)
        *pair, died = map(np.asarray, play(agent, env, evaluation_key(index)))
        for step in np.flatnonzero(died):
            causes[cause(*(tokenizer.decode(*tokenize(obs[step])) for obs in pair))] += 1
    print(f"{causes.total()} deaths")
    for name, count in causes.most_common():
        print(f"{count / causes.total():4.0%} {name}")


if __name__ == "__main__":
    main(*sys.argv[1:])
