"""The loop on the host: call the program, log, and save when it is time."""

import signal
import time
from collections.abc import Callable, Sequence

from ptq._core.arrays import Arrays
from ptq.run.ledger import Ledger
from ptq.run.program import Program
from ptq.system import hosts, machine
from ptq.system.progress import notice

_SECONDS_PER_CALL = 1.0  # How long a signal or the progress bar may have to wait.
_SECONDS_PER_CHECKPOINT = 120.0


def drive(
    program: Program,
    state: Arrays,
    ledger: Ledger,
    total: int,
    checkpoint_every: int | None,
    show: Callable[[], None],
    early_signals: Sequence[int] = (),
) -> Arrays:
    """Advance to step `total`, calling `show` on the way. A signal to any process stops all."""
    per_rollout = program.rollout_steps
    interval = -(-(checkpoint_every or total) // per_rollout) * per_rollout
    count, stop = 1, 0
    with machine.deferred_signals() as signals:
        signals.extend(early_signals)
        saved_at = clock = time.monotonic()
        while ledger.step < total and not stop:
            due = min(total, (ledger.step // interval + 1) * interval)
            rollouts = min(count, (due - ledger.step) // per_rollout)
            began = time.monotonic()
            state, traces = program.advance(state, rollouts)
            ledger.record(traces)
            now = time.monotonic()
            ledger.seconds["training"] += now - clock
            clock = now
            show()
            pace = rollouts * _SECONDS_PER_CALL / max(now - began, 1e-6)
            count, overdue, stop = hosts.largest(
                max(1, min(int(pace), program.capacity)),
                checkpoint_every is None and now - saved_at > _SECONDS_PER_CHECKPOINT,
                signals[0] if signals else 0,
            )
            if ledger.step == due or overdue:
                ledger.save(state)
                saved_at = now
        ledger.save(state)
    (stop,) = hosts.largest(signals[0] if signals else 0)
    if stop:
        name = signal.Signals(stop).name
        notice(f"{name}: saved step {ledger.step:,} in {ledger.folder.path}; resume to continue")
        raise KeyboardInterrupt if stop == signal.SIGINT else SystemExit(128 + stop)
    return state
