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

_SMALL_LOOPS = "--xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold=65536"


def tune_xla() -> None:
    """Have XLA compile small CPU loops into single kernels. Works only before JAX first runs."""
    flags = os.environ.get("XLA_FLAGS", "")
    if "xla_backend_extra_options" not in flags:
        os.environ["XLA_FLAGS"] = f"{flags} {_SMALL_LOOPS}".strip()


def usable_cores() -> int:
    """The cores that this process may use, which in a cluster job are fewer than the machine's."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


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
    least = min(usable_cores(), num_seeds)
    count = num_devices or next(n for n in range(least, num_seeds + 1) if num_seeds % n == 0)
    forced = "xla_force_host_platform_device_count" in os.environ.get("XLA_FLAGS", "")
    if count > 1 and not forced and jax.config.values["jax_num_cpu_devices"] < 0:
        with contextlib.suppress(RuntimeError):
            jax.config.update("jax_num_cpu_devices", count)


def require_memory(shapes: Any, device: Any, copies: float = 1) -> None:
    """Refuse arrays that would not fit three times: as built, in training and being saved."""
    arrays = named_arrays(shapes)
    sizes = {name: math.prod(x.shape) * x.dtype.itemsize for name, x in arrays.items()}
    needed, available = 3 * copies * sum(sizes.values()), _available_bytes(device)
    if needed > available:
        name = max(sizes, key=sizes.__getitem__)
        raise ConfigError(
            f"too large for memory: the run needs about {needed / 2**30:,.1f} GiB and "
            f"{available / 2**30:,.1f} GiB is available; its largest array is {name}, "
            f"{signature(arrays[name])}"
        )


def _available_bytes(device: Any) -> int:
    if limit := (device.memory_stats() or {}).get("bytes_limit"):
        return limit
    limits = [psutil.virtual_memory().available]
    with contextlib.suppress(OSError):  # A container's or a cluster job's limit, on Linux.
        group = Path("/proc/self/cgroup").read_text().splitlines()[-1].split(":", 2)[-1]
        for folder in (Path(group), *Path(group).parents):
            with contextlib.suppress(OSError, ValueError):
                limits.append(int(Path(f"/sys/fs/cgroup{folder}", "memory.max").read_text()))
    return min(limits)


@contextlib.contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Collect SIGINT and SIGTERM in a list, for the caller to act on at a safe point."""
    received: list[int] = []
    previous = {}
    if threading.current_thread() is threading.main_thread():
        for number in (signal.SIGINT, signal.SIGTERM):
            previous[number] = signal.signal(number, lambda number, _: received.append(number))
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
