"""The work of the `evaluate` recipe."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import equinox as eqx

import ptq
from ptq._core.text import printable
from ptq.agents.evaluated import value_parts
from ptq.analysis.animation import write_gif
from ptq.analysis.statistics import mean_interval
from ptq.analysis.summary import format_scores
from ptq.envs.holding import has_tasks, held, levels_in, still_drifts
from ptq.recipes._shared.load import load_agent, load_env
from ptq.run.evaluate import as_played, evaluation_key
from ptq.run.play import watch
from ptq.run.program import Start
from ptq.store import files
from ptq.store.folder import require_writable_file
from ptq.store.stored import StoredRun

if TYPE_CHECKING:
    from ptq.recipes.evaluate import Config


def evaluate(c: Config, folder: str) -> None:
    for path in filter(None, (c.json, c.gif, c.export, c.memory)):
        require_writable_file(path)

    run = StoredRun.named(folder)
    num_envs = c.num_envs or run.stored["config"]["num_envs"]
    seeds = run.seeds if c.only_seed is None else [c.only_seed]
    results = {}
    for seed in seeds:
        agent = load_agent(run, seed)
        whole = load_env(run, seed)
        task, level = _what_to_score(c, run, seed, whole)
        env = _with_episodes(c, whole)
        still = env if task == "changing" else held(env, task, level)[0]
        if seed == seeds[0]:
            _take_away(c, agent, env, seed)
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
            _film(c, agent, still, c.gif)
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


def _what_to_score(
    c: Config, run: StoredRun, seed: int, env: ptq.envs.AbstractEnvironment
) -> tuple[Any, Any]:
    """The task and the level: those asked for, or else those on which training ended."""
    if c.changing:
        if c.task is not None or c.level is not None:
            raise ptq.ConfigError(
                "--task and --level hold the world still, and --changing does not"
            )
        return "changing", None
    task = c.task
    if task is None and has_tasks(env):
        task = run.last_task(seed)
    if c.level is not None or not still_drifts(env):
        return task, c.level
    num_envs = run.stored["config"]["num_envs"]
    like, _ = eqx.filter_eval_shape(env.reset_batch, num_envs, evaluation_key(seed))
    return task, levels_in(env, run.fill(like, "env_states", seed))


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


def _take_away(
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


def _film(
    c: Config, agent: ptq.AbstractAgent, env: ptq.envs.AbstractEnvironment, path: Path
) -> None:
    played = as_played(agent, env, mode=c.mode, epsilon=c.epsilon, act=c.act, num_envs=1)
    episode = watch(Start(played, env, evaluation_key(c.seed)), value_parts, c.gif_steps)
    path.parent.mkdir(parents=True, exist_ok=True)
    write_gif(env, episode, path)
