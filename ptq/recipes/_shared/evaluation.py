"""The work of the `evaluate` recipe."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import ptq
from ptq.agents.frozen import for_evaluation, value_parts
from ptq.analysis.animation import write_gif
from ptq.analysis.statistics import mean_interval
from ptq.analysis.summary import format_scores
from ptq.recipes._shared.load import load_agent, load_env
from ptq.run.evaluate import evaluation_key
from ptq.run.play import watch
from ptq.run.program import Start
from ptq.store import files
from ptq.store.folder import RunFolder
from ptq.store.stored import StoredRun

if TYPE_CHECKING:
    from ptq.recipes.evaluate import Config


def evaluate(c: Config, folder: str) -> None:
    for path in filter(None, (c.json, c.gif)):
        RunFolder(path.parent).require_writable()
        if path.is_dir():
            raise ptq.ConfigError(f"cannot write {path}: it is a folder")
    run = StoredRun(folder)
    num_envs = c.num_envs or run.stored["config"]["num_envs"]
    results: dict[str, Any] = {}
    for seed in run.seeds:
        env = load_env(run, seed)
        if c.time_limit is not None:
            env = ptq.envs.TimeLimit(env, c.time_limit)
        elif not env.episodic:
            raise ptq.ConfigError("this task never ends: give it episodes with --time-limit")
        agent = load_agent(run, seed)
        options = {"mode": c.mode, "epsilon": c.epsilon, "num_envs": num_envs, "seed": c.seed}
        result = ptq.evaluate(agent, env, episodes=c.episodes, **options)
        interval = mean_interval(result.episodes["return"], 0.95).to_json()
        results[str(seed)] = result.summary | {"interval": [interval["low"], interval["high"]]}
        print(f"Seed {seed} at step {run.step:,}, {c.mode}, over {c.episodes:,} fresh episodes:")
        print(format_scores(result.summary))
        if interval["low"] is not None:
            print("95% interval of this agent's return: {low:.2f} to {high:.2f}".format(**interval))
        if c.gif and seed == run.seeds[0]:
            start = Start(for_evaluation(agent, c.mode, c.epsilon), env, evaluation_key(c.seed))
            c.gif.parent.mkdir(parents=True, exist_ok=True)
            write_gif(env, watch(start, value_parts, c.gif_steps), c.gif)
            print("Episode:", c.gif)
    if c.json:
        settings = {"step": run.step, "mode": c.mode, "epsilon": c.epsilon, "seed": c.seed}
        c.json.parent.mkdir(parents=True, exist_ok=True)
        files.write_json(c.json, settings | {"num_envs": num_envs, "seeds": results})
