"""Training in a run folder."""

import contextlib
import json
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jax
import optax
from jaxtyping import PRNGKeyArray

from ptq._core.arrays import Arrays, from_named_arrays, named_arrays
from ptq._core.checks import as_size, optional_size
from ptq._core.errors import ArgumentError, RunError
from ptq.agents.base import AbstractAgent
from ptq.analysis.method import method_in_words
from ptq.analysis.notebook import result_html
from ptq.envs.base import AbstractEnvironment, host_errors
from ptq.run import notices
from ptq.run.callbacks import Callback
from ptq.run.drive import drive
from ptq.run.feed import Feed
from ptq.run.ledger import Ledger, Summarize
from ptq.run.loggers import AbstractLogger
from ptq.run.options import EPISODES, UNSET, Options
from ptq.run.pauses import Pauses
from ptq.run.plan import Plan, make_plan
from ptq.run.program import Start
from ptq.run.starts import make_starts
from ptq.store import blueprint, migrations
from ptq.store.folder import RunFolder, refuse_changes
from ptq.store.fork import Fork
from ptq.store.format import binding_settings, read_config, seeds_of
from ptq.store.identity import function_paths, numbers_in
from ptq.store.retained import as_stored
from ptq.store.source import split_source
from ptq.store.stored import StoredRun
from ptq.store.weights import with_weights
from ptq.system import caches, hosts, machine
from ptq.system.progress import Progress, notice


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
    cache_trace: bool = False,
    progress: bool = True,
    deterministic_ops: bool = False,
    float32_matmul: bool = False,
    callbacks: Sequence[Callback] = (),
    callback_every: int | float | None = None,
    eval_every: int | float | None = None,
    eval_episodes: int = EPISODES,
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
        num_devices: Devices to deal the seeds among, or the environments of a single seed. By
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
        cache_trace: Keep the traced loop on disk, so that a resume starts sooner. It has effect
            only in ptq's own commands, where the settings are sure to decide the whole loop.
        progress: Show progress on standard error.
        deterministic_ops: On a GPU, use only kernels that repeat bit for bit, as an exact resume
            needs. They are slower. A CPU always repeats.
        float32_matmul: Multiply matrices in float32, as a CPU does. An accelerator otherwise
            rounds the factors to fewer bits.
        callbacks: Each is called as `callback(step, agent)` for each seed, from step 0. It may also
            take `seed`, `env` and `previous`, the agent one rollout earlier. It returns `None`, or
            numbers for `metrics.csv` with the same names every time, or raises `StopTraining`.
        callback_every: Steps between their calls. By default `log_every`.
        eval_every: Steps between tests on every task, which go to `evaluations.csv`.
        eval_episodes: Episodes in a test of one task.
        eval_steps: Where a test's episode is cut. By default 100,000, or 1,000 if it never ends.
        eval_epsilon: The chance of a random action in tests. By default they explore as training.
        only_task: Train on this one of the environment's tasks, as forward transfer needs.
        fork: `RUN` or `RUN@STEP`, whose whole state and logs this run goes on from. The agent must
            be built as that one was, apart from its rates. `steps` counts the parent's too.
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
    began = time.monotonic()
    seed = as_size("seed", seed, low=0)
    starts = make_starts(agent=agent, env=env, key=key, seed=seed, num_seeds=num_seeds)
    settings = _as_stored(config) | {
        "steps": as_size("steps", steps),
        "num_envs": as_size("num_envs", num_envs),
        "seed": seed,
        "num_seeds": len(starts),
        "init_from": None if init_from is None else str(init_from),
        "checkpoint_every": optional_size("checkpoint_every", checkpoint_every),
        "keep_checkpoints": as_size("keep_checkpoints", keep_checkpoints),
        "log_every": as_size("log_every", log_every),
        "deterministic_ops": bool(deterministic_ops),
        "float32_matmul": bool(float32_matmul),
    }
    options = Options(
        callback_every=callback_every,
        eval_every=eval_every,
        eval_episodes=eval_episodes,
        eval_steps=eval_steps,
        eval_epsilon=eval_epsilon,
        only_task=only_task,
        fork=fork,
        keep_at=keep_at,
    ).checked()
    settings |= options.given()
    if fork is not None and init_from is not None:
        raise ArgumentError(
            "give `fork` or `init_from`, and not both", fork="--fork", init_from="--init-from"
        )
    visible = progress and hosts.is_leader()

    # All that can refuse a new run comes before its folder is made.
    folder = RunFolder(out)
    earlier = hosts.lead(lambda: folder.inspect(resume) or _parent_config(fork, seed))
    starts = [
        Start(as_stored(start.agent, earlier), as_stored(start.env, earlier), start.key)
        for start in starts
    ]
    first_agents = _first_agents(starts, init_from, folder, seed)
    caches.use_compilation_cache()
    plan = make_plan(starts, settings, config, num_devices, cache_trace, callbacks, options)
    branch = _branch(plan, folder, fork)
    is_as_long_as_stored = (
        earlier is not None and earlier["config"].get("steps") == settings["steps"]
    )
    if fork is not None or not is_as_long_as_stored:
        notices.refuse_spent_rates(plan.parts, settings["steps"])

    with _early_signals() as early_signals, _claim(folder, resume) as stored:
        ledger = Ledger(folder, plan, allow_inexact=allow_inexact_resume)
        pauses = Pauses(plan, ledger)
        if hosts.lead(lambda: branch is not None and not folder.has_begun):
            stored = hosts.lead(lambda: _write_fork(plan, folder, branch))
        state = None if stored is None else _resume(plan, ledger, stored)
        with contextlib.closing(Feed(loggers, folder.path, settings)) as feed:
            hosts.lead(feed.open)  # First, so that a failed login leaves the folder free.
            hosts.lead(lambda: _write_config(plan, folder, stored))
            _announce(plan, ledger, stored, visible)
            # Compiling ends before the first step, so that its time is not counted as training.
            with _compiling(plan, needed=ledger.step < plan.total):
                is_new = state is None
                if state is None:
                    state = plan.program.start(first_agents)
                pauses.begin(state, is_new)
                ledger.save(state)
            ledger.seconds["compiling"] += time.monotonic() - began

            state = _run_to_end(plan, state, ledger, pauses, feed, visible, early_signals)
            pauses.end(state)
            result = _finish(plan, state, ledger, summarize)
            hosts.lead(feed.send)  # The last row of metrics may cover a part of an interval.
            return result


