"""Reading the newest state of a run, finished or not. Nothing in its folder is changed."""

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
        self.step, self.seeds = checkpoint.step, seeds_of(self.stored["config"])
        self._arrays = checkpoint.load()

    def arrays(self, seed: int) -> Arrays:
        if seed not in self.seeds:
            raise ConfigError(f"{self.path} has no seed {seed}, only {list(self.seeds)}")
        index = (self.seeds.index(seed), ...) if len(self.seeds) > 1 else ...
        return {name: x[index] for name, x in self._arrays.items()}

    def fill(self, like: T, name: str, seed: int) -> T:
        """`like` with the arrays stored under the dotted path `name`, which must match its own."""
        stored = {k: x for k, x in self.arrays(seed).items() if k.startswith(f"{name}.")}
        if found := first_difference(signatures(stored), signatures(named_arrays({name: like}))):
            key, theirs, ours = found
            raise ConfigError(f"{key} is {theirs} in {self.path}, but {ours} here")
        return from_named_arrays({name: like}, jax.device_put(stored))[name]


def with_weights(agents: Sequence[Any], source: str | Path) -> list[AbstractAgent]:
    """The agents with a stored run's permanent parts. They take its seeds in turn."""
    learner, path = agents[0], "agent"
    while isinstance(getattr(learner, "agent", None), AbstractAgent):  # One agent around another.
        learner, path = learner.agent, f"{path}.agent"
    if not named_arrays(getattr(learner, "permanent", None)):
        raise ConfigError(f"cannot start from {source}: this agent has no permanent weights")
    run = StoredRun(source)

    def filled(agent: Any, below: str, seed: int) -> Any:
        if below != path:
            return replace(agent, agent=filled(agent.agent, f"{below}.agent", seed))
        return agent.with_permanent(run.fill(agent.permanent, f"{path}.permanent", seed))

    try:
        return [
            filled(agent, "agent", run.seeds[index % len(run.seeds)])
            for index, agent in enumerate(agents)
        ]
    except ConfigError as error:
        raise ConfigError(f"cannot start from another network: {error}") from error
