"""Training in a run folder."""

import contextlib
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jax
from jaxtyping import PRNGKeyArray

from ptq.agents.base import AbstractAgent
from ptq.analysis.notebook import result_html
from ptq.envs.base import AbstractEnvironment
from ptq.run.callbacks import Callback
from ptq.run.drive import drive
from ptq.run.loggers import AbstractLogger
from ptq.run.options import EVAL_EPISODES, Options, Summarize
from ptq.run.plan import make_plan
from ptq.run.writer import RunWriter
from ptq.system.signals import deferred_signals


@dataclass(frozen=True)
class RunResult:
    """A finished run: the trained agent, the contents of `summary.json`, and the run folder.

    `agents` holds the agent of each seed, and `agent` is the first of them. In a notebook it shows
    itself as its summary and its learning curve.
    """

    agent: AbstractAgent = field(repr=False)
    summary: dict[str, Any]
    out: Path
    agents: tuple[AbstractAgent, ...] = field(default=(), repr=False)

    def _repr_html_(self) -> str:
        return result_html(self.out, self.summary)


def train(
    agent: AbstractAgent | Sequence[AbstractAgent],
    env: AbstractEnvironment | Sequence[AbstractEnvironment],
    *,
    steps: int | float,
    num_envs: int = 1,
    key: PRNGKeyArray | Sequence[PRNGKeyArray] | None = None,
    seed: int = 0,
    num_seeds: int | None = None,
    num_devices: int | None = None,
    out: str | Path | None = None,
    resume: bool = False,
    init_from: str | Path | None = None,
    checkpoint_every: int | float | None = None,
    keep_checkpoints: int = 3,
    log_every: int | float = 10_000,
    loggers: Sequence[AbstractLogger] = (),
    config: Mapping[str, Any] | None = None,
    summarize: Summarize | None = None,
    progress: bool = True,
    deterministic_ops: bool = False,
    float32_matmul: bool = False,
    callbacks: Sequence[Callback] = (),
    callback_every: int | float | None = None,
    eval_every: int | float | None = None,
    eval_episodes: int = EVAL_EPISODES,
    eval_steps: int | float | None = None,
    eval_epsilon: float | None = None,
    only_task: int | None = None,
    fork: str | Path | None = None,
    keep_at: Sequence[int | float] = (),
    allow_inexact_resume: bool = False,
) -> RunResult:
    """Train an agent, with logs and checkpoints in a run folder.

    On SIGINT or SIGTERM it saves, then raises `KeyboardInterrupt` or `SystemExit`. After
    `jax.distributed.initialize`, every process makes the same call, and the first writes.

    Args:
        agent: The agent as built, or one for each seed. It is left as it is.
        env: The environment, or one for each seed.
        steps: Steps of each seed, summed over environments and rounded up to whole rollouts.
        num_envs: Parallel environments.
        key: The source of all randomness, or one for each seed. By default made from the seeds.
        seed: The first seed, as the logs name it.
        num_seeds: How many seeds run side by side. By default, one for each agent given.
        num_devices: Devices to shard the seeds over, or the environments of a single seed. By
            default as many as the seeds divide among. A run on one stays on its agent's device.
        out: The run folder. By default a new one under `runs/`.
        resume: Continue the run in `out`, or start it if there is none.
        init_from: `RUN` or `RUN@STEP`, whose weights this run starts with. All else starts fresh.
        checkpoint_every: Steps between checkpoints. By default, two minutes' worth.
        keep_checkpoints: How many checkpoints to keep.
        log_every: Steps between rows of `metrics.csv`.
        loggers: Dashboards to feed, besides the CSV files.
        config: More settings to store in `config.json`. They may not change on resume, except
            `label`, which names the run in reports.
        summarize: `summarize(agent, env)` gives named numbers for `summary.json`, from each seed's
            trained agent.
        progress: Show progress on standard error.
        deterministic_ops: On a GPU, use only kernels that repeat bit for bit, as an exact resume
            needs. They are slower. A CPU always repeats.
        float32_matmul: Multiply matrices in float32, as a CPU does. An accelerator otherwise
            rounds the factors to fewer bits.
        callbacks: Each is called as `callback(step, agent)` for each seed, from step 0. It may also
            take `seed`, `env` and `previous`, the agent one rollout earlier. It returns `None`, or
            numbers for `metrics.csv` with the same names every time, or raises `StopTraining`.
        callback_every: Steps between their calls. By default `log_every`.
        eval_every: Steps between evaluations on every task, which go to `evaluations.csv`.
        eval_episodes: Episodes in an evaluation of one task.
        eval_steps: Where an evaluation's episode is cut. By default 100,000, or 1,000 if it never
            ends.
        eval_epsilon: The chance of a random action in evaluations. By default they explore as
            training.
        only_task: Train on this one of the environment's tasks, as forward transfer needs.
        fork: `RUN` or `RUN@STEP`, whose whole state and logs this run goes on from. The agent must
            be built as that one was, apart from its real-valued hyperparameters. `steps` counts the
            parent's too.
        keep_at: Steps, rounded up to whole rollouts, whose checkpoints are kept for good.
        allow_inexact_resume: Resume a Gymnasium environment although some of its state, such as a
            curriculum's, is seen to be lost.

    Raises:
        ConfigError: A setting or the folder cannot be used. Nothing stored has been changed.
        RunError: Values turned non-finite, or something could not be saved.

    Example:
        ```python
        result = ptq.train(agent, env, steps=1e6, num_envs=16, out="runs/first", resume=True)
        print(result.summary["mean_return"])
        values = result.agent.values(obs)
        ```
    """
    options = Options(**locals()).checked()
    began = time.monotonic()
    plan = make_plan(options)
    with _early_signals() as early_signals, RunWriter(plan) as writer:
        state = writer.start_or_resume(began)
        state = drive(
            plan.program,
            state,
            writer.ledger,
            writer.hooks,
            total=plan.total,
            checkpoint_every=options.checkpoint_every,
            show=writer.show_progress,
            early_signals=early_signals,
        )
        agents, summary = writer.finish(state)
    return RunResult(agent=agents[0], summary=summary, out=plan.folder.path, agents=tuple(agents))


def _early_signals() -> contextlib.AbstractContextManager[list[int]]:
    """The signals that come before the first step, in a run over several processes."""
    if jax.distributed.is_initialized():
        # JAX's own handler would swallow a SIGTERM that comes while the loop compiles.
        return deferred_signals()
    return contextlib.nullcontext([])
