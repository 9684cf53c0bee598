"""What a study file says about tuning: the budget, and the ranges to search."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, NamedTuple

from ptq._core.errors import ConfigError
from ptq.cli.numbers import Bounds, Seed
from ptq.cli.settings import aliases_of, convert, field_types
from ptq.cli.values import spelled

Score = Literal[
    "lifetime_return",
    "lifetime_reward",
    "final_return",
    "area_under_curve",
    "crafter_score",
    "crafter_score_all_episodes",
    "average_performance",
]
# Gives the checked values of some of a recipe's settings, by their own names.
_Check = Callable[[Mapping[str, Any]], dict[str, Any]]


@dataclass(frozen=True)
class Budget:
    """The `[tune]` table, which holds for every method."""

    trials: Annotated[int, Bounds(1, 10_000)] = 20
    percent: Annotated[float, Bounds(0.0, 100.0)] = 10.0
    seed: Seed = 0
    num_seeds: Annotated[int, Bounds(1, 4096)] = 1
    score: Score | None = None
    prune: bool = True

    @property
    def seeds(self) -> range:
        return range(self.seed, self.seed + self.num_seeds)


class Range(NamedTuple):
    """A number from `low` to `high`, which is whole if they are."""

    name: str
    low: float | int
    high: float | int
    log: bool

    @property
    def flags(self) -> set[str]:
        return {self.name}

    @property
    def values(self) -> range | None:
        """All that it can take, if they are whole."""
        if isinstance(self.low, int) and isinstance(self.high, int):
            return range(self.low, self.high + 1)
        return None

    @property
    def ends(self) -> Sequence[float | int]:
        return self.low, self.high

    def at(self, share: float) -> float | int:
        """The value so far from `low` to `high`."""
        if self.log:
            value = float(self.low * (self.high / self.low) ** share)
        else:
            value = float(self.low + (self.high - self.low) * share)
        return round(value) if isinstance(self.low, int) and isinstance(self.high, int) else value


class Choice(NamedTuple):
    """One of some sets of settings."""

    name: str
    options: list[dict[str, Any]]

    @property
    def flags(self) -> set[str]:
        return {name for option in self.options for name in option}

    @property
    def values(self) -> range:
        """The places of the options."""
        return range(len(self.options))

    @property
    def ends(self) -> Sequence[int]:
        """Options have no order, so each may be an extreme."""
        return self.values

    def at(self, share: float) -> int:
        """The place of the option so far through the list."""
        return int(share * len(self.options))


Dimension = Range | Choice


@dataclass(frozen=True)
class _Range:
    low: Any = None
    high: Any = None
    log: bool = False


def read_budget(table: Mapping[str, Any], source: str) -> Budget:
    budget = Budget(**convert(Budget, table, source))
    if budget.percent == 0:
        raise ConfigError(f"{source}: percent must be above 0")
    return budget


def read_search(cls: type, table: Mapping[str, Any], check: _Check, source: str) -> list[Dimension]:
    """The dimensions of a `search` table, whose keys are flags of `cls`, or names of groups."""
    flags = [*field_types(cls), *aliases_of(cls)]
    dimensions = []
    for key, entry in table.items():
        if isinstance(entry, dict):
            dimensions.append(_range(key, entry, check, f"{source}: {key}"))
        elif not isinstance(entry, list) or not entry:
            raise ConfigError(
                f"{source}: {key} must be a list of values, or a range such as "
                "{low = 1e-4, high = 1e-2, log = true}"
            )
        elif spelled(key, flags) not in flags and all(isinstance(item, dict) for item in entry):
            dimensions.append(Choice(key, [check(item) for item in entry]))
        else:
            options = [check({key: item}) for item in entry]
            dimensions.append(Choice(next(iter(options[0])), options))

    searched = set()
    for dimension in dimensions:
        for name in sorted(dimension.flags & (searched | {"steps", "num_seeds"})):
            cause = "is searched twice" if name in searched else "belongs to the budget"
            raise ConfigError(f"{source}: {name} {cause}")
        searched |= dimension.flags
    return dimensions


def _range(key: str, entry: Mapping[str, Any], check: _Check, source: str) -> Range:
    given = _Range(**convert(_Range, entry, source))
    if given.low is None or given.high is None:
        raise ConfigError(f"{source}: a range needs low and high")
    ((name, low),) = check({key: given.low}).items()
    high = check({key: given.high})[name]
    if not all(type(end) in (int, float) for end in (low, high)):
        raise ConfigError(f"{source}: only a number has a range, so list its values")
    if not low < high:
        raise ConfigError(f"{source}: low must be below high")
    if given.log and low <= 0:
        raise ConfigError(f"{source}: with log = true, low must be above 0")
    return Range(name=name, low=low, high=high, log=given.log)
