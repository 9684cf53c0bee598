"""Reading a state of a run, finished or not. Nothing in its folder is changed."""

import csv
import os
from pathlib import Path
from typing import TypeVar

import jax

from ptq._core.arrays import Arrays, first_difference, from_named_arrays, named_arrays, signatures
from ptq._core.errors import ConfigError
from ptq.store.checkpoints import Checkpoint, Checkpoints
from ptq.store.format import read_config, seeds_of
from ptq.store.source import split_source
from ptq.system.progress import notice

T = TypeVar("T")


class StoredRun:
    """A run folder's `config.json` as `stored`, and a checkpoint: by default the newest sound."""

    def __init__(self, path: str | Path, step: int | None = None) -> None:
        self.path = Path(os.path.expanduser(path))
        self.stored = read_config(self.path)
        checkpoints = Checkpoints(self.path / "checkpoints")
        checkpoint = self._newest(checkpoints) if step is None else checkpoints.at(step)
        self.checkpoint = checkpoint.upgraded(self.stored["parts"])
        self.step = self.checkpoint.step
        self.seeds = seeds_of(self.stored["config"])
        self._arrays = self.checkpoint.load()

    @classmethod
    def named(cls, source: str | Path, seed: int | None = None) -> "StoredRun":
        """From `RUN` or `RUN@STEP`."""
        folder, step = split_source(source, seed)
        return cls(folder, step)

    def all_arrays(self) -> Arrays:
        """The arrays on the host, with a leading axis of seeds if there are several."""
        return dict(self._arrays)

    def arrays(self, seed: int) -> Arrays:
        """One seed's arrays, on the host."""
        if seed not in self.seeds:
            raise ConfigError(f"{self.path} has no seed {seed}, only {list(self.seeds)}")
        if len(self.seeds) == 1:  # Such a run's arrays have no axis of seeds.
            return dict(self._arrays)
        index = self.seeds.index(seed)
        # With the ellipsis, NumPy gives an array with no axes where it would give a scalar.
        return {name: array[index, ...] for name, array in self._arrays.items()}

    def last_task(self, seed: int) -> int | None:
        """The task that a seed was on at the checkpoint, if its environment logs one.

        The few steps by which a run is rounded up to a whole rollout do not count.
        """
        end = min(self.step, self.stored["config"]["steps"])
        switches = self.checkpoint.path / "switches.csv"
        if switches.exists():
            with switches.open(newline="", encoding="utf-8") as file:
                rows = [row for row in csv.DictReader(file) if int(row["seed"]) == seed]
            before_end = [int(row["task"]) for row in rows if int(row["step"]) < end]
            if before_end:
                return before_end[-1]
        logged = self.checkpoint.notes["logs"]["tasks"][self.seeds.index(seed)]
        return logged[0] if logged else None

    def fill(self, like: T, name: str, seed: int) -> T:
        """`like` with the arrays stored under the dotted path `name`, which must match its own."""
        arrays = self.arrays(seed)
        # `like` may itself be one array, whose path is then `name`.
        prefix = f"{name}."
        stored = {path: array for path, array in arrays.items() if f"{path}.".startswith(prefix)}
        wanted = named_arrays({name: like})
        difference = first_difference(theirs=signatures(stored), ours=signatures(wanted))
        if difference:
            path, theirs, ours = difference
            raise ConfigError(f"{path} is {theirs} in {self.path}, but {ours} here")
        filled = from_named_arrays({name: like}, jax.device_put(stored))
        return filled[name]

    def _newest(self, checkpoints: Checkpoints) -> Checkpoint:
        checkpoint, damaged = checkpoints.newest_sound()
        if checkpoint is None:
            raise ConfigError(f"{self.path} holds no checkpoint")
        for skipped, fault in damaged.items():
            notice(f"Checkpoint {skipped.name} is damaged ({fault}); using {checkpoint.step}")
        return checkpoint
