"""What makes two runs the same method."""

import re
from collections.abc import Mapping

FUNCTION = "function: "  # Starts the description of a function among the parts.
_NUMBER = re.compile(r"(?<![\w#.])-?\d+(?:\.\d+)?(?:e[-+]?\d+)?")


def without_numbers(text: str) -> str:
    return _NUMBER.sub("", text)


def numbers_in(text: str) -> list[float]:
    """Those other than 0, in order of size: what a description keeps when optax renames things."""
    return sorted(filter(None, map(float, _NUMBER.findall(text))))


def function_paths(parts: Mapping[str, str]) -> set[str]:
    return {path for path, text in parts.items() if text.startswith(FUNCTION)}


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
