"""A run's logs and checkpoints, kept in step with each other."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from ptq._core.arrays import Arrays, digest
from ptq._core.errors import ConfigError, RunError
from ptq.envs.base import AbstractEnvironment
from ptq.run.logs import Logs
from ptq.run.loop import Trace
from ptq.run.program import Program
from ptq.run.scores import over_seeds, score
from ptq.store import files
from ptq.store.checkpoints import Checkpoint, Checkpoints
from ptq.store.folder import RunFolder
from ptq.store.format import seeds_of
from ptq.system import hosts
from ptq.system.placement import place
from ptq.system.progress import notice

Summarize = Callable[[Any, Any], Mapping[str, float]]


class Ledger:
    """Everything that a run writes as it goes. The leader holds the folder's lock, and writes.

    Each checkpoint holds a copy of the logs as they were at its step. Resuming puts that copy
    back, so no row is lost or written twice, wherever the run was killed.
    """

    def __init__(self, folder: RunFolder, program: Program, config: Mapping[str, Any]) -> None:
        self.folder = folder
        self._program, self._seeds = program, seeds_of(config)
        self.logs = Logs(folder.path, program.trace, self._seeds, config["log_every"])
        self.step = 0
        self.saved_step: int | None = None
        self.seconds = {"training": 0.0, "compiling": 0.0}
        self._checkpoints = Checkpoints(folder.path / "checkpoints")
        self._keep = config["keep_checkpoints"]
        self._summary = folder.path / "summary.json"

    def restore(self, total: int) -> Arrays | None:
        """Go back to the newest sound checkpoint, if there is one. A refusal changes nothing."""
        described = self._program.state
        arrays = {name: np.zeros(x.shape, x.dtype) for name, x in described.items()}
        self.saved_step = hosts.lead(lambda: self._restore_into(arrays, total))
        if self.saved_step is None:
            return None
        self.step = self.saved_step
        return place(hosts.broadcast(arrays), described)

    def record(self, traces: Sequence[Trace]) -> None:
        """Log each seed's trace, stopping at a rollout with a non-finite metric."""
        faults = [
            (int(rollout), seed, name)
            for seed, trace in zip(self._seeds, traces, strict=True)
            for name, values in trace["metrics"].items()
            for rollout in np.flatnonzero(~np.isfinite(values))
        ]
        sound = min(faults)[0] if faults else len(traces[0]["done"])
        rows = jax.tree.map(lambda rows: rows[:sound], traces)
        hosts.lead(lambda: self.logs.append(rows, self.step))
        self.step += sound * self._program.rollout_steps
        if faults:
            raise self._diverged(*min(faults)[1:], self.step + self._program.rollout_steps)

    def save(self, state: Arrays) -> None:
        if self.saved_step == self.step:
            return
        state = hosts.fetch(state)
        for seed, arrays in zip(self._seeds, self._program.placement.unstack(state), strict=True):
            for name, array in arrays.items():
                if name.startswith("agent.") and not np.isfinite(array).all():
                    raise self._diverged(seed, name, self.step)
        notes = {"logs": self.logs.snapshot(), "seconds": self.seconds}
        hosts.lead(lambda: self._checkpoints.save(self.step, state, self.logs.paths, notes))
        self.saved_step = self.step
        hosts.lead(lambda: self._checkpoints.prune(self._keep))

    def finish(
        self, state: Arrays, env: AbstractEnvironment, extras: Sequence[Mapping[str, float]]
    ) -> dict[str, Any]:
        """Close the logs, and write and return the summary. `extras` are more figures by seed."""
        state = hosts.fetch(state)
        return hosts.lead(lambda: self._summarise(state, env, extras))

    def _summarise(
        self, state: Arrays, env: AbstractEnvironment, extras: Sequence[Mapping[str, float]]
    ) -> dict[str, Any]:
        self.logs.end_interval(self.step)
        results = [
            {"episodes": episodes, "final_episodes": late, **score(env, means)}
            for episodes, late, means in self.logs.episode_means(after=self.step * 9 // 10)
        ]
        figures = [
            {name: float(value) for name, value in extra.items()} | rewards
            for extra, rewards in zip(extras, self.logs.reward_means(self.step), strict=True)
        ]
        lifetimes = [score(env, means) for _, _, means in self.logs.episode_means(after=0)]
        if all("crafter_score" in lifetime for lifetime in lifetimes):
            for own, lifetime in zip(figures, lifetimes, strict=True):
                own["crafter_score_all_episodes"] = lifetime["crafter_score"]
        summary = {
            "steps": self.step,
            "episodic": env.episodic,
            **over_seeds(results),
            **jax.tree.map(lambda *means: sum(means) / len(means), *figures),
            "steps_per_second": len(results) * self.step / self.seconds["training"],
            "compile_seconds": self.seconds["compiling"],
            "state_digest": digest(state),
        }
        if len(results) > 1:
            states = self._program.placement.unstack(state)
            summary["seeds"] = {
                str(seed): result | own | {"state_digest": digest(arrays)}
                for seed, result, own, arrays in zip(
                    self._seeds, results, figures, states, strict=True
                )
            }
        files.write_json(self._summary, summary)
        return summary

    def _restore_into(self, arrays: Arrays, total: int) -> int | None:
        checkpoint, damaged = self._checkpoints.newest_sound()
        if checkpoint is None:
            if self.logs.has_rows():  # Step 0 is saved before any row is written.
                raise ConfigError(f"cannot resume: {self.folder.path} has logs but no checkpoint")
            return None
        if checkpoint.step > total:
            raise ConfigError(
                f"cannot resume: steps is {total:,}, but the run is at step {checkpoint.step:,}"
            )
        arrays |= checkpoint.load(arrays)
        self.logs.restore(checkpoint.notes["logs"])

        self._summary.unlink(missing_ok=True)
        for path, fault in damaged.items():
            aside = self.folder.set_aside(path)
            notice(f"Checkpoint {path.name} is damaged ({fault}); moved it to {aside}")
        for path in self.logs.paths:
            self._restore_log(path, checkpoint)
        self.seconds = checkpoint.notes["seconds"]
        return checkpoint.step

    def _restore_log(self, path: Path, checkpoint: Checkpoint) -> None:
        copy = checkpoint.path / path.name
        if path.exists() and not _starts_with(path, copy):
            notice(f"{path.name} was changed; moved it to {self.folder.set_aside(path)}")
        files.copy_over(copy, path)

    def _diverged(self, seed: int, name: str, step: int) -> RunError:
        kept = "" if self.saved_step is None else f"; checkpoint {self.saved_step} is sound"
        return RunError(f"values turned non-finite ({name}, seed {seed}) by step {step}{kept}")


def _starts_with(path: Path, prefix: Path) -> bool:
    with path.open("rb") as whole, prefix.open("rb") as start:
        blocks = iter(lambda: start.read(2**20), b"")
        return all(whole.read(len(block)) == block for block in blocks)
