"""The loop on the host: call the program, log, and save when it is time."""

import signal
import time
from collections.abc import Callable, Sequence
from typing import NoReturn

from ptq._core.arrays import Arrays
from ptq._core.integers import round_up
from ptq.run.hooks import Hooks
from ptq.run.ledger import Ledger
from ptq.run.program import Program
from ptq.run.saver import BackgroundSaver
from ptq.system import hosts
from ptq.system.progress import notice
from ptq.system.signals import deferred_signals

_SECONDS_PER_CALL = 1.0  # How long a signal or the progress bar may have to wait.
_NO_SIGNAL = 0


def drive(
    program: Program,
    state: Arrays,
    ledger: Ledger,
    hooks: Hooks,
    total: int,
    checkpoint_every: int | None,
    show: Callable[[], None],
    early_signals: Sequence[int] = (),
) -> Arrays:
    """Advance to step `total`, and return the state. A signal to any process stops all.

    Args:
        program: The compiled loop.
        state: Its state at `ledger.step`. It is used up.
        ledger: Takes the logs and the checkpoints.
        hooks: The callbacks and the evaluations. A callback may end the run sooner.
        total: The last step, which is at the end of a rollout.
        checkpoint_every: Steps between checkpoints, or `None` to go by the clock.
        show: Called after each call of the program.
        early_signals: Signals that came before this call.
    """
    interval = round_up(checkpoint_every or total, program.rollout_steps)
    rollouts_per_call = 1  # Until a call has been timed.
    stop_signal = _NO_SIGNAL
    wants_save = False
    with deferred_signals() as signals, BackgroundSaver(ledger) as saver:
        signals.extend(early_signals)
        last_call_at = time.monotonic()
        while ledger.step < total and not ledger.stopped and stop_signal == _NO_SIGNAL:
            if wants_save:
                saver.save(state)
            still_to_keep = [step for step in ledger.kept if step > ledger.step]
            next_checkpoint = min(total, round_up(ledger.step + 1, interval), *still_to_keep)
            next_stop = int(min(next_checkpoint, hooks.next_step()))
            rollouts_left = (next_stop - ledger.step) // program.rollout_steps
            rollouts = min(rollouts_per_call, rollouts_left)

            hook_seconds_before = hooks.seconds
            hooks.before_call(state)
            began = time.monotonic()
            state, traces = program.advance(state, rollouts)
            rollouts_per_call = _next_call_size(program, rollouts, time.monotonic() - began)
            hooks.before_logging(state, traces, ledger.step + rollouts * program.rollout_steps)
            ledger.record(traces)
            hooks.after_logging(state, signals)

            now = time.monotonic()
            ledger.seconds["training"] += now - last_call_at - (hooks.seconds - hook_seconds_before)
            last_call_at = now
            show()

            saver.check()
            overdue = checkpoint_every is None and saver.is_due()
            # Each process has its own clock and signals, but all must make the same calls.
            rollouts_per_call, overdue, stop_signal = hosts.largest(
                rollouts_per_call, overdue, _first(signals)
            )
            wants_save = ledger.step == next_checkpoint or overdue
        saver.wait()
        ledger.save(state)

    (stop_signal,) = hosts.largest(_first(signals))  # One may have come during the last save.
    if stop_signal != _NO_SIGNAL:
        _stop(stop_signal, ledger)
    return state


def _next_call_size(program: Program, rollouts: int, seconds: float) -> int:
    """How many rollouts fill the next call, if these took so long."""
    fitting = int(rollouts * _SECONDS_PER_CALL / max(seconds, 1e-6))
    return max(1, min(fitting, program.capacity))


def _first(signals: Sequence[int]) -> int:
    return signals[0] if signals else _NO_SIGNAL


def _stop(number: int, ledger: Ledger) -> NoReturn:
    """End as the signal would have ended the process, now that the run is saved."""
    name = signal.Signals(number).name
    notice(f"{name}: saved step {ledger.step:,} in {ledger.folder.path}; resume to continue")
    if number == signal.SIGINT:
        raise KeyboardInterrupt
    raise SystemExit(128 + number)  # The status that a shell gives to death by a signal.
