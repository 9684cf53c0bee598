"""Each method of a report beside a reference."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ptq._core.errors import ConfigError
from ptq.analysis.aggregates import Intervals, difference_interval, probability_of_improvement
from ptq.analysis.measures import Method

_Figures = Sequence[dict[str, np.ndarray]]  # For each method, `[seeds]` by name.


def chosen_score(methods: Sequence[Method], figures: _Figures, score: str | None) -> str:
    """The figure that methods are compared by. If the world changes, it covers a whole run."""
    if score is not None:
        known = [name for name in figures[0] if any(_is_known(own[name]) for own in figures)]
        if score not in known:
            raise ConfigError(f"these runs have no figure {score!r}, only {', '.join(known)}")
        return score
    if not methods[0].task["episodic"]:
        return "lifetime_reward"
    return "lifetime_return" if any(method.changes for method in methods) else "final_return"


def chosen_reference(methods: Sequence[Method], reference: str | None) -> int:
    """The place of the method that the others are compared with. By default the first."""
    labels = [method.label for method in methods]
    if reference is None:
        return 0
    if reference not in labels:
        raise ConfigError(f"no method is named {reference!r}, only {'; '.join(labels)}")
    return labels.index(reference)


def difference_rows(
    methods: Sequence[Method], figures: _Figures, reference: int, intervals: Intervals
) -> list[dict[str, Any]]:
    """A row for each other method and each figure that both have.

    The methods must be measured at equal steps. Those that have the same seeds are paired, since a
    seed also draws the world's changes.
    """
    base = methods[reference]
    confidence, kind = intervals
    rows = []
    for method, own in zip(methods, figures, strict=True):
        if method is base:
            continue
        paired = method.seeds == base.seeds
        for name, values in own.items():
            theirs = figures[reference][name]
            if not (_is_known(values) and _is_known(theirs)):
                continue
            row = {"label": method.label, "reference": base.label, "figure": name, "paired": paired}
            difference = difference_interval(
                values, theirs, "iqm", confidence, paired=paired, method=kind
            )
            chance = probability_of_improvement(values, theirs, confidence, method=kind)
            row |= difference.columns("difference") | chance.columns("chance_higher")
            rows.append(row | {"steps": min(method.steps, base.steps)})
    return rows


def _is_known(values: np.ndarray) -> bool:
    return not np.isnan(values).any()
