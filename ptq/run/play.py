"""Playing episodes outside a run folder."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array

from ptq._core.counter import join_words
from ptq._core.errors import RunError
from ptq._core.trees import scan
from ptq.run.program import Program, Start

_STEPS_PER_CALL = 1024  # Few, since the steps after the last episode's end are wasted.


class _Scene(NamedTuple):
    """All that goes from one watched step to the next."""

    agent: Any
    view: Any
    states: Any
    obs: Array


def play(start: Start, episodes: int, num_envs: int, max_steps: int) -> dict[str, np.ndarray]:
    """`return`, `length` and the `info` of some episodes, in the order in which they ended.

    Each environment has a fixed quota. Taking the first episodes to end would favour short ones.
    """
    program = Program([start], num_envs, num_devices=1)
    quota = np.full(num_envs, episodes // num_envs)
    quota[: episodes % num_envs] += 1
    rollouts = max(1, _STEPS_PER_CALL // program.rollout_steps)
    state = program.start()
    batches = []
    steps = 0
    while quota.any():
        if steps >= max_steps:
            raise RunError(f"{quota.sum()} of {episodes} episodes had not ended in {steps:,} steps")
        state, (trace,) = program.advance(state, rollouts)
        steps += rollouts * program.rollout_steps
        done = np.reshape(trace["done"], (-1, num_envs))
        counted = done & (done.cumsum(axis=0) <= quota)
        quota = quota - counted.sum(axis=0)
        high, low = trace["lengths"]
        columns = {"return": trace["returns"], "length": join_words(high, low)} | trace["info"]
        batches.append({name: np.reshape(x, done.shape)[counted] for name, x in columns.items()})
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}


def watch(
    start: Start, measure: Callable[[Any, Array, Any], dict[str, Array]], max_steps: int
) -> dict[str, Any]:
    """Each step of one episode: its `obs`, `action`, `reward` and `values`, which is `measure`."""

    @eqx.filter_jit
    def rollout(scene: _Scene, env: Any, key: Array) -> tuple[_Scene, Any]:
        def step(scene: _Scene, keys: Array) -> tuple[_Scene, Any]:
            act_key, step_key = keys
            actions = scene.agent.act(scene.view, act_key)
            states, transition, _ = env.step_batch(scene.states, actions, step_key)
            row = {
                "obs": scene.obs[0],
                "action": transition.action[0],
                "reward": transition.reward[0],
                "done": transition.done[0],
                "values": measure(scene.agent, scene.obs[0], scene.view),
            }
            agent, view, record = scene.agent.learn(scene.view, transition)
            return _Scene(agent, view, states, transition.next_obs), (record, row)

        keys = jax.random.split(key, (scene.agent.period + 1, 2))
        scene, (records, rows) = scan(step, scene, keys[1:])
        agent, view, _ = scene.agent.end_rollout(scene.view, records, keys[0, 0])
        return scene._replace(agent=agent, view=view), rows

    rollouts = math.ceil(max_steps / start.agent.period)
    keys = jax.random.split(start.key, 1 + rollouts)
    states, obs = start.env.reset_batch(1, keys[0])
    agent, view = start.agent.start(obs)
    scene = _Scene(agent, view, states, obs)
    blocks = []
    for key in keys[1:]:
        scene, rows = rollout(scene, start.env, key)
        blocks.append(jax.device_get(rows))
        if rows["done"].any():
            break
    steps = jax.tree.map(lambda *arrays: np.concatenate(arrays), *blocks)
    ends = np.flatnonzero(steps["done"][:max_steps])
    length = ends[0] + 1 if len(ends) else max_steps
    return jax.tree.map(lambda array: array[:length], steps)
