"""The images and tokenizers of `image_mdp`, each made once for a run."""

from __future__ import annotations

import functools
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

import ptq
from ptq._core.deferred import jax
from ptq.analysis.tokens import format_distances, token_distances
from ptq.store import files

if TYPE_CHECKING:
    from ptq.recipes.image_mdp import Config

Encoder = Callable[[np.ndarray], Any]


@functools.lru_cache(maxsize=1)
def images(path: Path | None) -> ptq.data.ImageSet:
    return ptq.data.load_images(path)


@functools.lru_cache(maxsize=1)
def make_tokenizer(
    c: Config, encoder: Encoder | None
) -> tuple[ptq.AbstractTokenizer, dict[str, Any]]:
    """The tokenizer, and what to report of it."""
    from ptq._core.kernel import outside_traces  # Slow to import.

    data = images(c.data)
    pools = data.pools(c.pool, c.classes) / np.float32(255)
    examples = pools.reshape(-1, data.layout.size)
    notes = {"tokenizer": c.tokenizer}
    with outside_traces():
        if encoder is not None:
            features = encoder(pools.reshape(-1, *pools.shape[2:]))
            tokenizer = ptq.EncoderTokens(None, examples, features, active=c.active_features)
            return tokenizer, {"tokenizer": "your encoder"}
        if c.tokenizer == "pixels":
            return ptq.PixelTokens(data.layout, c.pixel_levels), notes
        if c.tokenizer == "random-cnn":
            network = ptq.data.image_network(data, jax.random.key(0))
        else:
            network, accuracy = ptq.data.train_classifier(data, c.classifier_epochs)
            notes = notes | {"held_out_accuracy": accuracy}
        encode = ptq.HiddenFeatures(network)
        return ptq.EncoderTokens(encode, examples, active=c.active_features), notes


def report_tokens(c: Config, result: ptq.RunResult, encoder: Encoder | None) -> None:
    if c.has_memory:
        tokenizer, notes = make_tokenizer(c, encoder)
        pools = images(c.data).pools(c.pool, c.classes) / np.float32(255)
        flat = pools.reshape(len(pools), c.pool, -1)
        figures = notes | token_distances(tokenizer, flat)
        files.write_json(result.out / "tokens.json", figures)
        print(format_distances(figures))
