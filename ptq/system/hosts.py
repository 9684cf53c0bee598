"""Several processes in one run. The first, the *leader*, is alone in touching the run folder.

Every process must make the same calls in the same order. Without `jax.distributed` there is one
process, and these functions do no more than their work.
"""

import json
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from ptq._core.arrays import raw_bytes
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
        jax.distributed.initialize(coordinator, num_processes=num_processes, process_id=process_id)
    except (ValueError, RuntimeError) as error:
        raise ConfigError(
            f"cannot join the other processes: {error} Outside a cluster, give --coordinator, "
            "--num-processes and --process-id"
        ) from error


def count() -> int:
    """How many processes the run has."""
    return jax.process_count() if jax.distributed.is_initialized() else 1


def is_leader() -> bool:
    """Whether this process is the one that writes."""
    return count() == 1 or jax.process_index() == 0


def lead(work: Callable[[], T]) -> T:
    """Do `work` in the leader. All get its result, which JSON must hold, or raise its error."""
    if count() == 1:
        return work()
    if not is_leader():
        return _await_leader()
    try:
        result = work()
    except Exception as error:
        # The others are waiting for word, and would hang if the leader left without it.
        flags = error.flags if isinstance(error, ArgumentError) else {}
        outcome = "refused" if isinstance(error, ConfigError) else "failed"
        _broadcast_json({"outcome": outcome, "message": str(error), "flags": flags})
        raise
    _broadcast_json({"outcome": "done", "result": result})
    return result


def _await_leader() -> Any:
    """The result of the leader's work, or an error with its message and exit status."""
    report = _broadcast_json(None)
    if report["outcome"] == "refused":
        raise ArgumentError(report["message"], **report["flags"])
    if report["outcome"] == "failed":
        raise RunError(report["message"])
    return report["result"]


def _broadcast_json(content: Any) -> Any:
    """The leader's `content`, through JSON. What the others pass is ignored."""
    message = np.frombuffer(json.dumps(content).encode(), np.uint8)
    # The size goes first, since every process must pass an array of the leader's shape.
    size = int(broadcast(np.int32(message.size)))
    received = broadcast(np.resize(message, size))
    return json.loads(received.tobytes())


def broadcast(tree: Any) -> Any:
    """The leader's NumPy arrays. The others pass arrays of the same shapes and types."""
    if count() == 1:
        return tree

    def from_bytes(received: Any, like: Any) -> np.ndarray:
        return np.asarray(received, np.uint8).view(like.dtype).reshape(like.shape)

    # As bytes, since it works by adding zeros, which would turn −0.0 into 0.0.
    received = multihost_utils.broadcast_one_to_all(jax.tree.map(raw_bytes, tree))
    return jax.tree.map(from_bytes, received, tree)


def largest(*numbers: int) -> list[int]:
    """The maximum of each number over the processes."""
    if count() == 1:
        return list(numbers)
    by_process = multihost_utils.process_allgather(np.array(numbers, np.int32))
    return by_process.max(axis=0).tolist()


def fetch(tree: T) -> T:
    """Whole NumPy arrays, in every process, however they are spread over devices."""

    def whole(array: Any) -> Any:
        if array.is_fully_addressable or array.is_fully_replicated:
            return array
        return multihost_utils.process_allgather(array, tiled=True)

    return jax.device_get(jax.tree.map(whole, tree))
