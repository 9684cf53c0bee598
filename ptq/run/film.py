"""Recording one episode of a trained agent as a GIF."""

from pathlib import Path
from typing import Any

from ptq.agents.base import AbstractAgent
from ptq.agents.evaluated import Act, Mode, value_parts
from ptq.analysis.animation import write_gif
from ptq.envs.base import AbstractEnvironment
from ptq.envs.holding import held
from ptq.run.evaluate import as_played, evaluation_key
from ptq.run.play import watch
from ptq.run.program import Start


def film(
    agent: AbstractAgent,
    env: AbstractEnvironment,
    path: Path,
    *,
    steps: int,
    seed: int,
    mode: Mode,
    epsilon: float | None,
    act: Act,
    task: Any,
    level: Any,
) -> None:
    """Write at most `steps` frames. The other arguments are those of `evaluate`."""
    if task != "changing":
        env, _ = held(env, task, level)
    played = as_played(agent, env, mode=mode, epsilon=epsilon, act=act, num_envs=1)
    episode = watch(Start(played, env, evaluation_key(seed)), value_parts, steps)
    path.parent.mkdir(parents=True, exist_ok=True)
    write_gif(env, episode, path)
