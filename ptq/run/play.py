"""Playing episodes outside a run folder."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array

from ptq._core.counter import join_words
from ptq._core.errors import RunError
from ptq._core.trees import scan
from ptq.run.program import Program, Start


def play(start: Start, episodes: int, num_envs: int, max_steps: int) -> dict[str, np.ndarray]:
    """`return`, `length` and the `info` of some episodes, in the order in which they ended.

    Each environment has a fixed quota. Taking the first episodes to end would favour short ones.
    """
    program = Program([start], num_envs, num_devices=1)
    quota = episodes // num_envs + (np.arange(num_envs) < episodes % num_envs)
    state, batches, steps = program.start(), [], 0
    rollouts = max(1, 1024 // program.rollout_steps)
    while quota.any():
        if steps >= max_steps:
            raise RunError(f"{quota.sum()} of {episodes} episodes had not ended in {steps:,} steps")
        state, (trace,) = program.advance(state, rollouts)
        steps += rollouts * program.rollout_steps
        done = np.reshape(trace["done"], (-1, num_envs))
        counted = done & (done.cumsum(axis=0) <= quota)
        quota = quota - counted.sum(axis=0)
        columns = {"return": trace["returns"], "length": join_words(*trace["lengths"])}
        columns |= trace["info"]
        batches.append({name: np.reshape(x, done.shape)[counted] for name, x in columns.items()})
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}


def watch(
    start: Start, measure: Callable[[Any, Array, Any], dict[str, Array]], max_steps: int
) -> dict[str, Any]:
    """Each step of one episode: its `obs`, `action`, `reward` and `values`, which is `measure`."""

    @eqx.filter_jit
    def advance(carry: Any, env: Any, key: Array) -> tuple[Any, Any]:
        def step(carry: Any, keys: Array) -> tuple[Any, Any]:
            agent, view, states, obs = carry
            states, t, _ = env.step_batch(states, agent.act(view, keys[0]), keys[1])
            row = {"obs": obs[0], "action": t.action[0], "reward": t.reward[0], "done": t.done[0]}
            row["values"] = measure(agent, obs[0], view)
            agent, view, record = agent.learn(view, t)
            return (agent, view, states, t.next_obs), (record, row)

        keys = jax.random.split(key, (carry[0].period + 1, 2))
        (agent, view, *world), (records, rows) = scan(step, carry, keys[1:])
        return (*agent.end_rollout(view, records, keys[0, 0])[:2], *world), rows

    keys = jax.random.split(start.key, 1 + -(-max_steps // start.agent.period))
    states, obs = start.env.reset_batch(1, keys[0])
    carry, blocks = (*start.agent.start(obs), states, obs), []
    for key in keys[1:]:
        carry, rows = advance(carry, start.env, key)
        blocks.append(jax.device_get(rows))
        if rows["done"].any():
            break
    steps = jax.tree.map(lambda *xs: np.concatenate(xs), *blocks)
    length = min(max_steps, 1 + np.flatnonzero(steps["done"]).min(initial=max_steps))
    return jax.tree.map(lambda x: x[:length], steps)
