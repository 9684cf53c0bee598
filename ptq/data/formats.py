"""Reading labelled images. Nothing is unpickled, and no archive is unpacked on disk."""

import gzip
import math
import re
import tarfile
import zipfile
import zlib
from pathlib import Path

import numpy as np

from ptq._core.errors import ConfigError
from ptq.data.download import fetch_cifar
from ptq.data.images import ImageSet

_ImagesAndLabels = tuple[np.ndarray, np.ndarray]

_CIFAR_BATCH = re.compile(r"data_batch_\d+\.bin", re.IGNORECASE)
_CIFAR_PICKLE = re.compile(r"data_batch_\d+", re.IGNORECASE)
_CIFAR_RECORD = 1 + 3 * 32 * 32  # Bytes: a label, and then the red, green and blue planes.
_IDX_IMAGES = re.compile(r"(.*)images([-._]idx)[34]([-._]ubyte)(\.gz)?", re.IGNORECASE)
_IDX_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}
_PICTURES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".webp", ".tif", ".tiff", ".pgm", ".ppm")
_NPZ_NAMES = (("x_train", "y_train"), ("train_images", "train_labels"), ("images", "labels"))
_GZIP_START = b"\x1f\x8b"


def load_images(path: str | Path | None = None) -> ImageSet:
    """The training images at `path`, or CIFAR-10, which is downloaded once.

    Args:
        path: CIFAR-10's binary release, as its archive, its folder or one batch; an IDX file of
            images, gzipped or not, with its labels beside it, or their folder; an `.npz` of images
            and labels; or a folder that holds a folder of pictures for each class.

    Example:
        ```python
        data = ptq.data.load_images("mnist/train-images-idx3-ubyte.gz")
        ```
    """
    path = fetch_cifar() if path is None else Path(path).expanduser()
    try:
        images, labels = _read_folder(path) if path.is_dir() else _read_file(path)
    except (OSError, EOFError, zlib.error, tarfile.TarError, zipfile.BadZipFile) as error:
        cause = getattr(error, "strerror", None) or f"it is cut short or damaged ({error})"
        culprit = getattr(error, "filename", None) or path
        raise ConfigError(f"cannot read {culprit}: {cause}") from error
    return ImageSet(images, labels, source=str(path))


def _read_file(path: Path) -> _ImagesAndLabels:
    path.stat()  # So that a missing file is reported as missing, whatever its name.
    name = path.name.lower()
    if name.endswith(".npz"):
        return _read_npz(path)
    if name.endswith((".tar", ".tar.gz", ".tgz")):
        return _read_cifar_archive(path)
    if name.endswith(".bin"):
        return _parse_cifar({str(path): path.read_bytes()})
    if _IDX_IMAGES.fullmatch(name):
        return _read_idx_with_labels(path)
    if _CIFAR_PICKLE.fullmatch(name):
        raise _pickle_refusal(path)
    raise ConfigError(
        f"{path} is not CIFAR-10's binary release, an IDX file named like "
        "train-images-idx3-ubyte, an .npz, or a folder of class folders"
    )


def _read_folder(folder: Path) -> _ImagesAndLabels:
    """Tries in turn CIFAR-10's batches, IDX files, class folders, and one data set inside."""
    entries = _entries(folder)
    files = [entry for entry in entries if entry.is_file()]
    folders = [entry for entry in entries if entry.is_dir()]

    batches = [file for file in files if _CIFAR_BATCH.fullmatch(file.name)]
    if batches:
        return _parse_cifar({str(batch): batch.read_bytes() for batch in batches})
    if any(_CIFAR_PICKLE.fullmatch(file.name) for file in files):
        raise _pickle_refusal(folder)

    idx_files = _idx_candidates(files)
    if idx_files:
        return _read_idx_with_labels(_only(idx_files, folder))

    pictures = {child.name: _find_pictures(child) for child in folders}
    pictures = {name: found for name, found in pictures.items() if found}
    if {"train", "test"} <= {name.lower() for name in pictures}:
        raise ConfigError(f"{folder} holds train and test, which are not classes: name one of them")
    if pictures:
        return _read_classes(pictures)

    unpacked = [child for child in folders if child.name.lower().startswith("cifar-10-batches")]
    if unpacked:
        return _read_folder(_only(unpacked, folder))
    archives = [file for file in files if file.name.lower().endswith((".npz", ".tar.gz", ".tgz"))]
    if archives:
        return _read_file(_only(archives, folder))
    raise ConfigError(f"{folder} holds no CIFAR-10 batches, IDX files, .npz or class folders")


def _entries(folder: Path) -> list[Path]:
    """What a folder holds, without what systems and notebooks leave behind."""
    return sorted(path for path in folder.iterdir() if not path.name.startswith((".", "__MACOSX")))


def _only(candidates: list[Path], folder: Path) -> Path:
    if len(candidates) > 1:
        names = " and ".join(path.name for path in candidates)
        raise ConfigError(f"{folder} holds {names}: name the one to use")
    return candidates[0]


def _pickle_refusal(path: Path) -> ConfigError:
    return ConfigError(f"{path} is CIFAR-10's pickled release: use cifar-10-binary.tar.gz")


def _read_cifar_archive(path: Path) -> _ImagesAndLabels:
    batches = {}
    with tarfile.open(path) as archive:
        for member in archive:
            name = member.name.rpartition("/")[2]
            if _CIFAR_PICKLE.fullmatch(name):
                raise _pickle_refusal(path)
            if _CIFAR_BATCH.fullmatch(name) and member.isfile():
                file = archive.extractfile(member)
                batches[f"{path}: {name}"] = file.read()  # pyright: ignore[reportOptionalMemberAccess]
        while archive.fileobj.read(2**20):  # gzip checks its sum only at the end.
            pass
    if not batches:
        raise ConfigError(f"{path} holds no data_batch_N.bin of CIFAR-10's binary release")
    return _parse_cifar(batches)


