"""Labelled images in one form, however they were stored."""

import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from ptq._core.errors import ConfigError
from ptq.features.layout import Layout, image_layout

_CHANNELS = (1, 3, 4)


class ImageSet:
    """Images as bytes with their channels last, in an order that only their contents decide.

    The same pictures therefore give the same set from any format, scale, channel order or file
    order. Colour images that are all grey get one channel, and transparency is laid over black.

    Args:
        images: `[n, rows, columns]`, or with channels first or last; from 0 to 255, or 0 to 1.
        labels: A number or a name for each.
        source: What error messages call the data.

    Attributes:
        images: `uint8[n, rows, columns, channels]`.
        labels: Each image's index into `classes`.
        classes: The labels' names, sorted; by value if all are numbers.
        digest: A hash of the images and their labels.

    Example:
        ```python
        images = np.random.default_rng(0).random((100, 8, 8))
        data = ptq.data.ImageSet(images, labels=np.arange(100) % 5)
        pools = data.pools(size=10)  # uint8[5, 10, 8, 8, 1]
        ```
    """

    def __init__(self, images: Any, labels: Any, source: str = "the data") -> None:
        self.source = source
        try:
            images = _as_bytes(_channels_last(np.asarray(images)))
            self.classes, labels = _numbered(np.asarray(labels), len(images))
        except ConfigError as error:
            raise ConfigError(f"{source}: {error}") from error
        # Sorting by a hash gives an order that is as good as a shuffle, and the same every time.
        hashes = np.array([hashlib.sha256(image.data).digest()[:16] for image in images])
        order = np.lexsort((labels, hashes))
        self.images = images[order]
        self.labels = labels[order]
        described = str(images.shape).encode() + hashes[order].tobytes() + self.labels.tobytes()
        self.digest = hashlib.sha256(described).hexdigest()

    @property
    def layout(self) -> Layout:
        _, rows, columns, channels = self.images.shape
        return image_layout(rows=rows, columns=columns, channels=channels)

    def pools(self, size: int, classes: Sequence[str] | None = None) -> np.ndarray:
        """The first `size` images of some classes, as `[classes, size, rows, columns, channels]`.

        By default the classes are the paper's five: every second one, or of under nine, the first.
        """
        if classes is None:
            stride = 2 if len(self.classes) > 8 else 1
            classes = self.classes[::stride][:5]
            if len(classes) < 5:
                raise ConfigError(f"{self.source} has {len(classes)} classes, and 5 are needed")
        pools = []
        for name in classes:
            if name not in self.classes:
                known = ", ".join(self.classes[:20])
                raise ConfigError(f"{self.source} has no class {name!r}, only {known}")
            if list(classes).count(name) > 1:
                raise ConfigError(f"class {name!r} is given twice")
            rows = np.flatnonzero(self.labels == self.classes.index(name))
            if len(rows) < size:
                raise ConfigError(
                    f"{self.source}: class {name!r} has {len(rows)} images, too few for a pool of "
                    f"{size}"
                )
            pools.append(self.images[rows[:size]])
        return np.stack(pools)


def _channels_last(images: np.ndarray) -> np.ndarray:
    if images.ndim not in (3, 4) or not images.size or images.dtype.kind not in "buif":
        raise ConfigError(
            "images must be numbers of shape [n, rows, columns], with or without an axis of "
            f"channels; got {images.dtype}{list(images.shape)}"
        )
    if images.ndim == 3:
        return images[..., None]
    first = images.shape[1] in _CHANNELS
    last = images.shape[3] in _CHANNELS
    if first and last:
        raise ConfigError(f"in shape {images.shape}, the channels could be first or last")
    if not (first or last):
        raise ConfigError(f"shape {images.shape} has no axis of 1, 3 or 4 channels, first or last")
    return np.moveaxis(images, 1, 3) if first else images


def _as_bytes(images: np.ndarray) -> np.ndarray:
    """Values from 0 to 255, with no alpha channel, and with one channel if all are grey."""
    low = float(images.min())
    high = float(images.max())
    if not (low >= 0 and high <= 255):  # Written so that a NaN is refused too.
        raise ConfigError(f"values run from {low:g} to {high:g}, and not from 0 to 1 or to 255")
    if high <= 1 + 1e-4:
        images = np.round(images.astype(np.float32) * 255)
    elif images.dtype.kind == "f":
        if high < 16 and (images % 1).any():
            raise ConfigError(f"values reach {high:g}, so they could be out of 1 or out of 255")
        images = np.round(images)
    images = images.astype(np.uint8)
    if images.shape[3] == 4:
        opacity = images[..., 3:] / np.float32(255)
        images = np.round(images[..., :3] * opacity).astype(np.uint8)
    first_channel = images[..., :1]
    if (images == first_channel).all():
        images = first_channel
    return np.ascontiguousarray(images)


def _numbered(labels: np.ndarray, count: int) -> tuple[tuple[str, ...], np.ndarray]:
    """The classes' names in order, and each image's index into them."""
    if labels.shape not in ((count,), (count, 1)):
        raise ConfigError(f"there are {count} images, but the labels have shape {labels.shape}")
    if labels.dtype.kind in "fb":
        if not np.isfinite(labels).all() or (labels % 1).any():
            raise ConfigError("labels must be whole numbers or names")
        labels = labels.astype(np.int64)
    names, name_indices = np.unique(labels.ravel().astype(str), return_inverse=True)
    names = names.tolist()
    numeric = all(name.removeprefix("-").isdecimal() for name in names)
    classes = sorted(names, key=int if numeric else str)
    class_of_name = np.array([classes.index(name) for name in names], np.int32)
    return tuple(classes), class_of_name[name_indices]
