"""What a recipe declares of its flags: their defaults, and which of them a run does not use."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from ptq.run.config import LAUNCH, RecipeConfig
from ptq.run.values import to_json


class RecipeSettings(dict[str, Any]):
    """A recipe's settings as `train` stores them, with what `config.json` says about them."""

    def __init__(
        self, settings: Mapping[str, Any], defaults: dict[str, Any], unused: list[str]
    ) -> None:
        super().__init__(settings)
        self.defaults = defaults
        self.unused = unused


def field_defaults(cls: type) -> dict[str, Any]:
    """The default of each field of a dataclass that declares one."""
    defaults = {}
    for field in dataclasses.fields(cls):
        if field.default_factory is not dataclasses.MISSING:
            defaults[field.name] = field.default_factory()
        elif field.default is not dataclasses.MISSING:
            defaults[field.name] = field.default
    return defaults


def flag_defaults(cls: type) -> dict[str, Any]:
    """What a run is taken to have had for each flag that it did not store, as JSON holds it."""
    defaults = field_defaults(cls)
    return to_json({name: value for name, value in defaults.items() if name not in LAUNCH})


def unused_flags(config: RecipeConfig) -> set[str]:
    """The flags that have no effect with the others as they are."""
    unused = getattr(config, "unused", None)
    # A user's config may have a flag of that name.
    return set(unused()) if callable(unused) else set()  # pyright: ignore[reportArgumentType]
