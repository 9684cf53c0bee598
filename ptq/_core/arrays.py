"""A run's state as named arrays: what is saved, hashed and compared."""

import hashlib
from typing import Any, TypeVar

import numpy as np

from ptq._core.deferred import eqx, jax

T = TypeVar("T")
Arrays = dict[str, Any]  # Arrays, or descriptions of them, by dotted path.


def is_array(leaf: Any) -> bool:
    """An array, or the description of one."""
    return eqx.is_array(leaf) or isinstance(leaf, jax.ShapeDtypeStruct)


def is_key(leaf: Any) -> bool:
    """Whether an array, or the description of one, holds typed PRNG keys."""
    return jax.numpy.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def named_arrays(tree: Any) -> Arrays:
    """Each array, or description of one, under its dotted path. PRNG keys become their words."""
    named = {}
    for path, leaf in jax.tree.leaves_with_path(tree):
        if not is_array(leaf):
            continue
        name = dotted(path)
        if name in named:
            raise ValueError(f"two arrays of the state are both called {name}")
        named[name] = _key_words(leaf) if is_key(leaf) else leaf
    return named


def from_named_arrays(like: T, named: Arrays) -> T:
    """The inverse of `named_arrays`, for a tree of the same structure as `like`."""

    def fill(path: Any, leaf: Any) -> Any:
        if not is_array(leaf):
            return leaf
        array = named[dotted(path)]
        if is_key(leaf):
            return jax.random.wrap_key_data(array, dtype=leaf.dtype)
        return array

    return jax.tree.map_with_path(fill, like)


def signature(array: Any) -> str:
    """An array's type and shape as text, such as `float32[2,17]`."""
    sizes = ",".join(str(size) for size in array.shape)
    return f"{array.dtype}[{sizes}]"


def first_difference(theirs: dict[str, str], ours: dict[str, str]) -> tuple[str, str, str] | None:
    """A name whose description differs, and the two descriptions. A missing one is "absent"."""
    for name in ours | theirs:
        if theirs.get(name) != ours.get(name):
            return name, theirs.get(name, "absent"), ours.get(name, "absent")
    return None


def signatures(arrays: Arrays) -> dict[str, str]:
    return {name: signature(array) for name, array in arrays.items()}


def blank(text: str) -> np.ndarray:
    """Zeros with this signature."""
    dtype, _, sizes = text.rstrip("]").partition("[")
    shape = [int(size) for size in sizes.split(",") if size]
    return np.zeros(shape, jax.numpy.dtype(dtype))


def digest(arrays: Arrays) -> str:
    """SHA-256 of every array's name, type, shape and contents."""
    total = hashlib.sha256()
    for name in sorted(arrays):
        total.update(f"{name} {signature(arrays[name])}".encode())
        total.update(raw_bytes(arrays[name]).data)
    return total.hexdigest()


def raw_bytes(array: Any) -> np.ndarray:
    """An array's contents as a row of bytes, with no copy if it is contiguous."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def dotted(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")


def _key_words(key: Any) -> Any:
    """The words of a PRNG key, or their description if the key is a description."""
    if isinstance(key, jax.ShapeDtypeStruct):
        words = jax.eval_shape(jax.random.key_data, key)
        return jax.ShapeDtypeStruct(words.shape, words.dtype, sharding=key.sharding)
    return jax.random.key_data(key)
