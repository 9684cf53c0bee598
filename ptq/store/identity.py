"""What makes two runs the same method."""

from collections.abc import Mapping


def effective_parts(parts: Mapping[str, str]) -> dict[str, str]:
    """The parts without the horizons of constant schedules, which have no effect."""
    idle = set()
    for path in linear_schedules(parts):
        is_constant = parts.get(f"{path}.start") == parts.get(f"{path}.end")
        if is_constant:
            idle.add(f"{path}.horizon")
    return {path: text for path, text in parts.items() if path not in idle}


def linear_schedules(parts: Mapping[str, str]) -> list[str]:
    """The paths of the parts that are a `LinearSchedule`."""
    return [path for path, text in parts.items() if text == "LinearSchedule"]
