"""The convolutional classifier whose features the paper tokenizes."""

import contextlib
import zipfile
from pathlib import Path
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, PRNGKeyArray

from ptq._core.arrays import from_named_arrays, named_arrays, signature
from ptq._core.checks import Size, as_size
from ptq.data.images import ImageSet
from ptq.optim.optimizer import Optimizer
from ptq.permanent.conv import PermanentConv
from ptq.store import files
from ptq.system import caches
from ptq.system.progress import notice

_VERSION = 1  # Part of a cached classifier's name. Raise it when the training changes.
_BATCH = 128
_FEWEST_STEPS = 100  # Of each epoch, so that a small set is learned too.
_UNREADABLE = (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile)


def image_network(data: ImageSet, key: PRNGKeyArray) -> PermanentConv:
    """Untrained: convolutions of 32 and 64 with stride 2, 256 features, and a logit per class."""
    return PermanentConv(
        data.layout, num_actions=len(data.classes), filters=(32, 64), width=256, stride=2, key=key
    )


def train_classifier(data: ImageSet, epochs: Size = 3) -> tuple[PermanentConv, float]:
    """`image_network` trained on nine tenths of the images, and its accuracy on the rest.

    It is the same for every seed, and is kept in ptq's cache under the images' digest.
    """
    epochs = as_size("epochs", epochs)
    network = image_network(data, jax.random.key(0))
    cache = caches.cache_folder()
    if cache is None:
        return _train(network, data, epochs)
    path = cache / "classifiers" / f"{data.digest[:32]}-{epochs}-{_VERSION}.npz"
    path.parent.mkdir(exist_ok=True)
    with files.locked(path.with_suffix(".lock")):  # A study's runs start together.
        cached = _read(path, network)
        if cached is not None:
            return cached
        network, accuracy = _train(network, data, epochs)
        with contextlib.suppress(OSError):  # Without the file, the next run only trains again.
            np.savez(path, accuracy=accuracy, **named_arrays(network))
    return network, accuracy


def _read(path: Path, like: PermanentConv) -> tuple[PermanentConv, float] | None:
    """`None` if the file is absent, damaged or of another network."""
    with contextlib.suppress(*_UNREADABLE), path.open("rb") as file, np.load(file) as stored:
        wanted = named_arrays(like)
        arrays = {name: jnp.asarray(stored[name]) for name in wanted}
        if all(signature(arrays[name]) == signature(x) for name, x in wanted.items()):
            return from_named_arrays(like, arrays), float(stored["accuracy"])
    return None


def _train(network: PermanentConv, data: ImageSet, epochs: int) -> tuple[PermanentConv, float]:
    """The trained network, and its accuracy on the images that were held out."""
    images = data.images.reshape(len(data.images), -1)
    num_training = max(1, len(images) * 9 // 10)  # The set's order is already a shuffle.
    batch_size = min(_BATCH, num_training)
    steps_per_epoch = max(num_training // batch_size, _FEWEST_STEPS)
    notice(f"Training the classifier on {num_training:,} images. It is cached for later runs.")

    @eqx.filter_jit
    def update(optimizer: Optimizer, network: Any, pixels: Array, labels: Array) -> Any:
        def loss(network: PermanentConv) -> tuple[Array, Any]:
            network, logits = network.training_values(pixels.astype(jnp.float32) / 255)
            losses = optax.softmax_cross_entropy_with_integer_labels(logits, labels)
            return losses.mean(), (network, None)

        optimizer, network, _ = optimizer.step(network, loss, steps=0)
        return optimizer, network

    schedule = optax.cosine_decay_schedule(2e-3, epochs * steps_per_epoch)
    optimizer = Optimizer(optax.adam(schedule)).init(network)
    random = np.random.default_rng(0)
    for _ in range(epochs):
        # `resize` repeats a small set until it fills the epoch.
        batches = np.resize(random.permutation(num_training), (steps_per_epoch, batch_size))
        for rows in batches:
            optimizer, network = update(optimizer, network, images[rows], data.labels[rows])

    held_out = jnp.asarray(images[num_training:], jnp.float32) / 255
    predictions = jax.lax.map(lambda x: network.values(x).argmax(), held_out, batch_size=250)
    accuracy = np.mean(np.asarray(predictions) == data.labels[num_training:])
    return network, float(accuracy)
