"""The process's cores, and how XLA uses them."""

import contextlib
import os
from collections.abc import Iterator

from ptq._core.deferred import jax

_SMALL_LOOPS = "--xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold=65536"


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