def _parse_cifar(batches: dict[str, bytes]) -> _ImagesAndLabels:
    """The records of batches, which are given by the names that an error should call them."""
    # All batches hold one number of whole records, so the longest shows what each should be.
    longest = max(len(data) for data in batches.values())
    records_per_batch = max(math.ceil(longest / _CIFAR_RECORD), 1)
    expected = records_per_batch * _CIFAR_RECORD
    for name, data in batches.items():
        if len(data) != expected:
            raise ConfigError(f"{name} is cut short: {len(data):,} bytes, and not {expected:,}")
    records = np.frombuffer(b"".join(batches.values()), np.uint8).reshape(-1, _CIFAR_RECORD)
    labels = records[:, 0]
    if labels.max() > 9:
        raise ConfigError(f"{next(iter(batches))} is not CIFAR-10: it has a label above 9")
    images = records[:, 1:].reshape(-1, 3, 32, 32)
    return images, labels


def _idx_candidates(files: list[Path]) -> list[Path]:
    """The IDX files of images: those for training, if any is named so."""
    by_prefix = {}  # So that a file and its gzipped copy count as one.
    for file in files:
        match = _IDX_IMAGES.fullmatch(file.name)
        if match:
            by_prefix[match[1].lower()] = file
    training = [file for prefix, file in by_prefix.items() if "train" in prefix]
    return training or list(by_prefix.values())


def _read_idx_with_labels(images: Path) -> _ImagesAndLabels:
    # The labels of train-images-idx3-ubyte are in train-labels-idx1-ubyte.
    wanted = _IDX_IMAGES.sub(r"\g<1>labels\g<2>1\g<3>", images.name)
    for path in _entries(images.parent):
        if path.name.lower().removesuffix(".gz") == wanted.lower():
            return _read_idx(images), _read_idx(path)
    raise ConfigError(f"{images} needs its labels beside it, as {wanted} or {wanted}.gz")


def _read_idx(path: Path) -> np.ndarray:
    """The header is two zero bytes, a type, the number of axes, and four bytes for each length."""
    data = path.read_bytes()
    if data.startswith(_GZIP_START):
        try:
            data = gzip.decompress(data)
        except (OSError, EOFError, zlib.error) as error:
            raise ConfigError(f"{path} is cut short or damaged ({error})") from error
    if len(data) < 4 or data[:2] != b"\0\0" or data[2] not in _IDX_TYPES:
        raise ConfigError(f"{path} is not an IDX file")
    dtype = np.dtype(_IDX_TYPES[data[2]])
    num_axes = data[3]
    header_size = 4 + 4 * num_axes
    shape = [int.from_bytes(data[start : start + 4]) for start in range(4, header_size, 4)]
    size = header_size + math.prod(shape) * dtype.itemsize
    if len(data) != size:
        fault = "cut short" if len(data) < size else "too long"
        raise ConfigError(f"{path} is {fault}: {len(data):,} bytes, where its header says {size:,}")
    return np.frombuffer(data, dtype, offset=header_size).reshape(shape)


def _read_npz(path: Path) -> _ImagesAndLabels:
    with zipfile.ZipFile(path) as archive:
        names = {name.lower().removesuffix(".npy"): name for name in archive.namelist()}

        def read(name: str) -> np.ndarray:
            try:
                with archive.open(names[name]) as file:
                    return np.lib.format.read_array(file, allow_pickle=False)
            except ValueError as error:
                raise ConfigError(f"{path}: {name} is not a plain array ({error})") from error

        for images_name, labels_name in _NPZ_NAMES:
            if images_name in names and labels_name in names:
                return read(images_name), read(labels_name)
        if len(names) != 2:
            raise ConfigError(
                f"{path} holds {', '.join(names)}: name two of them images and labels"
            )
        # Of two arrays under other names, the smaller holds the labels.
        arrays = [read(name) for name in names]
        labels, images = sorted(arrays, key=lambda array: (array.ndim, array.size))
        return images, labels


def _find_pictures(folder: Path) -> list[Path]:
    """The pictures in a folder, at any depth."""
    pictures = []
    for entry in _entries(folder):
        if entry.is_dir():
            pictures += _find_pictures(entry)
        elif entry.suffix.lower() in _PICTURES:
            pictures.append(entry)
    return pictures


def _read_classes(pictures: dict[str, list[Path]]) -> _ImagesAndLabels:
    """The pictures of each class, labelled with its name."""
    paths = [path for found in pictures.values() for path in found]
    images = []
    for path in paths:
        image = _read_picture(path)
        if images and image.shape != images[0].shape:
            raise ConfigError(
                f"{paths[0]} is {_size_text(images[0])}, but {path} is {_size_text(image)}"
            )
        images.append(image)
    counts = [len(found) for found in pictures.values()]
    return np.stack(images), np.repeat(list(pictures), counts)


def _size_text(image: np.ndarray) -> str:
    height, width = image.shape[:2]
    return f"{width}x{height}"


def _read_picture(path: Path) -> np.ndarray:
    """As RGBA bytes."""
    from PIL import Image, ImageOps

    try:
        with Image.open(path) as picture:
            picture = ImageOps.exif_transpose(picture)
            if picture.mode == "F":
                raise ValueError("its values are floats, of unknown range")
            if picture.mode.startswith("I"):  # 16 bits, which `convert` would clip.
                levels = np.round(np.asarray(picture) / 257)  # 65,535 is 255 · 257.
                picture = Image.fromarray(levels.astype(np.uint8))
            return np.asarray(picture.convert("RGBA"))
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise ConfigError(f"cannot read the picture {path}: {error}") from error
