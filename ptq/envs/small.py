"""Small finite tasks: the paper's gridworld and chain, and a maze."""

import numpy as np

from ptq._core.checks import Size
from ptq._core.errors import ConfigError
from ptq.envs.finite import FiniteTasks

_RAINBOW = [(1, 0, 0), (1, 0.5, 0), (1, 1, 0), (0, 1, 0), (0, 0, 1), (0.29, 0, 0.51), (0.56, 0, 1)]
_RISING = np.linspace(0, 1, 7)
_FALLING = 1 - _RISING
_HALF = np.full(7, 0.5)
# The paper gives neither the chain's colours nor its light, so there are two choices of both.
# Each holds the states' colours, and then their light in each of the two tasks.
_LOOKS = {
    "rainbow": (np.array(_RAINBOW), (_FALLING, _RISING)),
    "gradient": (np.stack([_FALLING, _HALF, _RISING], axis=1), (np.ones(7), _HALF)),
}

_MOVES = [(-1, 0), (0, 1), (1, 0), (0, -1)]  # Up, right, down and left, as (row, column).
_MAZE = [
    "...#..A",
    ".#.#.#.",
    ".#...#X",
    ".###...",
    "b....#.",
    "##.X...",
]
_WALL = "#"
_PRIZES = {"A": 1.0, "b": 0.3, "X": -1.0}


def gridworld(episodes_per_task: Size = 100) -> FiniteTasks:
    """A 5×5 grid, entered in the centre and left by a corner. Its four tasks differ in rewards.

    State 5·row + column is seen as (row, column) / 4. The actions are up, right, down and left. One
    time in ten the move is to either side instead, and a wall stops it.
    """
    one_hot = np.eye(25)
    cells = np.stack(np.divmod(np.arange(25), 5), axis=1)
    reached = np.clip(cells[:, None] + np.array(_MOVES), 0, 4)
    intended = one_hot[5 * reached[..., 0] + reached[..., 1]]
    # The actions go round the compass, so those on either side of one are its neighbours.
    sideways = np.roll(intended, shift=1, axis=1) + np.roll(intended, shift=-1, axis=1)
    corners = one_hot[[0, 4, 20, 24]]
    prizes = np.array([(0, 1, 0, 1), (1, 0, 1, 0), (0, 0, 1, 1), (1, 1, 0, 0)])  # [task, corner]
    return FiniteTasks(
        transitions=0.9 * intended + 0.05 * sideways,
        rewards=(prizes @ corners)[:, None, None],
        observations=cells / 4,
        start=one_hot[12],
        episodes_per_task=episodes_per_task,
        terminal=corners.any(axis=0),
    )


def chain(
    episodes_per_task: Size = 50, look: str = "rainbow", *, moving_light: bool = False
) -> FiniteTasks:
    """Seven states in a row, entered in the middle. The ends give (1, 0.1), then (0.1, 1).

    The actions are left and right, and one time in ten they are reversed. A state is seen as its
    red, green and blue, and a light that is set by the end with the higher reward in the first
    task.

    Args:
        episodes_per_task: Episodes between boundaries.
        look: `"rainbow"` has the spectrum's colours, and a light that falls from 1 at the better
            end to 0 at the other. `"gradient"` goes from red to blue over a constant green, and its
            light is 1 everywhere.
        moving_light: Let the light show the task, where the paper keeps it fixed. In the second
            task it then falls from the other end, or with `"gradient"` is 0.5.
    """
    if look not in _LOOKS:
        raise ConfigError(f"look {look!r} is not one of {', '.join(_LOOKS)}")
    colours, lights = _LOOKS[look]
    if not moving_light:
        lights = (lights[0], lights[0])
    one_hot = np.eye(7)
    reached = np.clip(np.arange(7)[:, None] + np.array([-1, 1]), 0, 6)
    intended = one_hot[reached]
    opposite = intended[:, ::-1]
    ends = one_hot[[0, 6]]
    prizes = np.array([(1, 0.1), (0.1, 1)])  # [task, end]
    return FiniteTasks(
        transitions=0.9 * intended + 0.1 * opposite,
        rewards=(prizes @ ends)[:, None, None],
        observations=np.stack([np.column_stack([colours, light]) for light in lights]),
        start=one_hot[3],
        episodes_per_task=episodes_per_task,
        terminal=ends.any(axis=0),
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
    cells = [
        (row, column)
        for row, line in enumerate(_MAZE)
        for column, mark in enumerate(line)
        if mark != _WALL
    ]
    reached = []
    for state, (row, column) in enumerate(cells):
        targets = [(row + down, column + across) for down, across in _MOVES]
        reached.append([cells.index(target) if target in cells else state for target in targets])
    one_hot = np.eye(len(cells))
    intended = one_hot[reached]
    rewards = np.array([_PRIZES.get(_MAZE[row][column], 0.0) for row, column in cells])
    terminal = rewards != 0
    return FiniteTasks(
        transitions=(1 - slip) * intended + slip * intended.mean(axis=1, keepdims=True),
        rewards=rewards,
        observations=one_hot,
        start=np.where(terminal, 0.0, 1 / np.count_nonzero(~terminal)),
        episodes_per_task=2**31 - 1,  # There is one task, and it never ends.
        terminal=terminal,
        time_limit=time_limit,
    )
