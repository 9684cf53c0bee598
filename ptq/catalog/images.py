"""The images and the tokenizer of `image_mdp`: their flags, and builders that run once."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

import numpy as np

import ptq
from ptq._core.deferred import jax
from ptq.analysis.tokens import format_distances, token_distances
from ptq.catalog.config import SwitchingConfig
from ptq.cli.fields import option
from ptq.cli.numbers import Bounds, Count, Fraction
from ptq.store import files

Encoder = Callable[[np.ndarray], Any]

_CLASSIFIER_FLAGS = ("classifier_epochs", "active_features")


@dataclass(frozen=True, kw_only=True)
class ImageFlags(SwitchingConfig):
    help_title: ClassVar[str] = "recipe"
    selectors: ClassVar[tuple[str, ...]] = _CLASSIFIER_FLAGS

    data: Path | None = None
    """CIFAR-10's binary release, IDX files, an .npz or a folder of class folders. By default
    CIFAR-10, which is downloaded once."""
    pool: Count = 250
    """Images per state. The paper has 250, 500 and 1000."""
    classes: tuple[str, ...] | None = None
    """The class of each state, by name or number. By default 0,2,4,6,8."""
    tokenizer: Literal["classifier", "pixels", "random-cnn"] = option("pixels", needs="has_memory")
    """What the memory hashes: grey levels, as in the paper, or the features of a convolutional
    network that is trained on the labels or untrained. --classifier-epochs and --active-features
    imply a classifier."""
    classifier_epochs: Count = option(
        3, needs=("has_memory", lambda c: c.tokenizer == "classifier")
    )
    """Passes over the images to train the classifier."""
    active_features: Fraction | None = option(
        None, needs=("has_memory", lambda c: c.tokenizer != "pixels")
    )
    """Each feature gives a token only in this fraction of the images, where it is highest. By
    default it always gives a token, which says whether it is above its median."""
    pixel_levels: Annotated[int, Bounds(2, 256)] = option(
        64, needs=("has_memory", lambda c: c.tokenizer == "pixels")
    )
    """Grey levels of the pixels tokenizer."""

    @classmethod
    def defaults(cls, chosen: Mapping[str, Any]) -> dict[str, Any]:
        values = super().defaults(chosen)
        if any(name in chosen for name in _CLASSIFIER_FLAGS):
            values["tokenizer"] = "classifier"
        return values


@functools.lru_cache(maxsize=1)
def images(path: Path | None) -> ptq.data.ImageSet:
    return ptq.data.load_images(path)


@functools.lru_cache(maxsize=1)
def make_tokenizer(
    c: ImageFlags, encoder: Encoder | None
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


def report_tokens(c: ImageFlags, result: ptq.RunResult, encoder: Encoder | None) -> None:
    if c.has_memory:
        tokenizer, notes = make_tokenizer(c, encoder)
        pools = images(c.data).pools(c.pool, c.classes) / np.float32(255)
        flat = pools.reshape(len(pools), c.pool, -1)
        figures = notes | token_distances(tokenizer, flat)
        files.write_json(result.out / "tokens.json", figures)
        print(format_distances(figures))
