"""Short runs that show whether a device can be trusted, and how fast it is."""

import contextlib
import dataclasses
import io
import tempfile
import time
from pathlib import Path
from typing import TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from ptq._core.arrays import Arrays
from ptq._core.branches import as_on_accelerator, on_cpu
from ptq._core.trees import replace
from ptq.cli import configured
from ptq.cli.config import RunConfig
from ptq.cli.configured import Build
from ptq.rules.replay import Replay, ReplayBatch
from ptq.run.program import Program
from ptq.store.checkpoints import Checkpoints

R = TypeVar("R", bound=RunConfig)


def gap_to_cpu(config: R, build: Build[R]) -> float:
    """How far the device's state is from a CPU's after a run: the largest over its arrays.

    A gap is the norm of the difference over that of the array, or 1 for whole numbers that differ.
    A machine with only a CPU compares the code that an accelerator would run with its own.
    """
    with jax.default_device(jax.devices("cpu")[0]):
        expected = _final_state(config, build)
    with as_on_accelerator():
        actual = _final_state(config, build)
    return float(np.max([_gap(actual[name], expected[name]) for name in expected]))


def resumes_exactly(config: R, build: Build[R]) -> bool:
    """Whether a run that is stopped half way and resumed ends as one that is not, bit for bit."""
    # A CPU needs no such flag, and without it can reuse the program that its speed is timed with.
    config = dataclasses.replace(config, deterministic_ops=not on_cpu(), resume=True)

    def digest(out: Path, steps: int) -> str:
        settings = dataclasses.replace(config, out=out, steps=steps)
        with contextlib.redirect_stderr(io.StringIO()):  # Its progress would bury the verdicts.
            return configured.run(settings, "selfcheck", build).summary["state_digest"]

    with tempfile.TemporaryDirectory() as folder:
        whole = digest(Path(folder, "whole"), config.steps)
        digest(Path(folder, "halves"), config.steps // 2)
        return digest(Path(folder, "halves"), config.steps) == whole


def steps_per_second(config: R, build: Build[R], seconds: float) -> float:
    """The speed of the compiled loop, summed over environments and seeds."""
    program = _program(config, build)
    state, _ = program.advance(program.start(), 0)  # This compiles.
    rollouts = 0
    count = 1
    began = time.perf_counter()
    while True:
        state, _ = program.advance(state, count)
        jax.block_until_ready(state)
        rollouts += count
        elapsed = time.perf_counter() - began
        if elapsed >= seconds:
            return rollouts * program.rollout_steps * config.num_seeds / elapsed
        # Calls as long as a run's, once it is known that they fit in the time that is left.
        fitting = int(rollouts * (seconds - elapsed) / elapsed)
        count = min(max(fitting, 1), program.capacity)


def seconds_to_save(num_bytes: int) -> tuple[float, float]:
    """The time to copy so many bytes of weights from the device, and then to write them.

    They are written under the working directory, where runs go by default.
    """
    weights = jax.random.normal(jax.random.key(0), (num_bytes // 4,)).block_until_ready()
    with tempfile.TemporaryDirectory(dir=".") as folder:
        checkpoints = Checkpoints(Path(folder))
        checkpoints.save(0, {"weights": np.zeros(1)}, [], {})  # The first is also read back.
        began = time.perf_counter()
        on_host = np.array(weights)
        copied = time.perf_counter()
        checkpoints.save(1, {"weights": on_host}, [], {})
        return copied - began, time.perf_counter() - copied


def replay_is_sound_past(elements: int) -> bool:
    """Whether a step that is stored past so many elements of a replay buffer is read back."""
    obs_size = 2**12
    place = elements // obs_size + 1
    obs = jax.random.bernoulli(jax.random.key(0), shape=(2, 1, obs_size)).astype(jnp.float32)
    no = jnp.zeros(1, bool)
    step = ReplayBatch(
        obs=obs[0],
        action=jnp.ones(1, jnp.int32),
        reward=jnp.ones(1),
        terminated=no,
        reached_obs=obs[1],
    )
    replay = Replay(obs_size, capacity=place + 2, as_bytes=True)
    replay = replace(replay, cursors=jnp.array([place], jnp.int32))
    replay = jax.jit(lambda replay: replay.add(step, truncated=no), donate_argnums=0)(replay)
    return bool(eqx.tree_equal(eqx.filter_jit(replay.get)(jnp.array([place])), step))


def _program(config: R, build: Build[R]) -> Program:
    return Program(
        configured.build_seeds(config, build),
        config.num_envs,
        deterministic_ops=config.deterministic_ops,
        float32_matmul=config.float32_matmul,
    )


def _final_state(config: R, build: Build[R]) -> Arrays:
    program = _program(dataclasses.replace(config, float32_matmul=True), build)
    state, _ = program.advance(program.start(), config.steps // program.rollout_steps)
    return jax.device_get(state)


def _gap(actual: np.ndarray, expected: np.ndarray) -> float:
    if np.array_equal(actual, expected):
        return 0.0
    if not np.issubdtype(expected.dtype, np.floating):
        return 1.0
    size = max(np.linalg.norm(actual), np.linalg.norm(expected))
    return float(np.linalg.norm(actual - expected) / size)
