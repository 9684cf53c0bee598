"""Reading the newest state of a run, finished or not. Nothing in its folder is changed."""

import itertools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

import jax

from ptq._core.arrays import Arrays, first_difference, from_named_arrays, named_arrays, signatures
from ptq._core.errors import ConfigError
from ptq._core.trees import replace
from ptq.agents.base import AbstractAgent
from ptq.store.checkpoints import Checkpoints
from ptq.store.format import read_config, seeds_of
from ptq.system.progress import notice

T = TypeVar("T")


class StoredRun:
    """A run folder's `config.json` as `stored`, and the arrays of its newest sound checkpoint."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(os.path.expanduser(path))
        self.stored = read_config(self.path)
        checkpoint, damaged = Checkpoints(self.path / "checkpoints").newest_sound()
        if checkpoint is None:
            raise ConfigError(f"{self.path} holds no checkpoint")
        for skipped, fault in damaged.items():
            notice(f"Checkpoint {skipped.name} is damaged ({fault}); using {checkpoint.step}")
        self.step = checkpoint.step
        self.seeds = seeds_of(self.stored["config"])
        self._arrays = checkpoint.load()

    def arrays(self, seed: int) -> Arrays:
        """One seed's arrays, on the host."""
        if seed not in self.seeds:
            raise ConfigError(f"{self.path} has no seed {seed}, only {list(self.seeds)}")
        if len(self.seeds) == 1:  # Such a run's arrays have no axis of seeds.
            return dict(self._arrays)
        index = self.seeds.index(seed)
        # With the ellipsis, NumPy gives an array with no axes where it would give a scalar.
        return {name: array[index, ...] for name, array in self._arrays.items()}

    def fill(self, like: T, name: str, seed: int) -> T:
        """`like` with the arrays stored under the dotted path `name`, which must match its own."""
        arrays = self.arrays(seed)
        stored = {path: array for path, array in arrays.items() if path.startswith(f"{name}.")}
        wanted = named_arrays({name: like})
        difference = first_difference(theirs=signatures(stored), ours=signatures(wanted))
        if difference:
            path, theirs, ours = difference
            raise ConfigError(f"{path} is {theirs} in {self.path}, but {ours} here")
        filled = from_named_arrays({name: like}, jax.device_put(stored))
        return filled[name]


def with_weights(agents: Sequence[Any], source: str | Path) -> list[AbstractAgent]:
    """The agents with a stored run's permanent parts. They take its seeds in turn."""
    learner = agents[0]
    while _wraps_an_agent(learner):
        learner = learner.agent
    if not named_arrays(getattr(learner, "permanent", None)):
        raise ConfigError(f"cannot start from {source}: this agent has no permanent weights")

    run = StoredRun(source)
    try:
        return [
            _with_stored_permanent(agent, "agent", run, seed)
            for agent, seed in zip(agents, itertools.cycle(run.seeds))
        ]
    except ConfigError as error:
        raise ConfigError(f"cannot start from another network: {error}") from error


def _wraps_an_agent(agent: Any) -> bool:
    """Whether it is one agent around another, as `Perceiving` is."""
    return isinstance(getattr(agent, "agent", None), AbstractAgent)


def _with_stored_permanent(agent: Any, path: str, run: StoredRun, seed: int) -> Any:
    """The agent whose arrays are stored under `path`, with the run's permanent part."""
    if _wraps_an_agent(agent):
        inner = _with_stored_permanent(agent.agent, f"{path}.agent", run, seed)
        return replace(agent, agent=inner)
    permanent = run.fill(agent.permanent, f"{path}.permanent", seed)
    return agent.with_permanent(permanent)
