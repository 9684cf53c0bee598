"""The one training loop."""

import contextlib
import json
import signal
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from ptq._checks import as_size
from ptq._errors import RunError
from ptq.agents.base import AbstractAgent
from ptq.envs.base import AbstractEnvironment
from ptq.run import machine
from ptq.run.arrays import Arrays, describe
from ptq.run.folder import ADJUSTABLE, RunFolder, refuse_changes
from ptq.run.ledger import Ledger
from ptq.run.program import Program
from ptq.run.progress import Progress, notice

_SECONDS_PER_CALL = 1.0  # How long a signal or the progress bar may have to wait.
_SECONDS_PER_CHECKPOINT = 120.0


@dataclass(frozen=True)
class RunResult:
    """A finished run: the trained agent, the contents of `summary.json`, and the run folder."""

    agent: AbstractAgent
    summary: dict[str, Any]
    out: Path


def train(
    agent: AbstractAgent,
    env: AbstractEnvironment,
    *,
    steps: int | float,
    num_envs: int = 1,
    key: PRNGKeyArray | None = None,
    seed: int = 0,
    out: str | Path | None = None,
    resume: bool = False,
    checkpoint_every: int | float | None = None,
    keep_checkpoints: int = 3,
    log_every: int | float = 10_000,
    config: Mapping[str, Any] | None = None,
    cache_trace: bool = False,
    progress: bool = True,
) -> RunResult:
    """Train an agent, with logs and checkpoints in a run folder.

    On SIGINT or SIGTERM it saves, then raises `KeyboardInterrupt` or `SystemExit`.

    Args:
        agent: The agent as built. It is left as it is, and the run uses its device.
        env: The environment.
        steps: Steps summed over environments, rounded up to whole rollouts.
        num_envs: Parallel environments.
        key: The source of all randomness in the run. By default it is made from `seed`.
        seed: What the logs hold in their `seed` column.
        out: The run folder. By default a new one under `runs/`.
        resume: Continue the run in `out`, or start it if there is none.
        checkpoint_every: Steps between checkpoints. By default, two minutes' worth.
        keep_checkpoints: How many checkpoints to keep.
        log_every: Steps between rows of `metrics.csv`.
        config: More settings to store in `config.json`. They may not change on resume.
        cache_trace: Keep the traced loop on disk, so that a resume starts sooner. Only for a
            script whose source files and `config` decide the agent and the environment in full.
        progress: Show progress on standard error.

    Raises:
        ConfigError: A setting or the folder cannot be used. Nothing stored has been changed.
        RunError: Values turned non-finite, or something could not be saved.
    """
    settings = json.loads(json.dumps(dict(config or {}), default=str, allow_nan=False)) | {
        "steps": as_size("steps", steps),
        "num_envs": (num_envs := as_size("num_envs", num_envs)),
        "seed": (seed := as_size("seed", seed, low=0)),
        "checkpoint_every": None
        if checkpoint_every is None
        else as_size("checkpoint_every", checkpoint_every),
        "keep_checkpoints": as_size("keep_checkpoints", keep_checkpoints),
        "log_every": as_size("log_every", log_every),
    }
    folder = RunFolder(out)
    folder.inspect(resume)
    machine.use_compilation_cache()
    key = jax.random.key(seed) if key is None else key
    parts = describe("agent", agent) | describe("env", env)
    parts["key"] = str(np.asarray(jax.random.key_data(key)).tolist())
    rollout_steps = agent.period * num_envs
    total = -(-settings["steps"] // rollout_steps) * rollout_steps
    say = notice if progress else lambda message: None

    began = time.monotonic()
    fixed = {name: value for name, value in settings.items() if name not in (*ADJUSTABLE, "seed")}
    identity = [fixed, parts | {"key": str(key.dtype)}] if cache_trace else None
    program = Program(agent, env, num_envs, key, identity)
    with folder.claim(resume) as stored, _reporting_write_errors(folder):
        ledger, state = Ledger(folder, program.trace, settings), None
        if stored is not None:
            refuse_changes(stored["config"], settings)
            refuse_changes(stored["parts"], parts)
            with ThreadPoolExecutor(1) as pool:
                if stored["config"].get("steps") != settings["steps"] or not ledger.finished:
                    # Loading the compiled loop takes seconds, so it overlaps the restore.
                    pool.submit(program.compile)
                state = ledger.restore(program.state, total)
        folder.write_config(settings, parts, program.device)
        action = "Starting" if state is None else f"Resuming at step {ledger.step:,} in"
        say(f"{action} {folder.path}")
        if ledger.step < total:
            say("Compiling, which can take a minute the first time...")
            program.compile()
        if state is None:
            state = program.start()
            ledger.logs.begin()
        ledger.seconds["compiling"] += time.monotonic() - began
        ledger.save(state)
        with contextlib.closing(Progress(ledger.step, total, progress)) as bar:
            state = _run(program, state, ledger, total, settings["checkpoint_every"], bar)
        return RunResult(program.agent(state), ledger.finish(state, env), folder.path)


def _run(
    program: Program,
    state: Arrays,
    ledger: Ledger,
    total: int,
    checkpoint_every: int | None,
    bar: Progress,
) -> Arrays:
    per_rollout = program.rollout_steps
    interval = -(-(checkpoint_every or total) // per_rollout) * per_rollout
    count = 1
    with machine.deferred_signals() as signals:
        saved_at = clock = time.monotonic()
        while ledger.step < total and not signals:
            due = min(total, (ledger.step // interval + 1) * interval)
            rollouts = min(count, (due - ledger.step) // per_rollout)
            began = time.monotonic()
            state, trace = program.advance(state, rollouts)
            ledger.record(trace, rollouts)
            now = time.monotonic()
            ledger.seconds["training"] += now - clock
            clock = now
            pace = rollouts * _SECONDS_PER_CALL / max(now - began, 1e-6)
            count = max(1, min(int(pace), program.capacity))
            bar.update(ledger.step, ledger.logs.recent_return)
            overdue = checkpoint_every is None and now - saved_at > _SECONDS_PER_CHECKPOINT
            if ledger.step == due or overdue:
                ledger.save(state)
                saved_at = now
        ledger.save(state)
    if signals:
        name = signal.Signals(signals[0]).name
        notice(f"{name}: saved step {ledger.step:,} in {ledger.folder.path}; resume to continue")
        raise KeyboardInterrupt if signals[0] == signal.SIGINT else SystemExit(128 + signals[0])
    return state


@contextlib.contextmanager
def _reporting_write_errors(folder: RunFolder) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RunError(f"could not write to {folder.path}: {error}") from error
