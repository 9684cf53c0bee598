"""A run's logs and checkpoints, kept in step with each other."""

from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from ptq._core.arrays import Arrays, digest
from ptq._core.errors import ArgumentError, ConfigError, RunError
from ptq._core.integers import round_up
from ptq.envs.base import AbstractEnvironment
from ptq.envs.statistics import python_state, restore_python_state
from ptq.run.logs import Logs, last_tenth_start
from ptq.run.loop import Trace
from ptq.run.plan import Plan
from ptq.run.scores import over_seeds, score
from ptq.store import files
from ptq.store.checkpoints import Checkpoint, Checkpoints
from ptq.store.format import seeds_of
from ptq.system import hosts
from ptq.system.placement import place
from ptq.system.progress import notice

_BLOCK_BYTES = 2**20


class _Fault(NamedTuple):
    """A metric that was not finite. Faults sort by their rollout."""

    rollout: int
    seed: int
    metric: str


class Ledger:
    """Everything that a run writes as it goes. The leader holds the folder's lock, and writes.

    Each checkpoint holds a copy of the logs as they were at its step. Resuming puts that copy
    back, so no row is lost or written twice, wherever the run was killed.

    Attributes:
        step: The steps of each seed that have been logged.
        saved_step: The step of the newest checkpoint, if there is one. It may not be written yet.
        seconds: The time spent on `training` and on `compiling`, over all resumes.
        stopped: A callback has ended the run.
        kept: The steps whose checkpoints are never deleted.
    """

    def __init__(self, plan: Plan) -> None:
        folder = plan.folder
        program = plan.program
        config = plan.settings
        self.folder = folder
        self._total = plan.total
        self._parts = plan.parts
        self._has_callbacks = plan.callbacks is not None
        self._evaluates = plan.evaluator is not None
        self._envs = [start.env for start in plan.starts]
        self._allow_inexact = plan.options.allow_inexact_resume
        self._program = program
        self._seeds = seeds_of(config)
        self.logs = Logs(folder.path, program.trace, self._seeds, config["log_every"])
        self.step = 0
        self.saved_step: int | None = None
        self.seconds = {"training": 0.0, "compiling": 0.0}
        self.stopped = False
        self.kept = {round_up(step, program.rollout_steps) for step in plan.options.keep_at or ()}
        self._checkpoints = Checkpoints(folder.path / "checkpoints")
        self._keep = config["keep_checkpoints"]
        self._summary = folder.path / "summary.json"

    def restore(self) -> Arrays | None:
        """Go back to the newest sound checkpoint, if there is one. A refusal changes nothing."""
        described = self._program.state
        # Every process needs arrays of these shapes, to receive the leader's.
        arrays = {name: np.zeros(like.shape, like.dtype) for name, like in described.items()}
        self.saved_step = hosts.lead(lambda: self._restore_into(arrays))
        if self.saved_step is None:
            return None
        self.step = self.saved_step
        self.stopped = hosts.lead(lambda: self.stopped)
        self.kept = set(hosts.lead(lambda: sorted(self.kept)))
        return place(hosts.broadcast(arrays), described)

    def require_fitting(self, checkpoint: Checkpoint, doing: str) -> None:
        """Refuse a checkpoint whose logs this run cannot go on with. Nothing on disk changes."""
        if checkpoint.step > self._total:
            raise ConfigError(
                f"cannot {doing}: steps is {self._total:,}, but the run is at step "
                f"{checkpoint.step:,}"
            )
        self.require_keepable(checkpoint, doing)
        self.logs.restore(checkpoint.notes["logs"])
        if self.logs.reported_names and not self._has_callbacks:
            names = ", ".join(self.logs.reported_names)
            raise ConfigError(f"cannot {doing} without the callbacks that gave {names}")

    def require_keepable(self, checkpoint: Checkpoint, doing: str) -> None:
        """Refuse a step to keep that is already past, unless this run has its checkpoint."""
        kept_before = checkpoint.notes.get("kept", ()) if doing == "resume" else ()
        for step in sorted(self.kept - set(kept_before)):
            if step < checkpoint.step and not (self._checkpoints.root / str(step)).exists():
                raise ArgumentError(
                    f"cannot {doing}: `keep_at` has step {step:,}, but the run goes on from step "
                    f"{checkpoint.step:,}",
                    keep_at="--keep-at",
                )

    def begin_switches(self) -> None:
        """Start `switches.csv`, if the environment logs a task and the run has no such log."""
        if self.logs.has_tasks and not self.logs.has_switches:
            self._clear_way(self.logs.switches)
            self.logs.begin_switches()

    def begin_evaluations(self, header: Sequence[str]) -> None:
        self._clear_way(self.logs.evaluations)
        self.logs.begin_evaluations(header)

    def _clear_way(self, path: Path) -> None:
        if path.exists():
            aside = self.folder.set_aside(path)
            notice(f"{path.name} is in no checkpoint; moved it to {aside}")

    def is_sound(self, traces: Sequence[Trace]) -> bool:
        return self._first_fault(traces) is None

    def record(self, traces: Sequence[Trace]) -> None:
        """Log each seed's trace, stopping at a rollout with a non-finite metric."""
        fault = self._first_fault(traces)
        sound_rollouts = len(traces[0]["done"]) if fault is None else fault.rollout
        sound = jax.tree.map(lambda rows: rows[:sound_rollouts], traces)
        hosts.lead(lambda: self.logs.append(sound, self.step))
        self.step += sound_rollouts * self._program.rollout_steps
        if fault is not None:
            step = self.step + self._program.rollout_steps
            raise self._diverged(fault.metric, seed=fault.seed, step=step)

    def save(self, state: Arrays) -> None:
        """Write a checkpoint of this step, unless there is one."""
        if self.saved_step != self.step:
            hosts.lead(self.prepare_save(state, copy=False))

    def prepare_save(self, state: Arrays, copy: bool) -> Callable[[], None]:
        """The function by which the leader writes this step's checkpoint.

        With `copy`, the run may go on while it does. Raises if the agent has diverged.
        """
        step = self.step
        arrays = hosts.fetch(state)
        self._require_finite_agents(arrays)
        if copy and self._program.placement.home.platform == "cpu":
            # These are views of the memory that the loop works in.
            arrays = {name: np.array(array) for name, array in arrays.items()}
        notes = deepcopy(
            {
                "logs": self.logs.snapshot(),
                "seconds": self.seconds,
                "rollout_steps": self._program.rollout_steps,
                "kept": sorted(self.kept),
                "stopped_short_of": self._total if self.stopped else None,
                "python_state": python_state(self._envs),
            }
        )
        logs = self.logs.paths
        sizes = hosts.lead(lambda: [path.stat().st_size for path in logs])
        self.saved_step = step

        def write() -> None:
            self._checkpoints.save(step, arrays, logs, notes, dict(zip(logs, sizes, strict=True)))
            self._checkpoints.prune(self._keep, spared=notes["kept"])

        return write

    def finish(
        self, state: Arrays, env: AbstractEnvironment, extras: Sequence[Mapping[str, float]]
    ) -> dict[str, Any]:
        """Close the logs, and write and return the summary. `extras` are more figures by seed."""
        state = hosts.fetch(state)
        return hosts.lead(lambda: self._summarise(state, env, extras))

    def _first_fault(self, traces: Sequence[Trace]) -> _Fault | None:
        faults = []
        for seed, trace in zip(self._seeds, traces, strict=True):
            for name, values in trace["metrics"].items():
                for rollout in np.flatnonzero(~np.isfinite(values)):
                    faults.append(_Fault(rollout=int(rollout), seed=seed, metric=name))
        return min(faults, default=None)

    def _require_finite_agents(self, state: Arrays) -> None:
        states = self._program.placement.unstack(state)
        for seed, arrays in zip(self._seeds, states, strict=True):
            for name, array in arrays.items():
                if name.startswith("agent.") and not np.isfinite(array).all():
                    raise self._diverged(name, seed=seed, step=self.step)

    def _summarise(
        self, state: Arrays, env: AbstractEnvironment, extras: Sequence[Mapping[str, float]]
    ) -> dict[str, Any]:
        self.logs.end_interval(self.step)
        scores = self._final_scores(env)
        figures = self._figures(env, extras)

        summary: dict[str, Any] = {"steps": self.step, "episodic": env.episodic}
        if self.stopped:
            summary["stopped"] = True
        summary |= over_seeds(scores)
        summary |= {name: _known_mean([own[name] for own in figures]) for name in figures[0]}
        summary["steps_per_second"] = len(self._seeds) * self.step / self.seconds["training"]
        summary["compile_seconds"] = self.seconds["compiling"]
        summary["state_digest"] = digest(state)
        if len(self._seeds) > 1:
            states = self._program.placement.unstack(state)
            summary["seeds"] = {
                str(seed): scores[index] | figures[index] | {"state_digest": digest(states[index])}
                for index, seed in enumerate(self._seeds)
            }
        files.write_json(self._summary, summary)
        return summary

    def _final_scores(self, env: AbstractEnvironment) -> list[dict[str, Any]]:
        """Each seed's score, from the episodes that ended in the last tenth of the run."""
        scores = []
        for episodes in self.logs.episode_means(after=last_tenth_start(self.step)):
            counts = {"episodes": episodes.total_count, "final_episodes": episodes.late_count}
            scores.append(counts | score(env, episodes.late_means))
        return scores

    def _figures(
        self, env: AbstractEnvironment, extras: Sequence[Mapping[str, float]]
    ) -> list[dict[str, Any]]:
        """Each seed's other numbers: the user's, its rewards, and scores over all episodes."""
        figures = []
        for extra, rewards in zip(extras, self.logs.reward_means(self.step), strict=True):
            figures.append({name: float(value) for name, value in extra.items()} | rewards)
        lifetimes = [score(env, seed.late_means) for seed in self.logs.episode_means(after=0)]
        if env.episodic:
            for own, lifetime in zip(figures, lifetimes, strict=True):
                own["lifetime_return"] = lifetime["mean_return"]
        if all("crafter_score" in lifetime for lifetime in lifetimes):
            for own, lifetime in zip(figures, lifetimes, strict=True):
                own["crafter_score_all_episodes"] = lifetime["crafter_score"]
        return figures

    def _restore_into(self, arrays: Arrays) -> int | None:
        """Fill `arrays` from the newest sound checkpoint, and return its step."""
        checkpoint, damaged = self._checkpoints.newest_sound()
        if checkpoint is None:
            if self.logs.has_rows():  # Step 0 is saved before any row is written.
                raise ConfigError(f"cannot resume: {self.folder.path} has logs but no checkpoint")
            return None
        self.require_fitting(checkpoint, doing="resume")
        arrays |= checkpoint.upgraded(self._parts).load(arrays)
        stored_objects = checkpoint.notes.get("python_state")
        allow_inexact = self._allow_inexact or checkpoint.step == self._total  # No step is left.
        restore_python_state(self._envs, stored_objects, allow_inexact)

        # Nothing can refuse the resume now, so the folder may change.
        self._summary.unlink(missing_ok=True)
        for path, fault in damaged.items():
            aside = self.folder.set_aside(path)
            notice(f"Checkpoint {path.name} is damaged ({fault}); moved it to {aside}")
        self.logs.has_evaluations = (checkpoint.path / self.logs.evaluations.name).exists()
        self.logs.has_switches = (checkpoint.path / self.logs.switches.name).exists()
        # The last evaluation follows the last checkpoint, and a call without evaluations would not
        # repeat it.
        is_left_alone = checkpoint.step == self._total and not self._evaluates
        for path in self.logs.paths:
            if not (is_left_alone and path == self.logs.evaluations and path.exists()):
                self._restore_log(path, checkpoint)
        if not self.logs.has_evaluations and self.logs.evaluations.exists():
            self.logs.adopt_evaluations(checkpoint.step)
        self.seconds = checkpoint.notes["seconds"]
        self.kept.update(checkpoint.notes.get("kept", ()))
        # The same call must end as it did before. One that asks for other steps goes on.
        was_stopped = checkpoint.notes.get("stopped_short_of") == self._total
        self.stopped = was_stopped and self._has_callbacks
        return checkpoint.step

    def _restore_log(self, path: Path, checkpoint: Checkpoint) -> None:
        copy = checkpoint.path / path.name
        # Rows after the checkpoint will be written again. Any other difference is a user's edit.
        if path.exists() and not _starts_with(path, prefix=copy):
            aside = self.folder.set_aside(path)
            notice(f"{path.name} was changed; moved it to {aside}")
        files.copy_over(copy, path)

    def _diverged(self, name: str, seed: int, step: int) -> RunError:
        kept = "" if self.saved_step is None else f"; checkpoint {self.saved_step} is sound"
        return RunError(f"values turned non-finite ({name}, seed {seed}) by step {step}{kept}")


def _known_mean(values: Sequence[float | None]) -> float | None:
    """The mean over the seeds that have the figure. One that ended no episode has no return."""
    known = [value for value in values if value is not None]
    return sum(known) / len(known) if known else None


def _starts_with(path: Path, prefix: Path) -> bool:
    with path.open("rb") as whole, prefix.open("rb") as start:
        blocks = iter(lambda: start.read(_BLOCK_BYTES), b"")
        return all(whole.read(len(block)) == block for block in blocks)
