"""The fields of dataclasses, such as configs and Equinox modules."""

import dataclasses
from typing import Any


def field_defaults(cls: type) -> dict[str, Any]:
    """The default of each field of a dataclass that declares one."""
    defaults = {}
    for field in dataclasses.fields(cls):
        if field.default_factory is not dataclasses.MISSING:
            defaults[field.name] = field.default_factory()
        elif field.default is not dataclasses.MISSING:
            defaults[field.name] = field.default
    return defaults
