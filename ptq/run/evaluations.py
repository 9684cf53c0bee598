"""Evaluations of the agent on every task while it trains, which go to `evaluations.csv`."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from ptq._core.checks import as_size
from ptq._core.errors import ArgumentError
from ptq._core.integers import ceil_div
from ptq.agents.base import AbstractAgent
from ptq.agents.evaluated import for_evaluation, without_transient
from ptq.agents.frozen import Frozen
from ptq.agents.inside import layers_of
from ptq.envs.base import AbstractEnvironment
from ptq.envs.holding import still_drifts
from ptq.envs.statistics import evaluating
from ptq.run.evaluate import as_played, evaluation_key
from ptq.run.first_episodes import first_episodes
from ptq.run.logs import cells_of
from ptq.run.options import Options
from ptq.run.program import Program, Start
from ptq.store.format import NO_TASK

_STEPS_IF_EPISODIC = 100_000  # The longest episode of Craftax, and more than any of Atari.
_STEPS_IF_ENDLESS = 1000

_without_transient = eqx.filter_jit(without_transient)


class Evaluator:
    """Plays copies of the agents on each of the environment's `held_tasks`.

    It keeps no state, and every evaluation of a seed and a task is in the same worlds.

    Args:
        starts: What each seed began with, in the whole environment.
        seeds: Their numbers.
        program: The training loop.
        options: The run's, with `eval_every`.
    """

    def __init__(
        self, starts: Sequence[Start], seeds: range, program: Program, options: Options
    ) -> None:
        first = starts[0]
        self._starts = starts
        self._seeds = seeds
        self._rollout_steps = program.rollout_steps
        self._every = as_size("eval_every", options.eval_every)
        self._episodes = options.eval_episodes
        self._epsilon = options.eval_epsilon
        usual_steps = _STEPS_IF_EPISODIC if first.env.episodic else _STEPS_IF_ENDLESS
        self._steps = options.eval_steps or usual_steps

        tasks = first.env.held_tasks()
        if "task" in program.trace["info"] and tasks[0] is first.env:
            raise ArgumentError(
                f"`eval_every` plays each task alone, and {type(first.env).__name__} logs a task "
                "but has no held_tasks of its own",
                eval_every="--eval-every",
            )
        if any(still_drifts(task) for task in tasks):
            raise ArgumentError(
                "`eval_every` fixes one change at a time, and a parameter would go on "
                "drifting within each of this environment's tasks",
                eval_every="--eval-every",
            )
        with evaluating(
            first.env, untrained=True
        ):  # It refuses now what an evaluation would later.
            pass
        only_task = options.only_task
        self._numbers = range(len(tasks)) if only_task is None else [only_task]
        # What is being trained, if the environment does not say.
        self._unlogged = self._numbers[0] if len(self._numbers) == 1 else NO_TASK
        as_played(  # So that an agent which cannot be evaluated is refused before it is trained.
            first.agent,
            first.env,
            mode="frozen",
            epsilon=self._epsilon,
            act="own",
            num_envs=self._episodes,
        )
        alone = eqx.filter_eval_shape(without_transient, first.agent, first.agent)
        self._has_transient = alone is not None

    @property
    def header(self) -> list[str]:
        columns = ["seed", "step", "training", "task", "return", "length", "cut"]
        return [*columns, "permanent_return"] if self._has_transient else columns

    def next_step(self, step: int) -> int:
        """The first evaluation after this step.

        It is at the last end of a rollout up to a multiple of `eval_every`. So the evaluations do
        not drift, and one that is due at a switch sees an agent that knows nothing of the next
        task.
        """
        multiple = ceil_div(step + self._rollout_steps, self._every) * self._every
        return multiple - multiple % self._rollout_steps

    def is_due(self, step: int) -> bool:
        return self.next_step(step - self._rollout_steps) == step

    def rows(
        self,
        agents: Sequence[AbstractAgent],
        step: int,
        tasks: Sequence[Sequence[int]],
        should_stop: Callable[[], bool] = lambda: False,
    ) -> Iterator[list[Any]]:
        """A row for each seed and task. `tasks` holds each seed's task in training, if logged.

        Raises:
            Abandoned: `should_stop` has returned true.
        """
        for seed, agent, start, logged in zip(
            self._seeds, agents, self._starts, tasks, strict=True
        ):
            training = logged[0] if logged else self._unlogged
            whole = self._as_played(agent)
            alone = self._permanent_as_played(agent, start.agent)
            held = start.env.held_tasks()
            for number in self._numbers:
                key = jax.random.fold_in(evaluation_key(seed), number)
                figures = self._test(whole, held[number], key, step, should_stop)
                if alone is not None:
                    figures.append(self._test(alone, held[number], key, step, should_stop)[0])
                yield [seed, step, training, number, *cells_of(np.array(figures))]

    def _as_played(self, agent: AbstractAgent) -> AbstractAgent:
        return for_evaluation(agent, "frozen", self._epsilon)

    def _permanent_as_played(
        self, agent: AbstractAgent, built: AbstractAgent
    ) -> AbstractAgent | None:
        alone = _without_transient(agent, built) if self._has_transient else None
        if alone is None:
            return None
        played = self._as_played(alone)
        if any(getattr(layer, "is_transient", False) for layer in layers_of(agent)):
            return Frozen(played, exploration=None)  # Or the adapters would infer the regime.
        return played

    def _test(
        self,
        agent: AbstractAgent,
        env: AbstractEnvironment,
        key: PRNGKeyArray,
        step: int,
        should_stop: Callable[[], bool],
    ) -> list[float]:
        """The mean return, or reward if the task never ends, the mean length, and the share cut."""
        # At step 0, training has gathered no statistics yet, and that is no fault.
        with evaluating(env, untrained=step == 0):
            played = first_episodes(
                agent, env, key, episodes=self._episodes, steps=self._steps, should_stop=should_stop
            )
        scores = played.returns if env.episodic else played.returns / played.lengths
        columns = (scores, played.lengths, ~played.ended)
        return [float(np.mean(column, dtype=np.float64)) for column in columns]
