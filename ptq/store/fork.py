"""A new run that goes on from a checkpoint of another, with some of its rates changed."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ptq._core.arrays import Arrays
from ptq._core.errors import ConfigError
from ptq.store import migrations
from ptq.store.checkpoints import Checkpoints
from ptq.store.format import LOGS, OF_TESTS
from ptq.store.identity import FUNCTION, without_numbers
from ptq.store.stored import StoredRun

# What a fork shares with its parent besides the parts, so that their logs join.
_SHARED = (
    "recipe",
    "seed",
    "num_seeds",
    "num_envs",
    "only_task",
    "log_plasticity",
)
_FRACTION = re.compile(r"-?(\d+\.\d*(e[-+]\d+)?|\d+e[-+]\d+|inf)")


class Fork:
    """The parent's whole state, with the rates of the agents as they have now been built.

    Making one changes nothing on disk.

    Args:
        parent: At the checkpoint to go on from.
        settings: The new run's.
        parts: The description of its agent and environment.
        defaults: Its `defaults` section.
        built: Each seed's arrays as built, named as in a state.
        state: The shapes of its state.

    Attributes:
        changes: Each changed rate, in words.

    Raises:
        ConfigError: The run differs from its parent in more than rates.
    """

    def __init__(
        self,
        parent: StoredRun,
        settings: Mapping[str, Any],
        parts: Mapping[str, str],
        defaults: Mapping[str, Any],
        built: Sequence[Arrays],
        state: Arrays,
    ) -> None:
        self.parent = parent
        stored = migrations.with_defaults(parent.stored, [defaults])["config"]
        has_tests = (parent.checkpoint.path / "evaluations.csv").exists()
        for name in (*_SHARED, *OF_TESTS) if has_tests else _SHARED:
            if stored.get(name) != settings.get(name):
                raise _refusal(name, stored.get(name), settings.get(name))

        self.changes = []
        self._arrays = parent.all_arrays()
        stored_parts = migrations.binding_parts(parent.stored, defaults)
        for path, now in parts.items():
            was = stored_parts.get(path, now)
            if was == now or path == "key":  # The parent's key goes on, in its state.
                continue
            if not _is_rate(was, now):
                raise _refusal(path, was, now)
            # Any other number is no part of the state, and so is already as it has been built.
            if path in self._arrays:
                rates = [np.asarray(arrays[path]) for arrays in built]
                self._arrays[path] = np.stack(rates) if len(rates) > 1 else rates[0]
            self.changes.append(f"{path} from {was} to {now}")
        parent.checkpoint.require_same(state, doing="fork")

    def write(self, folder: Path) -> None:
        """Make the new run's first checkpoint, from which it then resumes as any run does."""
        checkpoint = self.parent.checkpoint
        logs = [checkpoint.path / name for name in LOGS if (checkpoint.path / name).exists()]
        notes = checkpoint.notes | {"kept": [], "stopped_short_of": None}
        Checkpoints(folder / "checkpoints").save(checkpoint.step, self._arrays, logs, notes)


def _is_rate(was: str, now: str) -> bool:
    """Sizes, switches and names decide what a state means, and only a fraction does not."""
    if was.startswith(FUNCTION):  # The same functions, with other numbers in them.
        return without_numbers(was) == without_numbers(now)
    is_fraction = [_FRACTION.fullmatch(text) is not None for text in (was, now)]
    is_whole = [text.removeprefix("-").isdecimal() for text in (was, now)]
    # A user may have written 20 for 20.0 in one of the two.
    return any(is_fraction) and all(a or b for a, b in zip(is_fraction, is_whole, strict=True))


def _refusal(name: str, was: Any, now: Any) -> ConfigError:
    return ConfigError(
        f"a fork can change only real-valued hyperparameters, and {name} was {was} and is now {now}"
    )
