"""Score a trained agent on fresh worlds, and film an episode."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ptq
from ptq._trained import evaluation_key, load_agent, load_env
from ptq.agents.frozen import Mode, for_evaluation, value_parts
from ptq.analysis.animation import write_gif
from ptq.analysis.statistics import mean_interval
from ptq.analysis.summary import format_scores
from ptq.run import cli, files, machine
from ptq.run.config import Count, Fraction, Seed
from ptq.run.flags import read_flags
from ptq.run.folder import RunFolder
from ptq.run.play import watch
from ptq.run.program import Start
from ptq.run.stored import StoredRun

__all__ = ["Config", "main"]


@dataclass(frozen=True, kw_only=True)
class Config:
    """Score each seed of the run folder RUN, from its newest checkpoint. RUN is not changed."""

    mode: Mode = "frozen"
    """frozen: nothing learns. cleared: the same, with the transient zeroed. transient: only the
    transient learns, and decays as in training."""
    episodes: Count = 100
    """Episodes for each of the run's seeds."""
    epsilon: Fraction | None = None
    """The chance of a random action. By default, what training had come to."""
    num_envs: Count | None = None
    """Parallel environments. By default the run's, up to one for each episode."""
    time_limit: Count | None = None
    """Cut episodes after this many steps. A task that never ends needs it."""
    seed: Seed = 0
    """Decides the worlds, which are new whatever its value."""
    json: Path | None = None
    """Write the results to this file."""
    gif: Path | None = None
    """Write an episode of the run's first seed to this file, with its action values."""
    gif_steps: Count = 500
    """The most steps that the GIF shows."""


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


def main(args: Sequence[str] | None = None) -> None:
    """Run the recipe with these arguments, or with the command line's."""
    with cli.exit_on_error():
        machine.tune_xla()
        flags, runs = read_flags(Config, "evaluate RUN", args, operands=True)
        if len(runs) != 1:
            raise ptq.ConfigError(f"evaluate takes one run folder, and got {len(runs)}")
        evaluate(Config(**flags), runs[0])


if __name__ == "__main__":
    main()
