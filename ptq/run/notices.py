"""Schedules and waits that do not suit the length of a run."""

from collections.abc import Iterator, Mapping

from ptq._core.errors import ArgumentError
from ptq.store.identity import effective_parts, linear_schedules

_ROUNDING = 1e-6  # A horizon is stored in single precision.
_FAR_SHORTER = 10  # How many times the run's length a horizon must exceed.
# The fields that make an agent wait some steps, and what a shorter run then means.
_WAITS = {"learn_after": "learns nothing", "consolidate_every": "never consolidates"}


def unreached(parts: Mapping[str, str], steps: int) -> Iterator[str]:
    """A line for the schedules that a run this short barely starts, and one for each long wait."""
    parts = {
        path: text for path, text in effective_parts(parts).items() if path.startswith("agent.")
    }
    yield from _long_schedules(parts, steps)
    yield from _long_waits(parts, steps)


def refuse_spent_rates(parts: Mapping[str, str], steps: int) -> None:
    """Refuse a run that would go on after a learning rate has fallen to 0."""
    for path in linear_schedules(parts):
        is_rate = _last_field(path) in ("lr", "transient_lr") and path.startswith("agent.")
        if not is_rate or path.endswith(".tables.lr"):
            continue
        start, end, horizon = (
            _number(parts.get(f"{path}.{x}")) for x in ("start", "end", "horizon")
        )
        if start > 0 and end == 0 and steps > horizon * (1 + _ROUNDING):
            raise ArgumentError(
                f"{path} falls to 0 by step {horizon:,.0f}, so it would learn nothing in the rest "
                f"of {steps:,} steps: raise its `horizon` or its `end`. For a run that has begun, "
                "do that in a fork",
                horizon="--lr-horizon",
                end="--lr-end",
            )


def _long_schedules(parts: Mapping[str, str], steps: int) -> Iterator[str]:
    horizons = {}
    for path in linear_schedules(parts):
        if path.endswith(".tables.lr"):  # Its horizon counts one entry's updates.
            continue
        horizon = _number(parts.get(f"{path}.horizon"))
        if horizon > _FAR_SHORTER * steps:
            horizons[_last_field(path)] = horizon
    if horizons:
        listed = ", ".join(f"{name} over {horizon:,.0f}" for name, horizon in horizons.items())
        yield (
            f"Note: this run has {steps:,} steps, and its schedules are far longer ({listed}), "
            "so those rates will stay near their first values"
        )


def _long_waits(parts: Mapping[str, str], steps: int) -> Iterator[str]:
    for path, text in parts.items():
        name = _last_field(path)
        if name in _WAITS and _number(text) > steps:
            yield f"Note: {name} is {text}, so in {steps:,} steps the agent {_WAITS[name]}"


def _last_field(path: str) -> str:
    return path.rpartition(".")[2]


def _number(text: str | None) -> float:
    try:
        return float(text or 0)
    except ValueError:  # A field of a user's part that has the same name.
        return 0.0
