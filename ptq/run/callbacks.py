"""A user's functions, which see the agent as it trains."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ptq._core.errors import ConfigError, RunError
from ptq._core.integers import round_up
from ptq.agents.base import AbstractAgent
from ptq.envs.base import AbstractEnvironment

Callback = Callable[..., Mapping[str, Any] | None]

_ON_REQUEST = ("seed", "env", "previous")


class StopTraining(Exception):
    """Raise it in a callback to end the run at this step, with a checkpoint and a summary.

    Example:
        ```python
        def stop_when_large(step, agent):
            if abs(agent.values(obs)).max() > 1000:
                raise ptq.StopTraining


        ptq.train(agent, env, steps=1e6, callbacks=[stop_when_large])
        ```
    """


class Answer(NamedTuple):
    """What the callbacks made of one step: each seed's numbers, and whether to stop."""

    numbers: list[dict[str, float]]
    stop: bool


class Callbacks:
    """Calls each function for each seed, at step 0 and then at every `interval` steps."""

    def __init__(self, functions: Sequence[Callback], every: int, rollout_steps: int) -> None:
        self._functions = [(function, _requests(function)) for function in functions]
        self._rollout_steps = rollout_steps
        self.interval = round_up(every, rollout_steps)
        self.need_previous = any("previous" in requests for _, requests in self._functions)

    def next_step(self, step: int) -> int:
        """Where the loop must next pause: at a call, or one rollout before it.

        That rollout runs alone, so that the agent before it can be kept, and so that the numbers
        reach no row of metrics before their own.
        """
        call = round_up(step + 1, self.interval)
        return call if call - step == self._rollout_steps else call - self._rollout_steps

    def call(
        self,
        step: int,
        seeds: Sequence[int],
        agents: Sequence[AbstractAgent],
        envs: Sequence[AbstractEnvironment],
        previous: Sequence[AbstractAgent],
    ) -> Answer:
        stop = False
        by_seed = []
        for seed, agent, env, before in zip(seeds, agents, envs, previous, strict=True):
            offered = {"seed": seed, "env": env, "previous": before}
            numbers: dict[str, float] = {}
            for function, requests in self._functions:
                try:
                    result = function(step, agent, **{name: offered[name] for name in requests})
                except StopTraining:
                    stop = True
                    continue
                _gather(numbers, result, _name(function))
            by_seed.append(numbers)
        return Answer(numbers=by_seed, stop=stop)


def _requests(function: Callback) -> list[str]:
    """Which of the optional arguments a callback takes."""
    if not callable(function):
        raise ConfigError(f"a callback must be a function of (step, agent), got {function!r}")
    signature = inspect.signature(function)
    requests = [name for name in _ON_REQUEST if name in signature.parameters]
    try:
        signature.bind("step", "agent", **dict.fromkeys(requests))
    except TypeError as error:
        raise ConfigError(
            f"the callback {_name(function)} must take (step, agent), and may also take "
            f"{', '.join(_ON_REQUEST)} by name: {error}"
        ) from None
    return requests


def _gather(numbers: dict[str, float], result: Any, source: str) -> None:
    if result is None:
        return
    if not isinstance(result, Mapping):
        raise RunError(
            f"the callback {source} must return named numbers or None, and gave a "
            f"{type(result).__name__}. To stop the run, raise ptq.StopTraining"
        )
    for name, value in result.items():
        array = np.asarray(value)
        if not isinstance(name, str) or array.shape != () or array.dtype.kind in "OSUc":
            raise RunError(f"the callback {source} gave {name!r}, which is not one named number")
        if name in numbers:
            raise RunError(f"two callbacks gave a number named {name}")
        numbers[name] = float(array)


def _name(function: Any) -> str:
    return getattr(function, "__name__", type(function).__name__)
