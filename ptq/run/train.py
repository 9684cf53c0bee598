"""Training in a run folder."""

import contextlib
import json
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
from jaxtyping import PRNGKeyArray

from ptq._core.arrays import from_named_arrays, named_arrays
from ptq._core.checks import as_size
from ptq._core.errors import RunError
from ptq.agents.base import AbstractAgent
from ptq.envs.base import AbstractEnvironment, host_errors
from ptq.run import notices
from ptq.run.drive import drive
from ptq.run.ledger import Ledger, Summarize
from ptq.run.loggers import AbstractLogger, Feed
from ptq.run.program import Program, Start
from ptq.run.settings import RecipeSettings
from ptq.run.starts import describe_starts, make_starts
from ptq.store import blueprint, migrations
from ptq.store.description import part_defaults
from ptq.store.folder import RunFolder, refuse_changes
from ptq.store.format import seeds_of
from ptq.store.stored import with_weights
from ptq.system import caches, hosts, machine, trace_cache
from ptq.system.progress import Progress, notice


@dataclass(frozen=True)
class RunResult:
    """A finished run: the trained agent, the contents of `summary.json`, and the run folder.

    `agents` holds the agent of each seed, and `agent` is the first of them.
    """

    agent: AbstractAgent
    summary: dict[str, Any]
    out: Path
    agents: tuple[AbstractAgent, ...] = ()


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
    cache_trace: bool = False,
    progress: bool = True,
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
        num_devices: Devices to deal the seeds among, or the environments of a single seed. By
            default as many as the seeds divide among. A run on one stays on its agent's device.
        out: The run folder. By default a new one under `runs/`.
        resume: Continue the run in `out`, or start it if there is none.
        init_from: A run folder whose permanent part this run starts with. All else starts fresh.
        checkpoint_every: Steps between checkpoints. By default, two minutes' worth.
        keep_checkpoints: How many checkpoints to keep.
        log_every: Steps between rows of `metrics.csv`.
        loggers: Dashboards to feed, besides the CSV files.
        config: More settings to store in `config.json`. They may not change on resume, except
            `label`, which names the run in reports.
        summarize: `summarize(agent, env)` gives named numbers for `summary.json`, from each seed's
            trained agent.
        cache_trace: Keep the traced loop on disk, so that a resume starts sooner. It has effect
            only in ptq's own commands, where the settings are sure to decide the whole loop.
        progress: Show progress on standard error.

    Raises:
        ConfigError: A setting or the folder cannot be used. Nothing stored has been changed.
        RunError: Values turned non-finite, or something could not be saved.
    """
    began = time.monotonic()
    starts = make_starts(agent, env, key, seed := as_size("seed", seed, low=0), num_seeds)
    settings = json.loads(json.dumps(dict(config or {}), default=str, allow_nan=False)) | {
        "steps": as_size("steps", steps),
        "num_envs": (num_envs := as_size("num_envs", num_envs)),
        "seed": seed,
        "num_seeds": len(starts),
        "init_from": None if init_from is None else str(init_from),
        "checkpoint_every": _optional_size("checkpoint_every", checkpoint_every),
        "keep_checkpoints": as_size("keep_checkpoints", keep_checkpoints),
        "log_every": as_size("log_every", log_every),
    }
    folder, leader = RunFolder(out), hosts.is_leader()
    say = notice if progress and leader else lambda message: None
    agents = [start.agent for start in starts]
    hosts.lead(lambda: folder.inspect(resume))
    # A run that has begun no longer needs its source, which may be gone by then.
    if init_from is not None and not hosts.lead(lambda: folder.has_begun):
        agents = _initialised(agents, init_from)

    caches.use_compilation_cache()
    parts = describe_starts(starts)
    sections = _sections(config, starts[0])
    cached = cache_trace and trace_cache.is_safe(settings.get("recipe"))
    identity = [settings, parts, str(starts[0].key.dtype)] if cached else None
    program = Program(starts, num_envs, _optional_size("num_devices", num_devices), identity)
    total = -(-settings["steps"] // program.rollout_steps) * program.rollout_steps

    with contextlib.ExitStack() as stack:
        early_signals = []
        if jax.distributed.is_initialized():
            # JAX's own handler would swallow a SIGTERM that comes while the loop compiles.
            early_signals = stack.enter_context(machine.deferred_signals())
        stored = hosts.lead(lambda: stack.enter_context(folder.claim(resume)))
        folder.path = Path(hosts.lead(lambda: str(folder.path)))
        stack.enter_context(_reporting_write_errors(folder))
        stack.enter_context(host_errors())
        ledger, state = Ledger(folder, program, settings), None
        if stored is not None:
            defaults = sections["defaults"]
            sections["revision"] = migrations.revision_of(stored)
            refuse_changes(migrations.with_defaults(stored, [defaults])["config"], settings)
            refuse_changes(migrations.binding_parts(stored, defaults), parts)
            with ThreadPoolExecutor(1) as pool:
                if not hosts.lead((folder.path / "checkpoints" / str(total)).exists):
                    # Loading the compiled loop takes seconds, so it overlaps the restore.
                    pool.submit(program.compile)
                state = ledger.restore(total)
        feed = Feed(loggers, folder.path, settings)
        stack.callback(feed.close)
        hosts.lead(feed.open)  # First, so that a failed login leaves the folder free.
        hosts.lead(lambda: _write_config(folder, settings, parts, sections, starts[0], program))
        action = "Starting" if state is None else f"Resuming at step {ledger.step:,} in"
        seeds = seeds_of(settings)
        many = f", seeds {seeds[0]}-{seeds[-1]}" if len(seeds) > 1 else ""
        say(f"{action} {folder.path}{many} ({program.placement})")
        if leader and ledger.step < total:
            _give_notices(parts, total, stored)
        if state is None:
            hosts.lead(ledger.logs.begin)
        if ledger.step < total:
            say("Compiling, which can take a minute the first time...")
            program.compile()
        state = program.start(agents) if state is None else state
        ledger.seconds["compiling"] += time.monotonic() - began
        ledger.save(state)

        with contextlib.closing(Progress(ledger.step, total, progress and leader)) as bar:

            def show() -> None:
                bar.update(ledger.step, *ledger.logs.recent(starts[0].env.episodic))
                hosts.lead(feed.send)

            every = settings["checkpoint_every"]
            state = drive(program, state, ledger, total, every, show, early_signals)
        agents = program.agents(state)
        pairs = zip(agents, starts, strict=True)
        extras = [summarize(agent, start.env) if summarize else {} for agent, start in pairs]
        summary = ledger.finish(state, starts[0].env, extras)
        hosts.lead(feed.send)
        return RunResult(agents[0], summary, folder.path, tuple(agents))


def _optional_size(name: str, value: Any) -> int | None:
    return None if value is None else as_size(name, value)


def _initialised(agents: list[AbstractAgent], source: str | Path) -> list[AbstractAgent]:
    """The leader reads the weights and passes them on."""

    def read() -> None:
        nonlocal agents
        agents = with_weights(agents, source)

    hosts.lead(read)
    if hosts.count() == 1:
        return agents
    arrays = hosts.broadcast(jax.device_get(named_arrays(agents)))
    return from_named_arrays(agents, jax.device_put(arrays))


def _sections(config: Mapping[str, Any] | None, start: Start) -> dict[str, Any]:
    """What lets a later version compare this run with its own."""
    declared = part_defaults("agent", start.agent) | part_defaults("env", start.env)
    defaults: dict[str, Any] = {"parts": declared}
    sections = {"revision": migrations.REVISION, "defaults": defaults}
    if isinstance(config, RecipeSettings):
        defaults["config"] = config.defaults
        sections["unused"] = config.unused
    return sections


def _give_notices(parts: dict[str, str], steps: int, stored: dict[str, Any] | None) -> None:
    for line in notices.unreached(parts, steps):
        notice(line)
    for subject in migrations.corrections(stored) if stored else ():
        notice(f"Note: this run began before a correction to {subject}, and goes on with it")


def _write_config(
    folder: RunFolder,
    settings: dict[str, Any],
    parts: dict[str, str],
    sections: dict[str, Any],
    start: Start,
    program: Program,
) -> None:
    env = start.env
    task = {name: getattr(env, name) for name in ("achievements", "max_return", "episodic")}
    folder.write_config(settings, parts, program.placement.home, task=task, **sections)
    folder.write_blueprint({"agent": blueprint.draw(start.agent), "env": blueprint.draw(env)})


@contextlib.contextmanager
def _reporting_write_errors(folder: RunFolder) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RunError(f"could not write to {folder.path}: {error}") from error
