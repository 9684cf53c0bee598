"""Several processes in one run. The first, the *leader*, is alone in touching the run folder.

Every process must make the same calls in the same order. Without `jax.distributed` there is one
process, and these functions do no more than their work.
"""

import json
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from ptq._core.deferred import jax, multihost_utils
from ptq._core.errors import ArgumentError, ConfigError, RunError

T = TypeVar("T")


def join(coordinator: str | None, num_processes: int | None, process_id: int | None) -> None:
    """Start `jax.distributed`, which finds what is `None` in a cluster's environment."""
    if jax.distributed.is_initialized():
        return
    # That service takes SIGTERM for itself, and a run would go on as if nothing had been sent.
    jax.config.update("jax_enable_preemption_service", False)
    try:
        jax.distributed.initialize(coordinator, num_processes, process_id)
    except (ValueError, RuntimeError) as error:
        raise ConfigError(
            f"cannot join the other processes: {error} Outside a cluster, give --coordinator, "
            "--num-processes and --process-id"
        ) from error


def count() -> int:
    return jax.process_count() if jax.distributed.is_initialized() else 1


def is_leader() -> bool:
    return count() == 1 or jax.process_index() == 0


def lead(work: Callable[[], T]) -> T:
    """Do `work` in the leader. All get its result, which JSON must hold, or raise its error."""
    if count() == 1:
        return work()
    if not is_leader():
        fault, result, flags = _tell(None)
        if fault == "refused":
            raise ArgumentError(result, **flags)
        if fault:
            raise RunError(result)
        return result
    try:
        result = work()
    except Exception as error:
        fault = "refused" if isinstance(error, ConfigError) else "failed"
        _tell([fault, str(error), error.flags if isinstance(error, ArgumentError) else {}])
        raise
    _tell([None, result, {}])
    return result


def _tell(content: Any) -> Any:
    """The leader's `content`, through JSON."""
    message = np.frombuffer(json.dumps(content).encode(), np.uint8)
    size = int(broadcast(np.int32(message.size)))
    return json.loads(broadcast(np.resize(message, size)).tobytes())


def broadcast(tree: Any) -> Any:
    """The leader's NumPy arrays. The others pass arrays of the same shapes and types."""
    if count() == 1:
        return tree
    # As bytes, since it works by adding zeros, which would turn −0.0 into 0.0.
    raw = jax.tree.map(lambda x: np.ascontiguousarray(x).reshape(-1).view(np.uint8), tree)
    return jax.tree.map(
        lambda new, old: np.asarray(new, np.uint8).view(old.dtype).reshape(old.shape),
        multihost_utils.broadcast_one_to_all(raw),
        tree,
    )


def largest(*numbers: int) -> list[int]:
    """The maximum of each number over the processes."""
    if count() == 1:
        return list(numbers)
    return multihost_utils.process_allgather(np.array(numbers, np.int32)).max(axis=0).tolist()


def fetch(tree: T) -> T:
    """Whole NumPy arrays, in every process, however they are spread over devices."""

    def whole(x: Any) -> Any:
        local = x.is_fully_addressable or x.is_fully_replicated
        return x if local else multihost_utils.process_allgather(x, tiled=True)

    return jax.device_get(jax.tree.map(whole, tree))
