"""The work of the `evaluate` recipe."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import ptq
from ptq.agents.frozen import value_parts
from ptq.analysis.animation import write_gif
from ptq.analysis.statistics import mean_interval
from ptq.analysis.summary import format_scores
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
    results = {}
    for seed in run.seeds:
        env = _with_episodes(c, load_env(run, seed))
        agent = load_agent(run, seed)
        if seed == run.seeds[0]:
            _take_away(c, agent, env)
        result = ptq.evaluate(
            agent,
            env,
            episodes=c.episodes,
            mode=c.mode,
            epsilon=c.epsilon,
            num_envs=num_envs,
            seed=c.seed,
            act=c.act,
        )
        interval = mean_interval(result.episodes["return"], 0.95).to_json()
        low = interval["low"]
        high = interval["high"]
        results[str(seed)] = result.summary | {"interval": [low, high]}

        print(f"Seed {seed} at step {run.step:,}, {c.mode}, over {c.episodes:,} fresh episodes:")
        print(format_scores(result.summary))
        if low is not None:
            print(f"95% interval of this agent's return: {low:.2f} to {high:.2f}")
        if c.gif and seed == run.seeds[0]:
            _film(c, agent, env, c.gif)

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


def _with_episodes(c: Config, env: ptq.envs.AbstractEnvironment) -> ptq.envs.AbstractEnvironment:
    if c.time_limit is not None:
        return ptq.envs.TimeLimit(env, c.time_limit)
    if not env.episodic:
        raise ptq.ConfigError("this task never ends: give it episodes with --time-limit")
    return env


def _take_away(c: Config, agent: ptq.AbstractAgent, env: ptq.envs.AbstractEnvironment) -> None:
    if c.memory:
        entries = ptq.analysis.memory_table(agent)
        c.memory.parent.mkdir(parents=True, exist_ok=True)
        entries.to_csv(c.memory, index=False)
        print("Memory:", c.memory)
    if c.export:
        ptq.export_policy(agent, env, c.export, epsilon=c.epsilon or 0.0, seed=c.seed)
        print("Policy:", c.export)


def _film(
    c: Config, agent: ptq.AbstractAgent, env: ptq.envs.AbstractEnvironment, path: Path
) -> None:
    played = as_played(agent, env, mode=c.mode, epsilon=c.epsilon, act=c.act, num_envs=1)
    episode = watch(Start(played, env, evaluation_key(c.seed)), value_parts, c.gif_steps)
    path.parent.mkdir(parents=True, exist_ok=True)
    write_gif(env, episode, path)
    print("Episode:", path)