def _as_stored(config: Mapping[str, Any] | None) -> dict[str, Any]:
    """The settings as they would be read back from JSON, so that a resume can compare them."""
    text = json.dumps(dict(config or {}), default=str, allow_nan=False)
    return json.loads(text)


def _parent_config(fork: str | Path | None, seed: int) -> dict[str, Any] | None:
    if fork is None:
        return None
    parent, _ = split_source(fork, seed)
    return read_config(parent)


def _first_agents(
    starts: Sequence[Start], init_from: str | Path | None, folder: RunFolder, seed: int
) -> list[AbstractAgent]:
    """The agents of step 0: as built, or with the weights of the run in `init_from`."""
    agents = [start.agent for start in starts]
    # A run that has begun no longer needs its source, which may be gone by then.
    if init_from is None or hosts.lead(lambda: folder.has_begun):
        return agents

    def read_weights() -> None:
        nonlocal agents  # `lead` could not return them, since JSON does not hold arrays.
        agents = with_weights(agents, init_from, seed)

    hosts.lead(read_weights)
    if hosts.count() == 1:
        return agents
    arrays = hosts.broadcast(jax.device_get(named_arrays(agents)))
    return from_named_arrays(agents, jax.device_put(arrays))


def _branch(plan: Plan, folder: RunFolder, source: str | Path | None) -> Fork | None:
    """In the leader, the checked fork that a run which has not begun is to start from."""
    if source is None or hosts.lead(lambda: folder.has_begun):
        return None
    branch = None

    def check() -> None:
        nonlocal branch
        branch = Fork(
            StoredRun.named(source, plan.settings["seed"]),
            settings=plan.settings,
            parts=plan.parts,
            defaults=plan.defaults,
            built=[named_arrays({"agent": start.agent}) for start in plan.starts],
            state=plan.program.state,
        )
        Ledger(folder, plan).require_fitting(branch.parent.checkpoint, doing="fork")

    hosts.lead(check)
    return branch


def _write_fork(plan: Plan, folder: RunFolder, branch: Fork | None) -> dict[str, Any]:
    """Give the folder its first checkpoint, and return its `config.json`."""
    assert branch is not None
    _write_config(plan, folder, branch.parent.stored)
    branch.write(folder.path)
    changes = "; ".join(branch.changes) or "no change of the parts"
    notice(f"Forked {branch.parent.path} at step {branch.parent.step:,}, with {changes}")
    return read_config(folder.path)


def _early_signals() -> contextlib.AbstractContextManager[list[int]]:
    """The signals that come before the first step, in a run over several processes."""
    if jax.distributed.is_initialized():
        # JAX's own handler would swallow a SIGTERM that comes while the loop compiles.
        return machine.deferred_signals()
    return contextlib.nullcontext([])


@contextlib.contextmanager
def _claim(folder: RunFolder, resume: bool) -> Iterator[dict[str, Any] | None]:
    """Have the leader make and lock the folder. Yields its `config.json`, if it holds a run."""
    with contextlib.ExitStack() as stack:
        stored = hosts.lead(lambda: stack.enter_context(folder.claim(resume)))
        # Only the leader knows which name a new folder got.
        folder.path = Path(hosts.lead(lambda: str(folder.path)))
        try:
            with host_errors():
                yield stored
        except OSError as error:
            raise RunError(f"could not write to {folder.path}: {error}") from error


