"""How well a tokenizer tells classes of observations apart."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

import ptq
from ptq._core.deferred import jax
from ptq._core.errors import ConfigError

_MOST = 250  # Observations of each class. Pairs grow with its square.


def token_distances(tokenizer: ptq.AbstractTokenizer, observations: ArrayLike) -> dict[str, Any]:
    """Means over pairs of observations, `[classes, n, obs]`, within a class and between two.

    The Hamming distance counts the places at which two lists of tokens differ: bits for an
    encoder, and pixels for `PixelTokens`. The Jaccard similarity decides how often a pair shares a
    bin. Only the first 250 of each class are used. With one, there is no figure within classes.
    """
    if np.ndim(observations) != 3:
        raise ConfigError(f"observations has shape {np.shape(observations)}, not (classes, n, obs)")
    observations = np.asarray(observations)[:, :_MOST]
    classes = np.repeat(np.arange(len(observations)), observations.shape[1])
    flat = observations.reshape(len(classes), -1)
    tokens, mask = jax.lax.map(lambda obs: tokenizer(obs), flat, batch_size=_MOST)
    mask = np.asarray(mask)
    present = np.asarray(tokens)[mask]
    owners, places = np.nonzero(mask)

    sizes = np.count_nonzero(mask, axis=1)
    size_sums = sizes[:, None] + sizes
    # A place that both lists fill is in `size_sums` twice. It counts once if their tokens differ.
    placed_tokens = places * 2**32 + present  # One number for each pair of a place and a token.
    both_filled = _count_shared(owners=owners, items=places, count=len(flat))
    both_equal = _count_shared(owners=owners, items=placed_tokens, count=len(flat))
    hamming = size_sums - both_filled - both_equal

    intersections = _count_shared(owners=owners, items=present, count=len(flat))
    unions = size_sums - intersections
    jaccard = np.where(size_sums > 0, intersections / np.maximum(unions, 1), 1.0)

    same_class = classes[:, None] == classes
    within = same_class & ~np.eye(len(flat), dtype=bool)
    between = ~same_class
    return {
        "places": mask.shape[1],
        "hamming_within": _mean_over(hamming, within),
        "hamming_between": _mean_over(hamming, between),
        "jaccard_within": _mean_over(jaccard, within),
        "jaccard_between": _mean_over(jaccard, between),
    }


def _count_shared(owners: np.ndarray, items: np.ndarray, count: int) -> np.ndarray:
    """`[count, count]`: how many items each two sets share. Set `owners[i]` has `items[i]`."""
    from scipy.sparse import csr_array  # Slow to import.

    _, columns = np.unique(items, return_inverse=True)
    shape = (count, columns.max(initial=0) + 1)
    membership = csr_array((np.ones(len(owners), np.float32), (owners, columns)), shape)
    # Only a block of rows is dense at a time, which bounds the memory.
    blocks = [
        membership @ membership[start : start + _MOST].T.toarray()
        for start in range(0, count, _MOST)
    ]
    return np.concatenate(blocks, axis=1)


def _mean_over(values: np.ndarray, pairs: np.ndarray) -> float | None:
    return float(values[pairs].mean()) if pairs.any() else None


def format_distances(figures: Mapping[str, Any]) -> str:
    """The contents of a `tokens.json`."""
    lines = [f"Tokens from {figures['tokenizer']}, {figures['places']} for each image:"]
    if "held_out_accuracy" in figures:
        lines.append(f"  Held-out accuracy   {100 * figures['held_out_accuracy']:6.1f}%")
    for kind in ("within", "between"):
        hamming = figures[f"hamming_{kind}"]
        if hamming is None:
            continue
        jaccard = figures[f"jaccard_{kind}"]
        heading = f"{kind.capitalize()} classes"
        lines.append(
            f"  {heading:<20}Hamming distance {hamming:.1f}, Jaccard similarity {jaccard:.2f}"
        )
    return "\n".join(lines)
