"""What a recipe declares of its flags: their defaults, and which of them a run does not use."""

from typing import Any

from ptq._core.fields import field_defaults
from ptq.cli.config import RecipeConfig, stored_only
from ptq.cli.values import to_json


def flag_defaults(cls: type) -> dict[str, Any]:
    """What a run is taken to have had for each flag that it did not store, as JSON holds it."""
    return to_json(stored_only(field_defaults(cls)))


def unused_flags(config: RecipeConfig) -> set[str]:
    """The flags that have no effect with the others as they are."""
    unused = getattr(config, "unused", None)
    # A user's config may have a flag of that name.
    return set(unused()) if callable(unused) else set()  # pyright: ignore[reportArgumentType]
