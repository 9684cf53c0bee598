"""The arguments of `train`, checked, and the settings that a run stores of them."""

import dataclasses
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ptq._core.checks import as_rate, as_size, optional_size
from ptq._core.errors import ArgumentError
from ptq.run.callbacks import Callback
from ptq.run.loggers import AbstractLogger

# `summarize(agent, env)` returns more metrics for the summary.
Summarize = Callable[[Any, Any], Mapping[str, float]]

EVAL_EPISODES = 10
# These are stored only if they differ from this value. A user's `config` may have the same names.
UNSET = {
    "callback_every": None,
    "eval_every": None,
    "eval_episodes": EVAL_EPISODES,
    "eval_steps": None,
    "eval_epsilon": None,
    "only_task": None,
    "fork": None,
    "keep_at": None,
}


class RecipeSettings(dict[str, Any]):
    """A recipe's settings, as the `config` of `train`, with what `config.json` says about them.

    Attributes:
        defaults: For each flag, the value assumed for a run that did not store it.
        unused: The flags that have no effect with this agent and task.
    """

    def __init__(
        self, settings: Mapping[str, Any], defaults: dict[str, Any], unused: list[str]
    ) -> None:
        super().__init__(settings)
        self.defaults = defaults
        self.unused = unused


@dataclass(frozen=True, kw_only=True)
class Options:
    """The arguments of `train`, whose docstring describes them."""

    agent: Any
    env: Any
    key: Any
    steps: int
    num_envs: int
    seed: int
    num_seeds: int | None
    num_devices: int | None
    out: str | Path | None
    resume: bool
    init_from: str | Path | None
    checkpoint_every: int | None
    keep_checkpoints: int
    log_every: int
    loggers: Sequence[AbstractLogger]
    config: Mapping[str, Any] | None
    summarize: Summarize | None
    progress: bool
    deterministic_ops: bool
    float32_matmul: bool
    callbacks: Sequence[Callback]
    callback_every: int | None
    eval_every: int | None
    eval_episodes: int
    eval_steps: int | None
    eval_epsilon: float | None
    only_task: int | None
    fork: str | Path | None
    keep_at: Sequence[int] | None
    allow_inexact_resume: bool

    def checked(self) -> "Options":
        """The options with each value checked, and in the form in which JSON holds it."""
        if self.fork is not None and self.init_from is not None:
            raise ArgumentError(
                "give `fork` or `init_from`, and not both", fork="--fork", init_from="--init-from"
            )
        if self.eval_epsilon is not None:
            as_rate("eval_epsilon", self.eval_epsilon, high=1)
        keep_at = () if self.keep_at is None else self.keep_at
        return dataclasses.replace(
            self,
            steps=as_size("steps", self.steps),
            num_envs=as_size("num_envs", self.num_envs),
            seed=as_size("seed", self.seed, low=0),
            num_devices=optional_size("num_devices", self.num_devices),
            init_from=None if self.init_from is None else str(self.init_from),
            checkpoint_every=optional_size("checkpoint_every", self.checkpoint_every),
            keep_checkpoints=as_size("keep_checkpoints", self.keep_checkpoints),
            log_every=as_size("log_every", self.log_every),
            callback_every=optional_size("callback_every", self.callback_every, high=2**62),
            eval_every=optional_size("eval_every", self.eval_every, high=2**62),
            eval_episodes=as_size("eval_episodes", self.eval_episodes, high=2**16),
            eval_steps=optional_size("eval_steps", self.eval_steps, high=2**30),
            eval_epsilon=None if self.eval_epsilon is None else float(self.eval_epsilon),
            only_task=optional_size("only_task", self.only_task, low=0, high=2**62),
            fork=None if self.fork is None else str(self.fork),
            keep_at=[as_size("keep_at", step, low=0) for step in keep_at] or None,
        )

    def settings(self, num_seeds: int) -> dict[str, Any]:
        """The `config` section of `config.json`."""
        # By way of JSON, so that a resume compares like with like.
        settings = json.loads(json.dumps(dict(self.config or {}), default=str, allow_nan=False))
        settings |= {
            "steps": self.steps,
            "num_envs": self.num_envs,
            "seed": self.seed,
            "num_seeds": num_seeds,
            "init_from": self.init_from,
            "checkpoint_every": self.checkpoint_every,
            "keep_checkpoints": self.keep_checkpoints,
            "log_every": self.log_every,
            "deterministic_ops": bool(self.deterministic_ops),
            "float32_matmul": bool(self.float32_matmul),
        }
        for name, unset in UNSET.items():
            if getattr(self, name) != unset:
                settings[name] = getattr(self, name)
        return settings
