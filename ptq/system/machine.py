"""The process and its device: memory, compiler flags and signals."""

import contextlib
import math
import os
import signal
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psutil

from ptq._core.arrays import named_arrays, signature
from ptq._core.deferred import jax
from ptq._core.errors import ConfigError
from ptq._core.room import COPIES_HELD

_SMALL_LOOPS = "--xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold=65536"
_GIB = 2**30


def tune_xla() -> None:
    """Have XLA compile small CPU loops into single kernels. Works only before JAX first runs."""
    flags = os.environ.get("XLA_FLAGS", "")
    if "xla_backend_extra_options" not in flags:
        os.environ["XLA_FLAGS"] = f"{flags} {_SMALL_LOOPS}".strip()


def usable_cores() -> int:
    """The cores that this process may use, which in a cluster job are fewer than the machine's."""
    if hasattr(os, "sched_getaffinity"):  # Only on Linux.
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def share_cores(count: int) -> list[set[int] | None]:
    """This process's cores in `count` shares, or `None` for each if they cannot be shared out."""
    if not hasattr(os, "sched_setaffinity") or count > usable_cores():
        return [None] * count
    cores = sorted(os.sched_getaffinity(0))
    return [set(cores[index::count]) for index in range(count)]


@contextlib.contextmanager
def on_cores(cores: set[int] | None) -> Iterator[None]:
    """While this is open, this thread and the processes that it starts keep to these cores."""
    if cores is None:
        yield
        return
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


def add_cpu_devices(num_seeds: int, num_devices: int | None) -> None:
    """Present the CPU as several devices, each with a thread. Works only before JAX first runs.

    Seeds then use the cores as separate processes would, but share one compilation. By default
    there are the fewest devices that divide the seeds evenly and leave no core idle.
    """
    count = num_devices or _least_divisor(num_seeds, at_least=min(usable_cores(), num_seeds))
    set_by_flag = "xla_force_host_platform_device_count" in os.environ.get("XLA_FLAGS", "")
    if count <= 1 or set_by_flag:
        return
    if jax.config.values["jax_num_cpu_devices"] >= 0:  # The user has chosen.
        return
    with contextlib.suppress(RuntimeError):  # JAX has run already.
        jax.config.update("jax_num_cpu_devices", count)


def _least_divisor(number: int, at_least: int) -> int:
    return next(divisor for divisor in range(at_least, number + 1) if number % divisor == 0)


def require_memory(shapes: Any, device: Any, copies: float = 1) -> None:
    """Refuse arrays that would not fit three times: as built, in training and being saved.

    Args:
        shapes: A pytree of arrays, or of their descriptions.
        device: Where they will be.
        copies: How many such trees share that device's memory, such as one for each seed.
    """
    arrays = named_arrays(shapes)
    sizes = {name: math.prod(array.shape) * array.dtype.itemsize for name, array in arrays.items()}
    needed = COPIES_HELD * copies * sum(sizes.values())
    available = _available_bytes(device)
    if needed > available:
        largest = max(sizes, key=lambda name: sizes[name])
        raise ConfigError(
            f"too large for memory: the run needs about {needed / _GIB:,.1f} GiB and "
            f"{available / _GIB:,.1f} GiB is available; its largest array is {largest}, "
            f"{signature(arrays[largest])}"
        )


def _available_bytes(device: Any) -> int:
    statistics = device.memory_stats() or {}  # A CPU has none.
    if statistics.get("bytes_limit"):
        return statistics["bytes_limit"]
    limits = _control_group_limits()
    limits.append(psutil.virtual_memory().available)
    return min(limits)


def _control_group_limits() -> list[int]:
    """The limits on memory of a container or a cluster job, on Linux."""
    try:
        entries = Path("/proc/self/cgroup").read_text().splitlines()
    except OSError:
        return []
    group = Path(entries[-1].split(":", 2)[-1])  # An entry is "hierarchy:controllers:path".
    limits = []
    for folder in [group, *group.parents]:  # A limit on any group above this one binds too.
        with contextlib.suppress(OSError, ValueError):  # A group with no limit says "max".
            text = Path(f"/sys/fs/cgroup{folder}", "memory.max").read_text()
            limits.append(int(text))
    return limits


@contextlib.contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Collect SIGINT and SIGTERM in a list, for the caller to act on at a safe point."""
    received: list[int] = []

    def collect(number: int, frame: Any) -> None:
        received.append(number)

    previous = {}
    if threading.current_thread() is threading.main_thread():  # No other may set a handler.
        for number in (signal.SIGINT, signal.SIGTERM):
            previous[number] = signal.signal(number, collect)
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