def _resume(plan: Plan, ledger: Ledger, stored: dict[str, Any]) -> Arrays | None:
    """The state of the newest checkpoint, if there is one. The stored run must be this one."""
    stored_settings = migrations.with_defaults(stored, [plan.defaults])["config"]
    binding = hosts.lead(lambda: binding_settings(ledger.folder.path, UNSET | stored_settings))
    refuse_changes(stored=binding, now=UNSET | plan.settings)
    parts = migrations.binding_parts(stored, plan.defaults)
    if stored.get("versions", {}).get("optax") != optax.__version__:
        # Another version may name the same functions otherwise, so only their numbers are held to.
        for path in function_paths(parts) & plan.parts.keys():
            if numbers_in(parts[path]) == numbers_in(plan.parts[path]):
                del parts[path]
    refuse_changes(stored=parts, now=plan.parts)

    last_checkpoint = ledger.folder.path / "checkpoints" / str(plan.total)
    with _compiling(plan, needed=not hosts.lead(last_checkpoint.exists)):
        return ledger.restore()


def _compiling(plan: Plan, needed: bool) -> contextlib.AbstractContextManager[None]:
    """Even loading a compiled loop takes seconds, so other work overlaps it."""
    return plan.program.compiling() if needed else contextlib.nullcontext()


def _write_config(plan: Plan, folder: RunFolder, stored: dict[str, Any] | None) -> None:
    """Write `config.json` and `blueprint.json`. A resumed run keeps its first revision."""
    agent, env, _ = plan.starts[0]
    sections = {
        "task": {
            "achievements": env.achievements,
            "max_return": env.max_return,
            "task_max_returns": env.task_max_returns,
            "episodic": env.episodic,
        },
        "revision": migrations.REVISION if stored is None else migrations.revision_of(stored),
        "defaults": plan.defaults,
    }
    if plan.unused is not None:
        sections["unused"] = plan.unused
    folder.write_config(plan.settings, plan.parts, plan.program.placement.home, **sections)
    folder.write_blueprint({"agent": blueprint.draw(agent), "env": blueprint.draw(env)})


def _announce(plan: Plan, ledger: Ledger, stored: dict[str, Any] | None, visible: bool) -> None:
    """Say all that comes before the first step. Notes are given even if progress is not shown."""
    has_steps_left = ledger.step < plan.total
    if visible:
        _say_where(plan, ledger)
        notice(f"Method: {method_in_words(plan.parts)}")
    if has_steps_left and hosts.is_leader():
        _give_notices(plan, stored)
    if has_steps_left and visible:
        notice("Compiling, which can take a minute the first time...")


def _say_where(plan: Plan, ledger: Ledger) -> None:
    """Say where the run is, and what it runs on."""
    if ledger.saved_step is None:
        line = f"Starting {ledger.folder.path}"
    else:
        line = f"Resuming at step {ledger.step:,} in {ledger.folder.path}"
    seeds = seeds_of(plan.settings)
    if len(seeds) > 1:
        line += f", seeds {seeds[0]}-{seeds[-1]}"
    notice(f"{line} ({plan.program.placement})")


def _give_notices(plan: Plan, stored: dict[str, Any] | None) -> None:
    for line in notices.unreached(plan.parts, plan.total):
        notice(line)
    if stored is not None:
        for subject in migrations.corrections(stored):
            notice(f"Note: this run began before a correction to {subject}, and goes on with it")


def _run_to_end(
    plan: Plan,
    state: Arrays,
    ledger: Ledger,
    pauses: Pauses,
    feed: Feed,
    visible: bool,
    early_signals: Sequence[int],
) -> Arrays:
    """Train up to the last step, and keep the progress bar and the loggers up to date."""
    episodic = plan.starts[0].env.episodic
    with contextlib.closing(Progress(step=ledger.step, total=plan.total, visible=visible)) as bar:

        def show() -> None:
            name, score = ledger.logs.recent(episodic)
            bar.update(ledger.step, name, score)
            hosts.lead(feed.send)

        return drive(
            plan.program,
            state,
            ledger,
            pauses,
            total=plan.total,
            checkpoint_every=plan.settings["checkpoint_every"],
            show=show,
            early_signals=early_signals,
        )


def _finish(plan: Plan, state: Arrays, ledger: Ledger, summarize: Summarize | None) -> RunResult:
    """Take the trained agents out of the state, and write `summary.json`."""
    agents = plan.program.agents(state)
    extras = [
        summarize(agent, start.env) if summarize else {}
        for agent, start in zip(agents, plan.starts, strict=True)
    ]
    summary = ledger.finish(state, plan.starts[0].env, extras)
    return RunResult(agent=agents[0], summary=summary, out=ledger.folder.path, agents=tuple(agents))
