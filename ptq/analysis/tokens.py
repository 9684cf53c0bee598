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
    from scipy.sparse import csr_array  # Slow to import.

    if np.ndim(observations) != 3:
        raise ConfigError(f"observations has shape {np.shape(observations)}, not (classes, n, obs)")
    observations = np.asarray(observations)[:, :_MOST]
    classes = np.repeat(np.arange(len(observations)), observations.shape[1])
    flat = observations.reshape(len(classes), -1)
    tokens, mask = map(np.asarray, jax.lax.map(lambda x: tokenizer(x), flat, batch_size=_MOST))
    rows, places = np.nonzero(mask)

    def shared(columns: np.ndarray) -> np.ndarray:
        numbers = np.unique(columns, return_inverse=True)[1]
        shape = len(flat), numbers.max(initial=0) + 1
        table = csr_array((np.ones(len(rows), np.float32), (rows, numbers)), shape)
        return np.concatenate([table @ table[i : i + _MOST].T.toarray() for i in starts], axis=1)

    starts, sizes = range(0, len(flat), _MOST), mask.sum(axis=1)
    both = sizes[:, None] + sizes
    hamming = both - shared(places) - shared(places * 2**32 + tokens[mask])
    common = shared(tokens[mask])
    jaccard = np.where(both > 0, common / np.maximum(both - common, 1), 1.0)
    same = classes[:, None] == classes
    pairs = {"within": same & ~np.eye(len(flat), dtype=bool), "between": ~same}
    return {"places": mask.shape[1]} | {
        f"{measure}_{kind}": float(values[chosen].mean()) if chosen.any() else None
        for measure, values in (("hamming", hamming), ("jaccard", jaccard))
        for kind, chosen in pairs.items()
    }


def format_distances(figures: Mapping[str, Any]) -> str:
    """The contents of a `tokens.json`."""
    lines = [f"Tokens from {figures['tokenizer']}, {figures['places']} for each image:"]
    if "held_out_accuracy" in figures:
        lines.append(f"  Held-out accuracy   {100 * figures['held_out_accuracy']:6.1f}%")
    lines += [
        f"  {kind.capitalize() + ' classes':<20}Hamming distance {figures[f'hamming_{kind}']:.1f}, "
        f"Jaccard similarity {figures[f'jaccard_{kind}']:.2f}"
        for kind in ("within", "between")
        if figures[f"hamming_{kind}"] is not None
    ]
    return "\n".join(lines)
