"""The `parts` of `config.json`: what an agent and an environment were built with, as text."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import equinox as eqx
import numpy as np
import optax

from ptq._core.arrays import is_array, is_key, signature
from ptq._core.fields import field_defaults
from ptq._core.keys import is_key_field
from ptq.store.format import plainly
from ptq.store.functions import function_text
from ptq.store.names import short_name


def describe(name: str, node: Any) -> dict[str, str]:
    """The classes, sizes, scalars and array shapes that a part was built with, by dotted path.

    A function, such as an optax transformation, is described by what it closes over.
    """
    if is_array(node) and not is_key(node):
        is_known_scalar = eqx.is_array(node) and node.shape == ()
        if not is_known_scalar:
            return {name: signature(node)}
        with np.printoptions(legacy=False):  # A user's print options must not change the text.
            node = str(np.asarray(node))
    if node is None or isinstance(node, bool | int | float | str):
        return {name: plainly(str(node))}
    is_function = callable(node) and not _is_instance(node)
    if is_function or isinstance(node, optax.GradientTransformation):
        return {name: function_text(node)}
    found = {}
    if _is_instance(node):
        found[name] = short_name(type(node))
    for key, child in _children(node):
        found |= describe(f"{name}.{key}", child)
    return found


def part_defaults(name: str, node: Any) -> dict[str, Any]:
    """By path, the class of each part that declares defaults, and the description of each."""
    found = {}
    if _is_instance(node):
        declared = field_defaults(type(node))
        if declared:
            fields = {field: describe("", value) for field, value in declared.items()}
            found[name] = {"class": short_name(type(node)), "fields": fields}
    for key, child in _children(node):
        found |= part_defaults(f"{name}.{key}", child)
    return found


def _is_instance(node: Any) -> bool:
    return dataclasses.is_dataclass(node) and not isinstance(node, type)


def _children(node: Any) -> Iterator[tuple[Any, Any]]:
    """Each child with its name or index, except PRNG keys, which differ from seed to seed."""
    if _is_instance(node):
        for field in dataclasses.fields(node):
            child = getattr(node, field.name)
            if child is None or not is_key_field(field):
                yield field.name, child
    elif isinstance(node, dict):
        yield from node.items()
    elif isinstance(node, tuple | list):
        yield from enumerate(node)
