"""What a flag declares on its field: its alias, and the other settings that it depends on.

The notices, the simple refusals and the flags that `--help` shows all follow from these.
"""

import dataclasses
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from ptq._core.errors import ConfigError

T = TypeVar("T")
# The name of a flag or a property that must be on, or a predicate of the settings.
Condition = str | Callable[[Any], bool]


@dataclass(frozen=True, kw_only=True)
class Declaration:
    """The arguments of `option`."""

    default: Any
    needs: tuple[Condition, ...]
    requires: str | None
    excludes: tuple[str, ...]
    enables: bool
    alias: str | None
    advanced: bool


def option(
    default: T,
    *,
    needs: Condition | tuple[Condition, ...] = (),
    requires: str | None = None,
    excludes: tuple[str, ...] = (),
    enables: bool = False,
    alias: str | None = None,
    advanced: bool = False,
) -> T:
    """A field with a declaration. A subclass may change the default, and inherits the rest.

    Args:
        default: The value unless a preset or the user gives another.
        needs: Conditions without which the flag has no effect. `--help` then hides it, and a user
            who changes it gets a notice.
        requires: A flag that must be on if this one is.
        excludes: Flags that must be off if this one is on.
        enables: Any value but `default` enables a method, so an agent without it refuses the flag.
        alias: The usual name for it, which flags and files take too. Runs store the field's name.
        advanced: `--help` names it, and only `--help-all` describes it.
    """
    declaration = Declaration(
        default=default,
        needs=needs if isinstance(needs, tuple) else (needs,),
        requires=requires,
        excludes=excludes,
        enables=enables,
        alias=alias,
        advanced=advanced,
    )
    return dataclasses.field(default=default, metadata={Declaration: declaration})


@functools.lru_cache(maxsize=32)
def declarations(cls: type) -> dict[str, Declaration]:
    """The declaration of each field that has one, from the class or its bases."""
    return {
        field.name: field.metadata[Declaration]
        for base in reversed(cls.__mro__)
        if dataclasses.is_dataclass(base)
        for field in dataclasses.fields(base)
        if Declaration in field.metadata
    }


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def is_on(value: Any) -> bool:
    """`None`, `False` and a count of 0 are off. A rate of 0.0 is on."""
    return value is not None and not (isinstance(value, int) and value == 0)


def unmet_flags(config: Any) -> set[str]:
    """The flags whose `needs` do not hold."""

    def holds(condition: Condition) -> bool:
        return condition(config) if callable(condition) else is_on(getattr(config, condition))

    declared = declarations(type(config))
    return {name for name, own in declared.items() if not all(map(holds, own.needs))}


def unused_flags(config: Any) -> set[str]:
    """The flags that have no effect with the others as they are."""
    unused: Any = getattr(config, "unused", None)
    # A user's config may have a flag of that name.
    return set(unused()) if callable(unused) else unmet_flags(config)  # pyright: ignore[reportArgumentType]


def refuse_conflicts(config: Any) -> None:
    """Raise `ConfigError` if a flag is on without one that it requires, or with one it excludes."""
    for name, declared in declarations(type(config)).items():
        if not is_on(getattr(config, name)):
            continue
        if declared.requires and not is_on(getattr(config, declared.requires)):
            raise ConfigError(f"{flag(name)} needs {flag(declared.requires)}")
        for other in declared.excludes:
            if is_on(getattr(config, other)):
                raise ConfigError(
                    f"{flag(name)} cannot be used with {flag(other)}: give {flag(other)} None"
                )
