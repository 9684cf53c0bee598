"""Fetching CIFAR-10."""

from pathlib import Path

from ptq._core.errors import ArgumentError, ConfigError
from ptq.store import files
from ptq.system import caches
from ptq.system.progress import notice

_URL = "https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz"
_SHA256 = "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd"


def fetch_cifar() -> Path:
    """The checked archive of CIFAR-10's binary release in ptq's cache, downloaded if need be."""
    import pooch  # Slow to import.

    cache = caches.cache_folder()
    if cache is None:
        raise ArgumentError(
            f"there is no cache folder to write in: fetch {_URL} and pass it as `path`",
            path="--data",
        )
    path = cache / "data" / "cifar-10-binary.tar.gz"
    path.parent.mkdir(exist_ok=True)
    with files.locked(path.with_name(".lock")):  # A study's runs start together.
        if not path.exists():
            notice(f"Downloading CIFAR-10 (170 MB) to {path}")
            pooch.get_logger().setLevel("WARNING")
            try:
                pooch.retrieve(
                    _URL, known_hash=f"sha256:{_SHA256}", fname=path.name, path=path.parent
                )
            except (OSError, ValueError) as error:
                cause = "wrong checksum" if "SHA256" in str(error) else type(error).__name__
                raise ArgumentError(
                    f"could not download CIFAR-10 ({cause}): fetch {_URL} and save it as {path}, "
                    "or name other images with `path`",
                    path="--data",
                ) from error
        elif files.sha256(path) != _SHA256:
            raise ConfigError(f"{path} has the wrong checksum: delete it, or fetch {_URL} again")
    return path
