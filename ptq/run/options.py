"""The arguments of `train` that a run stores only if they are given."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ptq._core.checks import as_rate, as_size, optional_size

EPISODES = 10


class Options(NamedTuple):
    """A user's own `config` may use these names too, so the run reads them only from here."""

    callback_every: Any = None
    eval_every: Any = None
    eval_episodes: Any = EPISODES
    eval_steps: Any = None
    eval_epsilon: float | None = None
    only_task: int | None = None
    fork: str | Path | None = None
    keep_at: Sequence[Any] | None = None

    def checked(self) -> "Options":
        """The same, with each value in the form in which JSON holds it."""
        if self.eval_epsilon is not None:
            as_rate("eval_epsilon", self.eval_epsilon, high=1)
        keep_at = () if self.keep_at is None else self.keep_at
        return Options(
            callback_every=optional_size("callback_every", self.callback_every, high=2**62),
            eval_every=optional_size("eval_every", self.eval_every, high=2**62),
            eval_episodes=as_size("eval_episodes", self.eval_episodes, high=2**16),
            eval_steps=optional_size("eval_steps", self.eval_steps, high=2**30),
            eval_epsilon=None if self.eval_epsilon is None else float(self.eval_epsilon),
            only_task=optional_size("only_task", self.only_task, low=0, high=2**62),
            fork=None if self.fork is None else str(self.fork),
            keep_at=[as_size("keep_at", step, low=0) for step in keep_at] or None,
        )

    def given(self) -> dict[str, Any]:
        return {name: value for name, value in self._asdict().items() if value != UNSET[name]}


UNSET = Options()._asdict()
