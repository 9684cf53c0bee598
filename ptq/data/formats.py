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

_Pair = tuple[np.ndarray, np.ndarray]

_CIFAR_BATCH = re.compile(r"data_batch_\d+\.bin", re.IGNORECASE)
_CIFAR_PICKLE = re.compile(r"data_batch_\d+", re.IGNORECASE)
_CIFAR_RECORD = 1 + 3 * 32 * 32
_IDX_IMAGES = re.compile(r"(.*)images([-._]idx)[34]([-._]ubyte)(\.gz)?", re.IGNORECASE)
_IDX_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}
_PICTURES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".webp", ".tif", ".tiff", ".pgm", ".ppm")
_NPZ_NAMES = (("x_train", "y_train"), ("train_images", "train_labels"), ("images", "labels"))


def load_images(path: str | Path | None = None) -> ImageSet:
    """The training images at `path`, or CIFAR-10, which is downloaded once.

    Args:
        path: CIFAR-10's binary release, as its archive, its folder or one batch; an IDX file of
            images, gzipped or not, with its labels beside it, or their folder; an `.npz` of images
            and labels; or a folder that holds a folder of pictures for each class.
    """
    path = fetch_cifar() if path is None else Path(path).expanduser()
    try:
        images, labels = _read_folder(path) if path.is_dir() else _read_file(path)
    except (OSError, EOFError, zlib.error, tarfile.TarError, zipfile.BadZipFile) as error:
        cause = getattr(error, "strerror", None) or f"it is cut short or damaged ({error})"
        raise ConfigError(
            f"cannot read {getattr(error, 'filename', 0) or path}: {cause}"
        ) from error
    return ImageSet(images, labels, str(path))


def _read_file(path: Path) -> _Pair:
    path.stat()
    name = path.name.lower()
    if name.endswith(".npz"):
        return _npz(path)
    if name.endswith((".tar", ".tar.gz", ".tgz")):
        return _cifar_archive(path)
    if name.endswith(".bin"):
        return _cifar({str(path): path.read_bytes()})
    if _IDX_IMAGES.fullmatch(name):
        return _idx_pair(path)
    if _CIFAR_PICKLE.fullmatch(name):
        raise _pickled(path)
    raise ConfigError(
        f"{path} is not CIFAR-10's binary release, an IDX file named like "
        "train-images-idx3-ubyte, an .npz, or a folder of class folders"
    )


def _read_folder(folder: Path) -> _Pair:
    entries = _entries(folder)
    files, folders = [p for p in entries if p.is_file()], [p for p in entries if p.is_dir()]
    if batches := [p for p in files if _CIFAR_BATCH.fullmatch(p.name)]:
        return _cifar({str(p): p.read_bytes() for p in batches})
    if any(_CIFAR_PICKLE.fullmatch(p.name) for p in files):
        raise _pickled(folder)
    # A file and its gzipped copy count as one.
    if idx := {m[1].lower(): p for p in files if (m := _IDX_IMAGES.fullmatch(p.name))}:
        training = [p for stem, p in idx.items() if "train" in stem]
        return _idx_pair(_only(training or list(idx.values()), folder))
    pictures = {p.name: _pictures(p) for p in folders}
    pictures = {name: found for name, found in pictures.items() if found}
    if {"train", "test"} <= {name.lower() for name in pictures}:
        raise ConfigError(f"{folder} holds train and test, which are not classes: name one of them")
    if pictures:
        return _class_folders(pictures)
    inside = [p for p in folders if p.name.lower().startswith("cifar-10-batches")]
    inside = inside or [p for p in files if p.name.lower().endswith((".npz", ".tar.gz", ".tgz"))]
    if not inside:
        raise ConfigError(f"{folder} holds no CIFAR-10 batches, IDX files, .npz or class folders")
    return (_read_folder if inside[0].is_dir() else _read_file)(_only(inside, folder))


def _entries(folder: Path) -> list[Path]:
    """Without what systems and notebooks leave behind."""
    return sorted(p for p in folder.iterdir() if not p.name.startswith((".", "__MACOSX")))


def _only(candidates: list[Path], folder: Path) -> Path:
    if len(candidates) > 1:
        names = " and ".join(p.name for p in candidates)
        raise ConfigError(f"{folder} holds {names}: name the one to use")
    return candidates[0]


def _pickled(path: Path) -> ConfigError:
    return ConfigError(f"{path} is CIFAR-10's pickled release: use cifar-10-binary.tar.gz")


