"""What the speed benchmarks time on Craftax-Classic, and how.

All contenders are compiled first and then take turns, so that a machine's slow spells fall on all
of them. A ratio is the median over rounds of the ratio within a round.
"""

import importlib
import platform
import sys
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import runtime
from literal import Literal

import ptq
from ptq.recipes.craftax_online import Config, build

Runner = Callable[[int], Any]  # Runs that many rollouts, and returns arrays to wait for.

ENVS_PER_FRESH_WORLD = 16  # In the paper's benchmark.
TRIAL_STEPS = 256  # These are timed once, to choose the length of a contender's turn.


class Contender(NamedTuple):
    """A learner to time: `make(config)` gives its runner."""

    make: Callable[[Any], Runner]
    config: ptq.recipes.AgentConfig


class Ratio(NamedTuple):
    """The speed of one contender over that of another, and the least that it should be."""

    numerator: str
    denominator: str
    target: float


class Turn(NamedTuple):
    """What a compiled contender does in each round."""

    run: Runner
    rollouts: int
    steps: int


def ours(config: Config) -> Runner:
    """The loop that `ptq.train` runs."""
    agent, env = build(config, jax.random.key(0))
    stepper = ptq.Stepper(agent, env, num_envs=config.num_envs, key=jax.random.key(1))
    return stepper.advance


def repeated(rollout: Callable[[Any, jax.Array], Any], state: Any) -> Runner:
    """Any `rollout(state, key)` in a compiled loop that works in place, as ours does."""

    def body(_: jax.Array, carry: Any) -> Any:
        state, key = carry
        key, rollout_key = jax.random.split(key)
        return rollout(state, rollout_key), key

    def loop(carry: Any, rollouts: int) -> Any:
        return jax.lax.fori_loop(0, rollouts, body, carry)

    advance = jax.jit(loop, donate_argnums=0)
    # Each array is copied, since two leaves that share a buffer cannot both be donated.
    carry = jax.tree.map(lambda array: jnp.array(array, copy=True), (state, jax.random.key(1)))

    def run(rollouts: int) -> Any:
        nonlocal carry
        carry = advance(carry, rollouts)
        return carry

    return run


def game(auto_reset: bool, full: bool = False) -> Any:
    """Craftax's own environment, without ptq's adapter."""
    from craftax.craftax_env import make_craftax_env_from_name

    name = "Craftax-Symbolic-v1" if full else "Craftax-Classic-Symbolic-v1"
    return make_craftax_env_from_name(name, auto_reset=auto_reset)


def step_as_published(num_envs: int) -> Callable[..., Any]:
    """Craftax's auto-reset, or from 16 environments up, the paper's one fresh world for each 16."""
    num_fresh = num_envs // ENVS_PER_FRESH_WORLD
    env = game(auto_reset=num_fresh == 0)

    def step(key: jax.Array, worlds: Any, actions: jax.Array) -> tuple[Any, ...]:
        step_key, reset_key = jax.random.split(key)
        step_keys = jax.random.split(step_key, num_envs)
        obs, worlds, rewards, done, _ = jax.vmap(env.step)(step_keys, worlds, actions)
        if num_fresh > 0:
            fresh_obs, fresh_worlds = jax.vmap(env.reset)(jax.random.split(reset_key, num_fresh))
            choice = done.cumsum() % num_fresh  # Ended episodes take the fresh worlds in turn.

            def reset_if_done(fresh: jax.Array, stepped: jax.Array) -> jax.Array:
                return jax.vmap(jnp.where)(done, fresh[choice], stepped)

            obs = reset_if_done(fresh_obs, obs)
            worlds = jax.tree.map(reset_if_done, fresh_worlds, worlds)
        return obs, worlds, rewards, done

    return step


def literal(config: Config) -> Runner:
    """The paper's pseudocode, line by line."""
    agent, env = build(config, jax.random.key(0))
    assert isinstance(agent, ptq.PTQ)
    learner = Literal(config, agent)
    step = step_as_published(config.num_envs)
    worlds, obs = env.reset_batch(config.num_envs, jax.random.key(0))
    state = jax.jit(learner.start)(obs)
    return repeated(lambda carry, key: learner.rollout(step, carry, key), (state, worlds, obs))


def bare(config: Config) -> Runner:
    """Random actions and no learning: the ceiling."""
    env = ptq.envs.make("craftax-classic")

    def step(carry: Any, keys: jax.Array) -> tuple[Any, None]:
        worlds, obs_sum = carry
        actions = jax.random.randint(keys[0], (config.num_envs,), 0, env.num_actions)
        worlds, transition, _ = env.step_batch(worlds, actions, keys[1])
        # XLA would not compute observations that nothing used.
        return (worlds, obs_sum + transition.next_obs), None

    def rollout(carry: Any, key: jax.Array) -> Any:
        carry, _ = jax.lax.scan(step, carry, jax.random.split(key, (config.period, 2)))
        return carry

    return repeated(rollout, env.reset_batch(config.num_envs, jax.random.key(0)))


