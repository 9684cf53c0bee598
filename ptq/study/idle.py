"""Refusing a study that varies or searches a flag which has no effect."""

from collections.abc import Sequence
from typing import Any

import ptq
from ptq.cli.fields import unused_flags
from ptq.study.grid import Method, Study
from ptq.study.trials import settings_at


def refuse_idle_flags(study: Study) -> None:
    """A grid's flag must act on some method that has it, and a search's on each."""
    for name in dict.fromkeys(name for method in study.methods for name in method.axes):
        if _is_idle_axis(name, [method for method in study.methods if name in method.axes]):
            raise ptq.ConfigError(
                f"{study.path}: {name} is in a grid, but has no effect on any run of that grid"
            )
    for method in study.methods:
        for name in _idle_in_search(method):
            raise ptq.ConfigError(
                f"{study.path}: {name} has no effect on {method.label or 'this agent'}, so it "
                "cannot be searched there: move it to the search of the variants that use it"
            )


def _is_idle_axis(name: str, methods: Sequence[Method]) -> bool:
    if not all(name in unused_flags(method.config({})) for method in methods):
        return False
    first = methods[0]
    other = next(method for method in methods if method.chosen[name] != first.chosen[name])
    return _build_alike(first, [first.config({}), first.config({name: other.chosen[name]})])


def _idle_in_search(method: Method) -> list[str]:
    """The searched flags with which the method builds the same parts at every value."""

    def config_at(point: dict[str, Any]) -> Any:
        return method.config(settings_at(method, point))

    # One flag may switch another on, so each is tried with each choice of every other.
    ends = {each.name: each.ends for each in method.search}
    first = {name: own[0] for name, own in ends.items()}
    points = [first | {name: value} for name, own in ends.items() for value in own]
    points.append({name: own[-1] for name, own in ends.items()})
    unused = set.intersection(*(unused_flags(config_at(point)) for point in points))

    idle = []
    for dimension in method.search:
        if dimension.flags <= unused:
            configs = [config_at(first | {dimension.name: value}) for value in dimension.ends]
            if _build_alike(method, configs):
                idle += sorted(dimension.flags)
    return idle


def _build_alike(method: Method, configs: Sequence[Any]) -> bool:
    """A script's own `build` may read a flag that its agent is declared not to use."""
    from ptq.cli import configured  # Slow to import.

    return method.build is not None and configured.build_alike(configs, method.build)
