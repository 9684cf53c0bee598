"""A run's logs and checkpoints, kept in step with each other."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from ptq._errors import ConfigError, RunError
from ptq.envs.base import AbstractEnvironment
from ptq.run import files
from ptq.run.arrays import Arrays, digest
from ptq.run.checkpoints import Checkpoint, Checkpoints
from ptq.run.folder import RunFolder
from ptq.run.logs import Logs
from ptq.run.loop import Trace
from ptq.run.progress import notice


class Ledger:
    """Everything that a run writes as it goes. The caller holds the folder's lock.

    Each checkpoint holds a copy of the logs as they were at its step. Resuming puts that copy
    back, so no row is lost or written twice, wherever the run was killed.
    """

    def __init__(self, folder: RunFolder, trace: Trace, config: Mapping[str, Any]) -> None:
        self.folder = folder
        self.logs = Logs(folder.path, trace, config["seed"], config["log_every"])
        self.step = 0
        self.saved_step: int | None = None
        self.seconds = {"training": 0.0, "compiling": 0.0}
        self._checkpoints = Checkpoints(folder.path / "checkpoints")
        self._keep = config["keep_checkpoints"]
        self._summary = folder.path / "summary.json"

    @property
    def finished(self) -> bool:
        return self._summary.exists()

    def restore(self, like: Arrays, total: int) -> Arrays | None:
        """Go back to the newest sound checkpoint, if there is one. A refusal changes nothing."""
        checkpoint, damaged = self._checkpoints.newest_sound()
        if checkpoint is None:
            if self.logs.has_rows():  # Step 0 is saved before any row is written.
                raise ConfigError(f"cannot resume: {self.folder.path} has logs but no checkpoint")
            return None
        if checkpoint.step > total:
            raise ConfigError(
                f"cannot resume: steps is {total:,}, but the run is at step {checkpoint.step:,}"
            )
        state = checkpoint.load(like)
        self.logs.restore(checkpoint.notes["logs"])

        self._summary.unlink(missing_ok=True)
        for path, fault in damaged.items():
            place = self.folder.set_aside(path)
            notice(f"Checkpoint {path.name} is damaged ({fault}); moved it to {place}")
        for path in self.logs.paths:
            self._restore_log(path, checkpoint)
        self.step = self.saved_step = checkpoint.step
        self.seconds = checkpoint.notes["seconds"]
        return state

    def record(self, trace: Trace, count: int) -> None:
        """Log the first `count` rollouts of a trace, stopping at one with a non-finite metric."""
        trace = jax.device_get(trace)
        faults = [
            (int(rollout), name)
            for name, values in trace["metrics"].items()
            for rollout in np.flatnonzero(~np.isfinite(values[:count]))
        ]
        sound = min(faults)[0] if faults else count
        rollout_steps = trace["done"][0].size
        self.logs.append(jax.tree.map(lambda rows: rows[:sound], trace), self.step)
        self.step += sound * rollout_steps
        if faults:
            raise self._diverged(min(faults)[1], self.step + rollout_steps)

    def save(self, state: Arrays) -> None:
        if self.saved_step == self.step:
            return
        for name, array in state.items():
            if name.startswith("agent.") and not np.isfinite(np.asarray(array)).all():
                raise self._diverged(name, self.step)
        notes = {"logs": self.logs.snapshot(), "seconds": self.seconds}
        self._checkpoints.save(self.step, state, self.logs.paths, notes)
        self.saved_step = self.step
        self._checkpoints.prune(self._keep)

    def finish(self, state: Arrays, env: AbstractEnvironment) -> dict[str, Any]:
        """Close the logs, and write and return the summary."""
        self.logs.end_interval(self.step)
        episodes, final_episodes, means = self.logs.episode_means(after=self.step * 9 // 10)
        summary = {
            "steps": self.step,
            "episodes": episodes,
            "final_episodes": final_episodes,
            "mean_return": means.get("return"),
            **(env.score(means) if means else {}),
            "steps_per_second": self.step / self.seconds["training"],
            "compile_seconds": self.seconds["compiling"],
            "state_digest": digest(state),
        }
        files.write_json(self._summary, summary)
        return summary

    def _restore_log(self, path: Path, checkpoint: Checkpoint) -> None:
        copy = checkpoint.path / path.name
        if path.exists() and not _starts_with(path, copy):
            notice(f"{path.name} was changed; moved it to {self.folder.set_aside(path)}")
        files.copy_over(copy, path)

    def _diverged(self, name: str, step: int) -> RunError:
        kept = "" if self.saved_step is None else f"; checkpoint {self.saved_step} is sound"
        return RunError(f"values turned non-finite ({name}) by step {step}{kept}")


def _starts_with(path: Path, prefix: Path) -> bool:
    with path.open("rb") as whole, prefix.open("rb") as start:
        blocks = iter(lambda: start.read(2**20), b"")
        return all(whole.read(len(block)) == block for block in blocks)