def memory_bound(config: Config) -> Runner:
    """Only the memory traffic that a rollout of PTQ-Memory needs, as the simplest passes.

    Acting reads the weights once for each step of the batch. A gradient step reads them in its
    forward and backward passes, and then reads and writes them and RAdam's two moments.
    """
    agent, _ = build(config, jax.random.key(0))
    assert isinstance(agent, ptq.PTQ)
    weights = sum(array.size for array in jax.tree.leaves(agent.permanent))
    traffic = weights * (config.period + 8 * config.minibatches)
    # An array as large as the weights and their moments, so that the caches help as much.
    passes = max(1, round(traffic / (2 * 3 * weights)))

    def rollout(array: jax.Array, _: jax.Array) -> jax.Array:
        return jax.lax.fori_loop(0, passes, lambda _, array: array + 1, array)

    # XLA's pass over a flat array of an odd length is several times slower than memory.
    rows = traffic // (2 * passes * config.width)
    return repeated(rollout, jnp.zeros((rows, config.width), jnp.float32))


def own_step(config: Config) -> Runner:
    """ptq's step of one environment."""
    env = ptq.envs.make(config.env)

    def step(state: Any, action: jax.Array, key: jax.Array) -> tuple[Any, jax.Array, jax.Array]:
        state, outcome = env.step(state, action, key)
        return state, outcome.obs, outcome.terminated

    return _one_world(step, env, config.period)


def package_step(config: Config) -> Runner:
    """The package's own step of one environment, which builds no world."""
    plain = game(auto_reset=False, full=config.env == "craftax")

    def step(state: Any, action: jax.Array, key: jax.Array) -> tuple[Any, jax.Array, jax.Array]:
        obs, state, _, done, _ = plain.step_env(key, state, action, plain.default_params)
        return state, obs, done

    return _one_world(step, ptq.envs.make(config.env), config.period)


def _one_world(step: Callable[..., Any], env: ptq.envs.AbstractEnvironment, period: int) -> Runner:
    """Random actions. Each episode starts in the same world, so that only steps are timed."""
    first, obs = env.reset(jax.random.key(0))

    def act(carry: Any, inputs: tuple[jax.Array, jax.Array]) -> tuple[Any, None]:
        state, obs_sum = carry
        state, obs, done = step(state, *inputs)
        state = jax.lax.cond(done, lambda: first, lambda: state)
        return (state, obs_sum + obs), None

    def rollout(carry: Any, key: jax.Array) -> Any:
        action_key, step_key = jax.random.split(key)
        actions = jax.random.randint(action_key, (period,), 0, env.num_actions)
        carry, _ = jax.lax.scan(act, carry, (actions, jax.random.split(step_key, period)))
        return carry

    return repeated(rollout, (first, obs))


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
    network = peer.agent.clone(hidden_layer_sizes=(config.width,) * config.depth)
    peer = peer.replace(agent=network)
    state = peer.init_state(jax.random.key(0))
    return repeated(lambda state, _: peer.train_iteration(state), state)


def seconds_for(run: Runner, rollouts: int) -> float:
    began = time.perf_counter()
    jax.block_until_ready(run(rollouts))
    return time.perf_counter() - began


def prepare(contender: Contender, seconds: float) -> Turn:
    """Compile a contender, and find how many rollouts take about that long."""
    run = contender.make(contender.config)
    seconds_for(run, 1)
    seconds_for(run, 0)  # A second call can compile again, as weak types settle.
    rollout_steps = contender.config.period * contender.config.num_envs
    trial = max(1, TRIAL_STEPS // rollout_steps)
    rollouts = max(1, round(trial * seconds / seconds_for(run, trial)))
    return Turn(run=run, rollouts=rollouts, steps=rollouts * rollout_steps)


def measure(
    contenders: Mapping[str, Contender], rounds: int, seconds: float
) -> dict[str, np.ndarray]:
    """Steps per second of each contender in each round. A turn lasts at least one rollout."""
    runtime.tune_xla()
    runtime.use_compilation_cache()
    turns: dict[str, Turn] = {}
    for name, contender in contenders.items():
        print(f"Compiling {name}...", file=sys.stderr)
        turns[name] = prepare(contender, seconds)

    rates = {name: np.zeros(rounds) for name in turns}
    for index in range(rounds):
        for name, turn in turns.items():
            rates[name][index] = turn.steps / seconds_for(turn.run, turn.rollouts)
    return rates


def summarise(rates: Mapping[str, np.ndarray], ratios: Mapping[str, Ratio]) -> dict[str, Any]:
    """Print and return the rates, and those ratios whose contenders were both measured."""
    results: dict[str, Any] = {"steps_per_second": {}, "ranges": {}}
    for name, values in rates.items():
        median = float(np.median(values))
        results["steps_per_second"][name] = round(median)
        print(f"{name:<22}{median:8,.0f} steps/s  ({min(values):,.0f}-{max(values):,.0f})")

    for name, ratio in ratios.items():
        if ratio.numerator not in rates or ratio.denominator not in rates:
            continue
        by_round = rates[ratio.numerator] / rates[ratio.denominator]
        low, median, high = np.quantile(by_round, [0, 0.5, 1]).round(3).tolist()
        results[name] = median
        results["ranges"][name] = [low, high]
        verdict = "met" if median >= ratio.target else "MISSED"
        print(f"{name:<22}{median:8.2f}  ({low:.2f}-{high:.2f})  target {ratio.target}: {verdict}")

    results["setup"] = {
        "rounds": len(next(iter(rates.values()))),
        "device": jax.devices()[0].device_kind,
        "machine": f"{platform.machine()}, {runtime.usable_cores()} cores",
        "jax": jax.__version__,
    }
    return results
