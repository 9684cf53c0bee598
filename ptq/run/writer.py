"""The writer of a run folder. It holds the lock, and starts, forks, resumes and ends the run.

With several processes, all make the same calls, and only the leader touches the folder.
"""

import contextlib
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import optax

from ptq._core.arrays import Arrays, named_arrays
from ptq._core.errors import RunError
from ptq.agents.base import AbstractAgent
from ptq.analysis.method import method_in_words
from ptq.envs.base import host_errors
from ptq.run import notices
from ptq.run.feed import Feed
from ptq.run.hooks import Hooks
from ptq.run.ledger import Ledger
from ptq.run.options import UNSET, RecipeSettings
from ptq.run.plan import Plan
from ptq.store import blueprint, migrations
from ptq.store.folder import refuse_changes
from ptq.store.fork import Fork
from ptq.store.format import binding_settings, read_config, seeds_of
from ptq.store.identity import function_paths, numbers_in
from ptq.store.stored import StoredRun
from ptq.system import hosts
from ptq.system.progress import Progress, notice


class RunWriter(contextlib.ExitStack):
    """A context in which the run folder is open. Leaving it closes the loggers and the lock.

    Attributes:
        ledger: The logs and the checkpoints.
        hooks: The callbacks and the evaluations.
    """

    ledger: Ledger
    hooks: Hooks

    def __init__(self, plan: Plan) -> None:
        super().__init__()
        self._plan = plan
        self._folder = plan.folder
        self._visible = plan.options.progress and hosts.is_leader()
        self._fork: Fork | None = None

    def start_or_resume(self, began: float) -> Arrays:
        """Open the folder, compile the loop, and return the state to train from.

        `began` is the `time.monotonic()` from which the time counts as compilation.
        """
        plan = self._plan
        hosts.lead(self._check_fork)  # Before the folder is made, since it may refuse.
        stored = self.enter_context(self._claim())
        self.ledger = Ledger(plan)
        self.hooks = Hooks(plan, self.ledger)
        stored = hosts.lead(self._write_fork) or stored
        state = None if stored is None else self._resume(stored)

        feed = Feed(plan.options.loggers, self._folder.path, plan.settings)
        self._feed = self.enter_context(contextlib.closing(feed))
        hosts.lead(feed.open)  # First, so that a failed login leaves the folder free.
        hosts.lead(lambda: self._write_config(stored))
        self._announce(stored)

        # Compilation ends before the first step, so that its time is not counted as training.
        with self._compiling(needed=self.ledger.step < plan.total):
            is_new = state is None
            if state is None:
                state = plan.program.start(plan.first_agents)
            self.hooks.begin(state, is_new)
            self.ledger.save(state)
        self.ledger.seconds["compiling"] += time.monotonic() - began

        progress = Progress(step=self.ledger.step, total=plan.total, visible=self._visible)
        self._progress = self.enter_context(contextlib.closing(progress))
        return state

    def show_progress(self) -> None:
        """Bring the progress bar and the loggers up to date."""
        name, score = self.ledger.logs.recent(self._plan.starts[0].env.episodic)
        self._progress.update(self.ledger.step, name, score)
        hosts.lead(self._feed.send)

    def finish(self, state: Arrays) -> tuple[list[AbstractAgent], dict[str, Any]]:
        """Write `summary.json`. Returns each seed's trained agent, and the summary."""
        plan = self._plan
        self._progress.close()
        self.hooks.end(state)
        agents = plan.program.agents(state)
        summarize = plan.options.summarize
        extras = [
            summarize(agent, start.env) if summarize else {}
            for agent, start in zip(agents, plan.starts, strict=True)
        ]
        summary = self.ledger.finish(state, plan.starts[0].env, extras)
        hosts.lead(self._feed.send)  # The last row of metrics may cover a part of an interval.
        return agents, summary

    @contextlib.contextmanager
    def _claim(self) -> Iterator[dict[str, Any] | None]:
        """Make and lock the folder. Yields its `config.json`, if it holds a run."""
        folder = self._folder
        resume = self._plan.options.resume
        with contextlib.ExitStack() as stack:
            stored = hosts.lead(lambda: stack.enter_context(folder.claim(resume)))
            # Only the leader knows which name a new folder got.
            folder.path = Path(hosts.lead(lambda: str(folder.path)))
            try:
                with host_errors():
                    yield stored
            except OSError as error:
                raise RunError(f"could not write to {folder.path}: {error}") from error

    def _check_fork(self) -> None:
        plan = self._plan
        if plan.options.fork is None or self._folder.has_begun:
            return
        self._fork = Fork(
            StoredRun.named(plan.options.fork, plan.options.seed),
            settings=plan.settings,
            parts=plan.parts,
            defaults=plan.defaults,
            built=[named_arrays({"agent": start.agent}) for start in plan.starts],
            state=plan.program.state,
        )
        Ledger(plan).require_fitting(self._fork.parent.checkpoint, doing="fork")

    def _write_fork(self) -> dict[str, Any] | None:
        """Give a new fork its first checkpoint, and return its `config.json`."""
        if self._fork is None or self._folder.has_begun:
            return None
        parent = self._fork.parent
        self._write_config(parent.stored)
        self._fork.write(self._folder.path)
        changes = "; ".join(self._fork.changes) or "no change of the parts"
        notice(f"Forked {parent.path} at step {parent.step:,}, with {changes}")
        return read_config(self._folder.path)

    def _resume(self, stored: dict[str, Any]) -> Arrays | None:
        """The state of the newest checkpoint, if there is one. The stored run must be this one."""
        plan = self._plan
        settings = UNSET | migrations.with_defaults(stored, [plan.defaults])["config"]
        binding = hosts.lead(lambda: binding_settings(self._folder.path, settings))
        refuse_changes(stored=binding, now=UNSET | plan.settings)

        parts = migrations.binding_parts(stored, plan.defaults)
        if stored.get("versions", {}).get("optax") != optax.__version__:
            # Another version may rename the same functions, so only their numbers are compared.
            for path in function_paths(parts) & plan.parts.keys():
                if numbers_in(parts[path]) == numbers_in(plan.parts[path]):
                    del parts[path]
        refuse_changes(stored=parts, now=plan.parts)

        last_checkpoint = self._folder.path / "checkpoints" / str(plan.total)
        with self._compiling(needed=not hosts.lead(last_checkpoint.exists)):
            return self.ledger.restore()

    def _compiling(self, needed: bool) -> contextlib.AbstractContextManager[None]:
        """Even loading a compiled loop takes seconds, so other work overlaps it."""
        return self._plan.program.compiling() if needed else contextlib.nullcontext()

    def _write_config(self, stored: dict[str, Any] | None) -> None:
        """Write `config.json` and `blueprint.json`. A resumed run keeps its first revision."""
        plan = self._plan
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
        if isinstance(plan.options.config, RecipeSettings):
            sections["unused"] = plan.options.config.unused
        device = plan.program.placement.home
        self._folder.write_config(plan.settings, plan.parts, device, **sections)
        self._folder.write_blueprint({"agent": blueprint.draw(agent), "env": blueprint.draw(env)})

    def _announce(self, stored: dict[str, Any] | None) -> None:
        """Print what precedes the first step. Notes are printed even if progress is hidden."""
        plan = self._plan
        if self._visible:
            notice(self._location())
            notice(f"Method: {method_in_words(plan.parts)}")
        if self.ledger.step >= plan.total or not hosts.is_leader():
            return
        for line in notices.unreached(plan.parts, plan.total):
            notice(line)
        for subject in migrations.corrections(stored) if stored else ():
            notice(f"Note: this run began before a correction to {subject}, and goes on with it")
        if self._visible:
            notice("Compiling, which can take a minute the first time...")

    def _location(self) -> str:
        """The run's folder, seeds and devices, in words."""
        if self.ledger.saved_step is None:
            line = f"Starting {self._folder.path}"
        else:
            line = f"Resuming at step {self.ledger.step:,} in {self._folder.path}"
        seeds = seeds_of(self._plan.settings)
        if len(seeds) > 1:
            line += f", seeds {seeds[0]}-{seeds[-1]}"
        return f"{line} ({self._plan.program.placement})"
