"""Whether a run fits in the memory of its device and of the host."""

import contextlib
import math
from pathlib import Path
from typing import Any

import psutil

from ptq._core.arrays import named_arrays, signature
from ptq._core.errors import ConfigError
from ptq._core.room import COPIES_HELD

_GIB = 2**30
_OWN_GROUPS = Path("/proc/self/cgroup")
_GROUPS = Path("/sys/fs/cgroup")


def require_memory(shapes: Any, device: Any, copies: float = 1, host_copies: int = 0) -> None:
    """Refuse arrays that would not fit three times: as built, in training and being saved.

    Args:
        shapes: A pytree of arrays, or of their descriptions.
        device: Where they will be.
        copies: How many such trees share that device's memory, such as one for each seed.
        host_copies: How many pass through the host, if the device has memory of its own.
    """
    arrays = named_arrays(shapes)
    sizes = {name: math.prod(array.shape) * array.dtype.itemsize for name, array in arrays.items()}

    def require(count: float, available: int, where: str) -> None:
        needed = COPIES_HELD * count * sum(sizes.values())
        if needed > available:
            largest = max(sizes, key=lambda name: sizes[name])
            raise ConfigError(
                f"too large for memory: the run needs about {needed / _GIB:,.1f} GiB{where} and "
                f"{available / _GIB:,.1f} GiB is available; its largest array is {largest}, "
                f"{signature(arrays[largest])}"
            )

    on_host = min([psutil.virtual_memory().available, *_control_group_limits()])
    on_device = (device.memory_stats() or {}).get("bytes_limit")  # A CPU has none.
    if on_device:
        require(copies, on_device, " on each device")
        require(host_copies, on_host, " on the host")
    else:
        require(copies, on_host, "")


def _control_group_limits() -> list[int]:
    """The limits on memory of a container or a cluster job, on Linux."""
    try:
        entries = _OWN_GROUPS.read_text().splitlines()
    except OSError:
        return []
    limits = []
    for entry in entries:
        _, controllers, path = entry.split(":", 2)
        if not controllers:  # Version 2.
            root, name = _GROUPS, "memory.max"
        elif "memory" in controllers.split(","):  # Version 1.
            root, name = _GROUPS / "memory", "memory.limit_in_bytes"
        else:
            continue
        group = Path(path.lstrip("/"))
        for folder in [group, *group.parents]:  # A limit on any group above this one binds too.
            with contextlib.suppress(OSError, ValueError):  # A group with no limit may say "max".
                limits.append(int((root / folder / name).read_text()))
    return limits
