"""Saving in the background, and when it is time to."""

import contextlib
import time
from concurrent.futures import Future, ThreadPoolExecutor

from ptq._core.arrays import Arrays
from ptq.run.ledger import Ledger
from ptq.system import hosts

_USUAL_SECONDS = 120.0
# At least so many seconds of training for each second that a save pauses the loop, and for each
# second that it writes, since the writing may take a core from the loop.
_TRAINING_PER_PAUSE = 100
_TRAINING_PER_WRITE = 20


class BackgroundSaver(contextlib.AbstractContextManager):
    """Writes one checkpoint at a time, from a copy of the state, while the loop goes on.

    Leaving it waits for the checkpoint that is being written, and raises if that failed.
    """

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._pool = ThreadPoolExecutor(1)
        self._writing: Future[None] | None = None
        self._due_at = time.monotonic() + _USUAL_SECONDS

    def __exit__(self, *exception: object) -> None:
        with self._pool:
            self._wait()

    def is_due(self) -> bool:
        """Whether the leader's clock calls for a save."""
        return hosts.is_leader() and self._writing is None and time.monotonic() > self._due_at

    def save(self, state: Arrays) -> None:
        """Start a checkpoint of the ledger's step. The state may change once this returns."""
        self.wait()  # First, so that there is never a second copy of the state.
        began = time.monotonic()
        write = self._ledger.prepare_save(state, copy=True)
        paused = time.monotonic() - began

        def write_and_plan_the_next() -> None:
            write()
            now = time.monotonic()
            self._due_at = now + max(
                _USUAL_SECONDS, _TRAINING_PER_PAUSE * paused, _TRAINING_PER_WRITE * (now - began)
            )

        if hosts.is_leader():
            self._writing = self._pool.submit(write_and_plan_the_next)

    def check(self) -> None:
        """Raise, in every process, if a checkpoint has failed."""
        hosts.lead(self._wait_if_done)

    def wait(self) -> None:
        """The same, once the checkpoint that is being written has ended."""
        hosts.lead(self._wait)

    def _wait_if_done(self) -> None:
        if self._writing is not None and self._writing.done():
            self._wait()

    def _wait(self) -> None:
        writing = self._writing
        self._writing = None
        if writing is not None:
            writing.result()
