"""Recovery in a game with `ChangingRules`, where a switch may fall within an episode.

An episode is placed by when it started. One that spans a switch follows neither phase's, and is in
no figure here.
"""

import itertools
import math
import re
from collections.abc import Mapping

import numpy as np

COLUMNS = ("length", "since_switch", "returning")  # Of `episodes.csv`, besides the usual ones.
SOON = 2048  # Steps after a switch.
EDGES = np.array([0, 512, 1024, 2048, 4096, 8192])  # Of the windows of a curve, in such steps.

_COMPARABLE = {
    "ChangedParameter",
    "ObservationOffset",
    "ShuffledActions",
    "ShuffledChannels",
    "WeakenedJoint",
}

_Log = Mapping[str, np.ndarray]


def has_regimes(episodes: _Log) -> bool:
    return all(name in episodes for name in (*COLUMNS, "task"))


def are_comparable(parts: Mapping[str, str]) -> bool:
    """Whether each regime allows the same return in every seed, as a shared recovery level needs.

    A permutation or an offset leaves the best return as it is, and a parameter's value or a weak
    joint follows from the regime's number alone.
    """
    changes = [name for path, name in parts.items() if re.fullmatch(r"env.*\.changes\.\d+", path)]
    return bool(changes) and set(changes) <= _COMPARABLE


def regime_figures(episodes: _Log, steps: int) -> dict[str, float]:
    """One seed's mean returns over the episodes that started soon after a switch, by its kind."""
    late = 2 * steps // 3
    return {
        "after_new_regime": _mean(episodes, returning=False, delays=(0, SOON), ends=(0, steps)),
        "after_known_regime": _mean(episodes, returning=True, delays=(0, SOON), ends=(0, steps)),
        "after_known_regime_late": _mean(
            episodes, returning=True, delays=(0, SOON), ends=(late, steps)
        ),
    }


def regime_curve(episodes: _Log, steps: int, returning: bool) -> list[float]:
    """One seed's mean return in each window of `EDGES`, after one kind of switch."""
    windows = itertools.pairwise(EDGES.tolist())
    return [_mean(episodes, returning, delays=window, ends=(0, steps)) for window in windows]


def _mean(episodes: _Log, returning: bool, delays: tuple[int, int], ends: tuple[int, int]) -> float:
    """Of the episodes that started so long after a switch, and ended between these steps."""
    if not has_regimes(episodes):
        return math.nan
    is_returning = episodes["returning"] == 1
    # A run starts in regime 0, and that first phase follows no switch.
    chosen = is_returning if returning else ~is_returning & (episodes["task"] != 0)
    delay = episodes["since_switch"] - episodes["length"]
    chosen &= (delay >= delays[0]) & (delay < delays[1])
    chosen &= (episodes["step"] > ends[0]) & (episodes["step"] <= ends[1])
    return float(episodes["return"][chosen].mean()) if chosen.any() else math.nan
