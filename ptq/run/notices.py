"""Settings that are allowed, but are probably not what the user meant."""

from collections.abc import Iterator, Mapping

from ptq.store.identity import effective_parts, linear_schedules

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
