"""Small finite tasks: the paper's gridworld and chain, and a maze."""

import numpy as np

from ptq._core.checks import Size
from ptq._core.errors import ConfigError
from ptq.envs.finite import FiniteTasks

# The paper gives neither the chain's colours nor its light, so there are two choices of both.
_X = np.linspace(0, 1, 7)
_RAINBOW = [(1, 0, 0), (1, 0.5, 0), (1, 1, 0), (0, 1, 0), (0, 0, 1), (0.29, 0, 0.51), (0.56, 0, 1)]
_LOOKS = {
    "rainbow": (np.array(_RAINBOW), (1 - _X, _X)),
    "gradient": (np.stack([1 - _X, np.full(7, 0.5), _X], 1), (np.ones(7), np.full(7, 0.5))),
}
_MOVES = [(-1, 0), (0, 1), (1, 0), (0, -1)]
_MAZE = ["...#..A", ".#.#.#.", ".#...#X", ".###...", "b....#.", "##.X..."]
_PRIZES = {"A": 1.0, "b": 0.3, "X": -1.0}


def gridworld(episodes_per_task: Size = 100) -> FiniteTasks:
    """A 5×5 grid, entered in the centre and left by a corner. Four tasks pay at different corners.

    State 5·row + column is seen as (row, column) / 4. The actions are up, right, down and left. One
    time in ten the move is to either side instead, and a wall stops it.
    """
    cells = np.stack(np.divmod(np.arange(25), 5), axis=1)
    reached = np.clip(cells[:, None] + np.array(_MOVES), 0, 4)
    intended = np.eye(25)[5 * reached[..., 0] + reached[..., 1]]
    transitions = 0.9 * intended + 0.05 * (np.roll(intended, 1, 1) + np.roll(intended, -1, 1))
    corners = np.eye(25)[[0, 4, 20, 24]]
    prizes = np.array([(0, 1, 0, 1), (1, 0, 1, 0), (0, 0, 1, 1), (1, 1, 0, 0)])
    rewards = (prizes @ corners)[:, None, None]
    return FiniteTasks(
        transitions, rewards, cells / 4, np.eye(25)[12], episodes_per_task, terminal=corners.any(0)
    )


def chain(episodes_per_task: Size = 50, look: str = "rainbow") -> FiniteTasks:
    """Seven states in a row, entered in the middle. The ends pay (1, 0.1), then (0.1, 1).

    The actions are left and right, and one time in ten they are reversed. A state is seen as its
    red, green and blue, and a light that depends on which end pays more.

    Args:
        episodes_per_task: Episodes between boundaries.
        look: `"rainbow"` has the spectrum's colours, and a light that falls from 1 at the better
            end to 0 at the other. `"gradient"` goes from red to blue over a constant green, and its
            light is 1 everywhere in the first task and 0.5 in the second.
    """
    if look not in _LOOKS:
        raise ConfigError(f"look {look!r} is not one of {', '.join(_LOOKS)}")
    colours, lights = _LOOKS[look]
    intended = np.eye(7)[np.clip(np.arange(7)[:, None] + np.array([-1, 1]), 0, 6)]
    ends = np.eye(7)[[0, 6]]
    return FiniteTasks(
        transitions=0.9 * intended + 0.1 * intended[:, ::-1],
        rewards=(np.array([(1, 0.1), (0.1, 1)]) @ ends)[:, None, None],
        observations=np.stack([np.column_stack([colours, light]) for light in lights]),
        start=np.eye(7)[3],
        episodes_per_task=episodes_per_task,
        terminal=ends.any(0),
    )


def maze(slip: float | int = 0.0, time_limit: Size = 50) -> FiniteTasks:
    """A small maze, seen one-hot. An episode starts anywhere, and ends at a prize or a pit.

    The prizes are 1 and 0.3, and a pit costs 1. The actions are up, right, down and left.

    Args:
        slip: The chance of a move in a random direction. With 0 the task is deterministic.
        time_limit: Steps after which an episode is truncated.
    """
    if not 0 <= slip <= 1:
        raise ConfigError(f"slip must be in [0, 1], got {slip}")
    cells = [(r, c) for r, row in enumerate(_MAZE) for c, mark in enumerate(row) if mark != "#"]
    marks, places = [_MAZE[r][c] for r, c in cells], np.eye(len(cells))
    reached = [
        [cells.index(to) if (to := (r + i, c + j)) in cells else place for i, j in _MOVES]
        for place, (r, c) in enumerate(cells)
    ]
    moves = (1 - slip) * places[reached] + slip * places[reached].mean(axis=1, keepdims=True)
    rewards = np.array([_PRIZES.get(mark, 0.0) for mark in marks])
    start = (rewards == 0) / (rewards == 0).sum()
    return FiniteTasks(
        moves, rewards, places, start, 2**31 - 1, terminal=rewards != 0, time_limit=time_limit
    )
