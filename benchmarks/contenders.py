"""What the speed benchmarks time on Craftax-Classic, and how.

All contenders are compiled first and then take turns, so that a machine's slow spells fall on all
of them. A ratio is the median over rounds of the ratio within a round.
"""

import importlib
import platform
import sys
import time
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
from literal import Literal

import ptq
from ptq.recipes.craftax_online import Config, build
from ptq.run.program import Program, Start
from ptq.system import caches, machine

Runner = Callable[[int], Any]  # Runs that many rollouts, and returns arrays to wait for.
Contender = tuple[Callable[[Config], Runner], Config]


def ours(config: Config) -> Runner:
    """The loop that `ptq.train` runs."""
    program = Program(
        [Start(*build(config, jax.random.key(0)), jax.random.key(1))], config.num_envs
    )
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


def game(auto_reset: bool) -> Any:
    from craftax.craftax_env import make_craftax_env_from_name

    return make_craftax_env_from_name("Craftax-Classic-Symbolic-v1", auto_reset=auto_reset)


def step_as_published(num_envs: int) -> Callable[..., Any]:
    """Craftax's auto-reset, or from 16 environments up, the paper's one fresh world for each 16."""
    worlds = game(auto_reset=num_envs < 16)

    def step(key: jax.Array, states: Any, actions: jax.Array) -> tuple[Any, ...]:
        step_key, reset_key = jax.random.split(key)
        stepped = jax.vmap(worlds.step)(jax.random.split(step_key, num_envs), states, actions)
        *batch, rewards, done, _ = stepped
        if num_envs >= 16:
            fresh = jax.vmap(worlds.reset)(jax.random.split(reset_key, num_envs // 16))
            turn = done.cumsum() % (num_envs // 16)
            choose = jax.vmap(jax.numpy.where)
            batch = jax.tree.map(lambda new, old: choose(done, new[turn], old), list(fresh), batch)
        return *batch, rewards, done

    return step


def literal(config: Config) -> Runner:
    agent, env = build(config, jax.random.key(0))
    assert isinstance(agent, ptq.PTQ)
    learner, step = Literal(config, agent), step_as_published(config.num_envs)
    worlds, obs = env.reset_batch(config.num_envs, jax.random.key(0))
    state = jax.jit(learner.start)(obs), worlds, obs
    return repeated(lambda state, key: learner.rollout(step, state, key), state)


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
        env=game(auto_reset=True),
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
    contenders: Mapping[str, Contender], rounds: int, seconds: float
) -> dict[str, np.ndarray]:
    """Steps per second of each contender in each round. A turn lasts at least one rollout."""
    machine.tune_xla()
    caches.use_compilation_cache()
    ready = {}
    for name, (make, config) in contenders.items():
        print(f"Compiling {name}...", file=sys.stderr)
        run, steps = make(config), config.period * config.num_envs
        seconds_for(run, 1)
        seconds_for(run, 0)  # A second call can compile again, as weak types settle.
        trial = max(1, 256 // steps)
        ready[name] = run, max(1, round(trial * seconds / seconds_for(run, trial))), steps
    rates = [
        [count * steps / seconds_for(run, count) for run, count, steps in ready.values()]
        for _ in range(rounds)
    ]
    return dict(zip(ready, np.transpose(rates), strict=True))


def summarise(
    rates: Mapping[str, np.ndarray], ratios: Mapping[str, tuple[str, str, float]]
) -> dict[str, Any]:
    """Print and return the rates and the ratios, each a (numerator, denominator, target)."""
    results: dict[str, Any] = {"steps_per_second": {}, "ranges": {}}
    for name, values in rates.items():
        results["steps_per_second"][name] = round(float(np.median(values)))
        print(
            f"{name:<22}{np.median(values):8,.0f} steps/s  ({min(values):,.0f}-{max(values):,.0f})"
        )
    for key, (top, bottom, target) in ratios.items():
        if top in rates and bottom in rates:
            low, middle, high = (
                np.quantile(rates[top] / rates[bottom], [0, 0.5, 1]).round(3).tolist()
            )
            results[key], results["ranges"][key] = middle, [low, high]
            verdict = "met" if middle >= target else "MISSED"
            print(f"{key:<22}{middle:8.2f}  ({low:.2f}-{high:.2f})  target {target}: {verdict}")
    results["setup"] = {
        "rounds": len(next(iter(rates.values()))),
        "device": jax.devices()[0].device_kind,
        "machine": f"{platform.machine()}, {machine.usable_cores()} cores",
        "jax": jax.__version__,
    }
    return results
