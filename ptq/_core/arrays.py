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


def named_arrays(tree: Any) -> Arrays:
    """Each array, or description of one, under its dotted path. PRNG keys become their words."""
    named = {}
    for path, leaf in jax.tree.leaves_with_path(tree):
        if not is_array(leaf):
            continue
        if is_key(leaf) and isinstance(leaf, jax.ShapeDtypeStruct):
            words = jax.eval_shape(jax.random.key_data, leaf)
            leaf = jax.ShapeDtypeStruct(words.shape, words.dtype, sharding=leaf.sharding)
        elif is_key(leaf):
            leaf = jax.random.key_data(leaf)
        if _name(path) in named:
            raise ValueError(f"two arrays of the state are both called {_name(path)}")
        named[_name(path)] = leaf
    return named


def from_named_arrays(like: T, named: Arrays) -> T:
    """The inverse of `named_arrays`, for a tree of the same structure as `like`."""

    def fill(path: Any, leaf: Any) -> Any:
        if not is_array(leaf):
            return leaf
        array = named[_name(path)]
        return jax.random.wrap_key_data(array, dtype=leaf.dtype) if is_key(leaf) else array

    return jax.tree.map_with_path(fill, like)


def signature(array: Any) -> str:
    """Such as `float32[2,17]`."""
    return f"{array.dtype}[{','.join(map(str, array.shape))}]"


def first_difference(theirs: dict[str, str], ours: dict[str, str]) -> tuple[str, str, str] | None:
    """A name whose description differs, and the two descriptions. A missing one is "absent"."""
    for name in [*ours, *theirs]:
        if theirs.get(name) != ours.get(name):
            return name, theirs.get(name, "absent"), ours.get(name, "absent")
    return None


def signatures(arrays: Arrays) -> dict[str, str]:
    return {name: signature(array) for name, array in arrays.items()}


def blank(text: str) -> np.ndarray:
    """Zeros with this signature."""
    dtype, _, shape = text.rstrip("]").partition("[")
    return np.zeros([int(size) for size in shape.split(",") if size], jax.numpy.dtype(dtype))


def digest(arrays: Arrays) -> str:
    """SHA-256 of every array's name, type, shape and contents."""
    total = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        total.update(f"{name} {signature(array)}".encode())
        total.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return total.hexdigest()


def _name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")


def is_key(leaf: Any) -> bool:
    return jax.numpy.issubdtype(leaf.dtype, jax.dtypes.prng_key)
