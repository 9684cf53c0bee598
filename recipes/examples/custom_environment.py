"""An environment of your own, as a recipe with every agent's flags.

    python recipes/examples/custom_environment.py --agent pqn
    python -m ptq.recipes.study recipes/examples/custom_environment.toml --out runs/room

The memory is addressed through the tokenizer in `custom_tokenizer.py`.
"""

from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from custom_tokenizer import Patches
from jaxtyping import Array, Float, Int, PRNGKeyArray

import ptq
from ptq.envs import AbstractEnvironment, Layout, OneHot, Outcome, TaskSequence, TimeLimit
from ptq.recipes import AgentConfig, build_agent, launch

SIDE = 7
MOVES = np.array([[0, -1], [0, 1], [-1, 0], [1, 0]], np.int32)


class Room(AbstractEnvironment):
    """Walk to a goal that cannot be seen. It gives a reward of 1, and each step costs 0.02."""

    goal: tuple[int, int]
    layout = Layout(extras=(OneHot("row", SIDE), OneHot("column", SIDE)))
    num_actions = len(MOVES)

    def __init__(self, goal: tuple[int, int]) -> None:
        self.goal = goal

    def reset(self, key: PRNGKeyArray) -> tuple[Int[Array, "2"], Float[Array, " obs"]]:
        place = jax.random.randint(key, (2,), 1, SIDE - 1)
        return place, jax.nn.one_hot(place, SIDE).ravel()

    def step(self, state: Array, action: Any, key: PRNGKeyArray) -> tuple[Array, Outcome]:
        place = jnp.clip(state + jnp.asarray(MOVES)[action], 0, SIDE - 1)
        arrived = (place == jnp.array(self.goal)).all()
        return place, Outcome(jax.nn.one_hot(place, SIDE).ravel(), arrived - 0.02, arrived)


@dataclass(frozen=True, kw_only=True)
class Config(AgentConfig):
    """Find the goal of a room. It moves to the opposite corner without warning."""

    presets: ClassVar[dict[str, dict[str, Any]]] = {
        "room": {
            **{"steps": 60_000, "log_every": 500, "gamma": 0.9, "epsilon_end": None},
            **{"width": 64, "depth": 2, "input_norm": "none", "lr": 1e-3, "minibatches": 4},
            **{"num_tables": 4, "band_length": 2, "num_bins": 64, "num_slots": 8},
            **{"transient_lr": 0.5, "decay": 0.9},
        }
    }
    preset: str = "room"
    switch_every: int = 10_000
    """Steps between moves of the goal."""

    @property
    def task_name(self) -> str:
        return "the room"


def build(c: Config, key: PRNGKeyArray) -> tuple[ptq.AbstractAgent, AbstractEnvironment]:
    rooms = [TimeLimit(Room(goal), 50) for goal in [(0, 0), (SIDE - 1, SIDE - 1)]]
    env = TaskSequence(rooms, c.switch_every // c.num_envs, announced=c.needs_boundaries)
    return build_agent(c, env, key, Patches(SIDE)), env


if __name__ == "__main__":
    launch("room", Config, build)
