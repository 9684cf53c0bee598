"""What SIGINT and SIGTERM do."""

import contextlib
import signal
import threading
from collections.abc import Iterator, Sequence
from typing import Any


@contextlib.contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Collect SIGINT and SIGTERM in a list, for the caller to act on at a safe point."""
    received: list[int] = []

    def collect(number: int, frame: Any) -> None:
        received.append(number)

    with _handled_by(collect, numbers=(signal.SIGINT, signal.SIGTERM)):
        yield received


def fatal_interrupt() -> contextlib.AbstractContextManager[None]:
    """While this is open, the system ends the process on SIGINT, as it does on SIGTERM.

    Python raises `KeyboardInterrupt` only once a compilation has returned, and drops one that falls
    within a callback of the garbage collector. A run folder survives a kill at any moment.
    """
    is_usual = signal.getsignal(signal.SIGINT) is signal.default_int_handler
    return _handled_by(signal.SIG_DFL, numbers=[signal.SIGINT] if is_usual else [])


@contextlib.contextmanager
def _handled_by(handler: Any, numbers: Sequence[int]) -> Iterator[None]:
    previous = {}
    if threading.current_thread() is threading.main_thread():  # No other may set a handler.
        previous = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        for number, earlier in previous.items():
            signal.signal(number, earlier)
