"""What happens between calls of the compiled loop: callbacks, and evaluations on every task."""

import contextlib
import math
import time
from collections.abc import Iterator, Sequence

from ptq._core.arrays import Arrays
from ptq._core.errors import RunError
from ptq.agents.base import AbstractAgent
from ptq.run.callbacks import Callbacks
from ptq.run.first_episodes import Abandoned
from ptq.run.ledger import Ledger
from ptq.run.loop import Trace
from ptq.run.plan import Plan
from ptq.store.format import seeds_of
from ptq.system import hosts


class Hooks:
    """Both are given copies of the agents, so neither can alter the run. The leader does the work.

    Their steps depend on the settings alone, so a resumed run pauses where one left alone would.

    Attributes:
        seconds: The time that they have taken, which is not that of training.
    """

    def __init__(self, plan: Plan, ledger: Ledger) -> None:
        self.seconds = 0.0
        self._plan = plan
        self._ledger = ledger
        self._previous: list[AbstractAgent] | None = None

    def next_step(self) -> int | float:
        """The step that the loop may not pass in its next call."""
        steps: list[int | float] = [math.inf]
        for schedule in (self._plan.callbacks, self._plan.evaluator):
            if schedule is not None:
                steps.append(schedule.next_step(self._ledger.step))
        return min(steps)

    def begin(self, state: Arrays, is_new: bool) -> None:
        """Start the logs that are not there yet, each with a first look at the agents."""
        ledger = self._ledger
        if is_new:
            if self._plan.callbacks is not None:
                self._call(self._plan.callbacks, state, step=0)
            if ledger.stopped:
                raise RunError("a callback stopped the run before its first step")
            hosts.lead(ledger.logs.begin)
        hosts.lead(ledger.begin_switches)
        evaluator = self._plan.evaluator
        if evaluator is None:
            return
        if not hosts.lead(lambda: ledger.logs.has_evaluations):
            hosts.lead(lambda: ledger.begin_evaluations(evaluator.header))
        last = hosts.lead(ledger.logs.last_evaluation)
        was_abandoned = last != ledger.step and evaluator.is_due(ledger.step)
        if last is None or was_abandoned:
            self._evaluate(state)

    def before_call(self, state: Arrays) -> None:
        """Keep the agents, if a callback will want them as they were one rollout earlier."""
        callbacks = self._plan.callbacks
        next_step = self._ledger.step + self._plan.program.rollout_steps
        if (
            callbacks is not None
            and callbacks.need_previous
            and next_step % callbacks.interval == 0
        ):
            self._previous = self._plan.program.agents(state)

    def before_logging(self, state: Arrays, traces: Sequence[Trace], step: int) -> None:
        """Call the callbacks if they are due at this step, whose row of metrics comes next."""
        callbacks = self._plan.callbacks
        if callbacks is None or step % callbacks.interval != 0:
            return
        if self._ledger.is_sound(traces):  # Otherwise the logging reports the divergence.
            with self._timed():
                self._call(callbacks, state, step)

    def after_logging(self, state: Arrays, signals: Sequence[int]) -> None:
        """Evaluate if it is due. A signal in `signals` leaves that to the resumed run."""
        if self._plan.evaluator is not None and self._plan.evaluator.is_due(self._ledger.step):
            with self._timed():
                self._evaluate(state, signals)

    def end(self, state: Arrays) -> None:
        """The last evaluation. Like the last row of metrics, it is in no checkpoint."""
        step = self._ledger.step
        if self._plan.evaluator is None:
            return
        # An evaluation within the last rollout stands for the end, which only rounding has put
        # later.
        last = hosts.lead(self._ledger.logs.last_evaluation)
        if not last or step - last > self._plan.program.rollout_steps:
            self._evaluate(state)

    @contextlib.contextmanager
    def _timed(self) -> Iterator[None]:
        began = time.monotonic()
        yield
        self.seconds += time.monotonic() - began

    def _call(self, callbacks: Callbacks, state: Arrays, step: int) -> None:
        agents = self._plan.program.agents(state)
        previous: Sequence[AbstractAgent] = self._previous or agents
        self._previous = None
        envs = [start.env for start in self._plan.starts]

        def call() -> bool:
            answer = callbacks.call(step, seeds_of(self._plan.settings), agents, envs, previous)
            self._ledger.logs.report(answer.numbers, step, may_lack=answer.stop)
            return answer.stop

        self._ledger.stopped = hosts.lead(call)

    def _evaluate(self, state: Arrays, signals: Sequence[int] = ()) -> None:
        evaluator = self._plan.evaluator
        assert evaluator is not None
        agents = self._plan.program.agents(state)
        logs = self._ledger.logs

        def evaluate() -> None:
            rows = evaluator.rows(agents, self._ledger.step, logs.tasks, lambda: bool(signals))
            with contextlib.suppress(Abandoned):
                logs.append_evaluations(rows)

        hosts.lead(evaluate)
