"""When a seed's task changed: as `switches.csv` records it, or as far as an older run shows it."""

import itertools
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ptq._core.integers import ceil_div

EXACT_ENOUGH = 1 / 25  # Of a phase: how far from a switch a log may be, and still stand for it.


class Span(NamedTuple):
    """The steps after `start`, up to `end`, which were all on one task."""

    task: int
    start: int
    end: int


class Sightings(NamedTuple):
    """Steps in rising order, each with a task."""

    steps: np.ndarray
    tasks: np.ndarray

    def until(self, step: int) -> "Sightings":
        return Sightings(self.steps[self.steps <= step], self.tasks[self.steps <= step])


def find_spans(
    recorded: Sightings, seen: Sightings, turn_steps: int | None, steps: int
) -> list[Span] | None:
    """A seed's spans up to `steps`, or `None` if its logs do not place every switch.

    Args:
        recorded: The rows of `switches.csv`: each task holds after its step. They start later
            than step 0, or there are none, if the run began before that log was kept.
        seen: The task at the steps of the other logs' rows.
        turn_steps: The length of every turn, if the environment has a fixed one.
        steps: The last step.
    """
    recorded = recorded.until(steps - 1)
    unrecorded = int(recorded.steps[0]) if len(recorded.steps) else steps
    starts = _inferred(seen, turn_steps, unrecorded) if unrecorded else []
    if starts is None:
        return None
    starts += zip(recorded.steps.tolist(), recorded.tasks.tolist(), strict=True)
    changes = [next(group) for _, group in itertools.groupby(starts, key=lambda start: start[1])]
    ends = [step for step, _ in changes[1:]] + [steps]
    return [
        Span(task=int(task), start=int(start), end=int(end))
        for (start, task), end in zip(changes, ends, strict=True)
    ]


def turn_steps_of(stored: Mapping[str, Mapping[str, object]]) -> int | None:
    """The steps between the switches of a run's `TaskSequence`, from its `config.json`."""
    lengths = [text for path, text in stored["parts"].items() if path.endswith(".steps_per_task")]
    if len(lengths) != 1 or not str(lengths[0]).isdecimal():
        return None
    return int(str(lengths[0])) * int(str(stored["config"].get("num_envs", 1)))


def _inferred(seen: Sightings, turn_steps: int | None, steps: int) -> list[tuple[int, int]] | None:
    """The step after which each task began, and the task."""
    if turn_steps is not None:
        return _by_turn(seen, turn_steps, steps)
    seen = seen.until(steps)
    if not len(seen.steps):
        return None
    before = np.flatnonzero(np.diff(seen.tasks))  # The last sighting of each task but the last.
    starts = np.append(0, seen.steps[before])
    gaps = seen.steps[before + 1] - seen.steps[before]
    # Rows that show phases of just one length fall on the switches, however far apart they are.
    is_regular = np.ptp(np.diff(starts, append=steps)) == 0
    if len(before) and not is_regular and gaps.max() > EXACT_ENOUGH * np.diff(starts).min():
        return None
    return list(zip(starts.tolist(), seen.tasks[np.append(0, before + 1)].tolist(), strict=True))


def _by_turn(seen: Sightings, turn_steps: int, steps: int) -> list[tuple[int, int]] | None:
    turns, first = np.unique((seen.steps - 1) // turn_steps, return_index=True)
    count = ceil_div(steps, turn_steps)
    if not np.array_equal(turns[:count], np.arange(count)):  # No row fell in some turn.
        return None
    return [(turn * turn_steps, int(seen.tasks[first[turn]])) for turn in range(count)]
