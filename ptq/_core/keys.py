"""PRNG keys that a module holds. They are kept as plain words, which any serialiser can store."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray, UInt32

KeyWords = UInt32[Array, " words"]

# The metadata of a field of `KeyWords`. Such a field does not tell one method from another.
HOLDS_KEY = {"ptq_key": True}


def is_key_field(field: dataclasses.Field[Any]) -> bool:
    return "ptq_key" in field.metadata


def to_words(key: PRNGKeyArray) -> KeyWords:
    """A key in the form in which a module holds it."""
    return jax.random.key_data(key)


def held_like(key: PRNGKeyArray, old: KeyWords | PRNGKeyArray) -> KeyWords | PRNGKeyArray:
    """A key to replace `old`. A user may have put a typed one there, and a loop must keep types."""
    return key if jnp.issubdtype(old.dtype, jax.dtypes.prng_key) else to_words(key)


def to_key(words: KeyWords | PRNGKeyArray) -> PRNGKeyArray:
    """The inverse of `to_words`."""
    words = jax.random.key_data(words)  # A user may have put a key in the field.
    # The words do not say which generator they are for, but the default one has two.
    generator = "threefry2x32" if words.shape[-1] == 2 else "rbg"
    return jax.random.wrap_key_data(words, impl=generator)