def _cifar_archive(path: Path) -> _Pair:
    batches = {}
    with tarfile.open(path) as archive:
        for member in archive:
            name = member.name.rpartition("/")[2]
            if _CIFAR_PICKLE.fullmatch(name):
                raise _pickled(path)
            if _CIFAR_BATCH.fullmatch(name) and member.isfile():
                batches[f"{path}: {name}"] = archive.extractfile(member).read()  # pyright: ignore[reportOptionalMemberAccess]
        while archive.fileobj.read(2**20):  # gzip checks its sum only at the end.
            pass
    if not batches:
        raise ConfigError(f"{path} holds no data_batch_N.bin of CIFAR-10's binary release")
    return _cifar(batches)


def _cifar(batches: dict[str, bytes]) -> _Pair:
    whole = -(-max(map(len, batches.values())) // _CIFAR_RECORD) * _CIFAR_RECORD or _CIFAR_RECORD
    for name, data in batches.items():
        if len(data) != whole:
            raise ConfigError(f"{name} is cut short: {len(data):,} bytes, and not {whole:,}")
    records = np.frombuffer(b"".join(batches.values()), np.uint8).reshape(-1, _CIFAR_RECORD)
    if records[:, 0].max() > 9:
        raise ConfigError(f"{next(iter(batches))} is not CIFAR-10: it has a label above 9")
    return records[:, 1:].reshape(-1, 3, 32, 32), records[:, 0]


def _idx_pair(images: Path) -> _Pair:
    wanted = _IDX_IMAGES.sub(r"\g<1>labels\g<2>1\g<3>", images.name)
    for path in _entries(images.parent):
        if path.name.lower().removesuffix(".gz") == wanted.lower():
            return _idx(images), _idx(path)
    raise ConfigError(f"{images} needs its labels beside it, as {wanted} or {wanted}.gz")


def _idx(path: Path) -> np.ndarray:
    data = path.read_bytes()
    try:
        data = gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data
    except (OSError, EOFError, zlib.error) as error:
        raise ConfigError(f"{path} is cut short or damaged ({error})") from error
    if len(data) < 4 or data[:2] != b"\0\0" or data[2] not in _IDX_TYPES:
        raise ConfigError(f"{path} is not an IDX file")
    start, kind = 4 + 4 * data[3], np.dtype(_IDX_TYPES[data[2]])
    shape = [int.from_bytes(data[i : i + 4]) for i in range(4, start, 4)]
    if len(data) != (size := start + math.prod(shape) * kind.itemsize):
        fault = "cut short" if len(data) < size else "too long"
        raise ConfigError(f"{path} is {fault}: {len(data):,} bytes, where its header says {size:,}")
    return np.frombuffer(data, kind, offset=start).reshape(shape)


def _npz(path: Path) -> _Pair:
    with zipfile.ZipFile(path) as archive:
        names = {name.lower().removesuffix(".npy"): name for name in archive.namelist()}

        def read(name: str) -> np.ndarray:
            try:
                with archive.open(names[name]) as file:
                    return np.lib.format.read_array(file, allow_pickle=False)
            except ValueError as error:
                raise ConfigError(f"{path}: {name} is not a plain array ({error})") from error

        for images, labels in _NPZ_NAMES:
            if images in names and labels in names:
                return read(images), read(labels)
        if len(names) != 2:
            raise ConfigError(
                f"{path} holds {', '.join(names)}: name two of them images and labels"
            )
        labels, images = sorted(map(read, names), key=lambda array: (array.ndim, array.size))
        return images, labels


def _pictures(folder: Path) -> list[Path]:
    return [
        picture
        for entry in _entries(folder)
        for picture in (_pictures(entry) if entry.is_dir() else [entry])
        if picture.suffix.lower() in _PICTURES
    ]


def _class_folders(pictures: dict[str, list[Path]]) -> _Pair:
    paths = [path for found in pictures.values() for path in found]
    images = []
    for path in paths:
        images.append(_picture(path))
        if images[-1].shape != images[0].shape:
            sizes = ("{1}x{0}".format(*images[i].shape) for i in (0, -1))
            raise ConfigError("{} is {}, but {} is {}".format(paths[0], next(sizes), path, *sizes))
    return np.stack(images), np.repeat(list(pictures), [len(x) for x in pictures.values()])


def _picture(path: Path) -> np.ndarray:
    """As RGBA bytes."""
    from PIL import Image, ImageOps

    try:
        with Image.open(path) as picture:
            picture = ImageOps.exif_transpose(picture)
            if picture.mode == "F":
                raise ValueError("its values are floats, of unknown range")
            if picture.mode.startswith("I"):  # 16 bits, which `convert` would clip.
                picture = Image.fromarray(np.round(np.asarray(picture) / 257).astype(np.uint8))
            return np.asarray(picture.convert("RGBA"))
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise ConfigError(f"cannot read the picture {path}: {error}") from error
