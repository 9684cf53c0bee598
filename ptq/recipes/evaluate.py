"""Evaluate a trained agent on new episodes, record one, or export its policy."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import ptq
from ptq._core.text import printable
from ptq.analysis.statistics import mean_interval
from ptq.analysis.summary import format_scores
from ptq.cli import cli
from ptq.cli.flags import read_flags
from ptq.cli.numbers import Count, Fraction, Index, Real, Seed
from ptq.store import files
from ptq.store.folder import require_writable_file
from ptq.system import machine

__all__ = ["Config", "main"]


@dataclass(frozen=True, kw_only=True)
class Config:
    """Score each seed of the run folder RUN, from its newest checkpoint, or with RUN@STEP from that
    one. RUN is not changed."""

    mode: Literal["frozen", "cleared", "transient"] = "frozen"
    """frozen: nothing learns. cleared: the same, with the transient zeroed. transient: only the
    transient learns, and decays as in training."""
    act: Literal["own", "preferences"] = "own"
    """own: the agent acts as in training, with what it remembers of the episode. preferences: each
    action is drawn from its preferences for the current observation alone."""
    episodes: Count = 100
    """Episodes for each of the run's seeds."""
    task: Index | None = None
    """The task or regime to score, if there are several. By default the last one in training."""
    level: Real | None = None
    """The value to hold a drifting parameter at. By default its last one in training."""
    changing: bool = False
    """Play the environment from its beginning, with its switches and its drift."""
    only_seed: Seed | None = None
    """Use only this one of the run's seeds."""
    epsilon: Fraction | None = None
    """The probability of a random action. By default the agent explores as at the checkpoint."""
    num_envs: Count | None = None
    """Parallel environments. By default the run's, up to one for each episode."""
    time_limit: Count | None = None
    """Truncate episodes after this many steps. A task that never ends needs it."""
    seed: Seed = 0
    """The seed of the episodes, which differ from those of training whatever its value."""
    json: Path | None = None
    """Write the results to this file."""
    gif: Path | None = None
    """Write an episode of the first seed to this file, with its action values."""
    gif_steps: Count = 500
    """The most steps that the GIF shows."""
    export: Path | None = None
    """Write the first seed's policy, as it is scored, to this file, which jax.export runs without
    ptq."""
    memory: Path | None = None
    """Write the entries of the first seed's hashed memory to this CSV file."""


def evaluate(c: Config, folder: str) -> None:
    from ptq.cli import load  # Slow to import.
    from ptq.run.film import film

    for path in filter(None, (c.json, c.gif, c.export, c.memory)):
        require_writable_file(path)
    if c.changing and (c.task is not None or c.level is not None):
        raise ptq.ConfigError("--task and --level fix the environment, and --changing does not")

    run = load.StoredRun.named(folder)
    num_envs = c.num_envs or run.stored["config"]["num_envs"]
    seeds = run.seeds if c.only_seed is None else [c.only_seed]
    results = {}
    for seed in seeds:
        agent = load.load_agent(run, seed)
        whole = load.load_env(run, seed)
        task, level = "changing", None
        if not c.changing:
            task, level = load.final_task_and_level(run, seed, whole, c.task, c.level)
        env = _with_episodes(c, whole)
        if seed == seeds[0]:
            _export(c, agent, env, seed)
        result = ptq.evaluate(
            agent,
            env,
            episodes=c.episodes,
            mode=c.mode,
            epsilon=c.epsilon,
            num_envs=num_envs,
            seed=c.seed,
            act=c.act,
            task=task,
            level=level,
        )
        interval = mean_interval(result.episodes["return"], 0.95).to_json()
        low = interval["low"]
        high = interval["high"]
        results[str(seed)] = result.summary | {"interval": [low, high]}

        subject = [f"Seed {seed} at step {run.step:,}", *_world_in_words(result.summary), c.mode]
        print(printable(f"{', '.join(subject)}, over {c.episodes:,} fresh episodes:"))
        print(format_scores(result.summary))
        if low is not None:
            print(f"95% interval of this agent's return: {low:.2f} to {high:.2f}")
        if c.gif and seed == seeds[0]:
            film(
                agent,
                env,
                c.gif,
                steps=c.gif_steps,
                seed=c.seed,
                mode=c.mode,
                epsilon=c.epsilon,
                act=c.act,
                task=task,
                level=level,
            )
            print(printable(f"Episode of seed {seed}: {c.gif}"))

    if c.json:
        content: dict[str, Any] = {
            "step": run.step,
            "mode": c.mode,
            "act": c.act,
            "epsilon": c.epsilon,
            "seed": c.seed,
            "num_envs": num_envs,
            "seeds": results,
        }
        c.json.parent.mkdir(parents=True, exist_ok=True)
        files.write_json(c.json, content)


def _world_in_words(summary: dict[str, Any]) -> list[str]:
    words = [f"{name} {value:.6g}" for name, value in summary.get("level", {}).items()]
    if summary.get("task") == "changing":
        return ["as the world changes from its beginning"]
    return [f"task {summary['task']}", *words] if "task" in summary else words


def _with_episodes(c: Config, env: ptq.envs.AbstractEnvironment) -> ptq.envs.AbstractEnvironment:
    if c.time_limit is not None:
        return ptq.envs.TimeLimit(env, c.time_limit)
    if not env.episodic:
        raise ptq.ConfigError("this task never ends: give it episodes with --time-limit")
    return env


def _export(
    c: Config, agent: ptq.AbstractAgent, env: ptq.envs.AbstractEnvironment, seed: int
) -> None:
    if c.memory:
        entries = ptq.analysis.memory_table(agent)
        c.memory.parent.mkdir(parents=True, exist_ok=True)
        entries.to_csv(c.memory, index=False)
        print(printable(f"Memory of seed {seed}: {c.memory}"))
    if c.export:
        ptq.export_policy(
            agent, env, c.export, epsilon=c.epsilon, seed=c.seed, mode=c.mode, act=c.act
        )
        print(printable(f"Policy of seed {seed}: {c.export}"))


def main(args: Sequence[str] | None = None) -> None:
    """Run the recipe with these arguments, or with the command line's."""
    with cli.exit_on_error(args):
        machine.tune_xla()
        flags, runs = read_flags(Config, "evaluate RUN", args, operands=True)
        if len(runs) != 1:
            raise ptq.ConfigError(f"evaluate takes one run folder, and got {len(runs)}")
        evaluate(Config(**flags), runs[0])


if __name__ == "__main__":
    main()
