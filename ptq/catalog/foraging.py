"""The agent `ptq-linear` of `foragax`, whose transient is linear in the cells beside it."""

from __future__ import annotations

import ptq
from ptq._core.deferred import PRNGKeyArray
from ptq.catalog.permanent_transient import REPLAY_Q, PTQFlags, build_ptq, check_ptq
from ptq.catalog.spec import AgentSpec, Task

_MOVES = ((1, 0), (0, 1), (-1, 0), (0, -1))  # Foragax's actions, as (row, column).


def cells_beside(layout: ptq.envs.Layout) -> list[range]:
    """For each action, the indices of the channels of the cell that it enters."""
    rows, columns, channels = layout.grid_shape
    cells = [(rows // 2 + down) * columns + columns // 2 + across for down, across in _MOVES]
    return [range(cell * channels, (cell + 1) * channels) for cell in cells]


def build_ptq_linear(c: PTQFlags, task: Task, key: PRNGKeyArray) -> ptq.PTQ:
    beside = [index for cell in cells_beside(task.layout) for index in cell]
    transient = ptq.LinearTransient(ptq.ColumnFeatures(beside), task.num_actions)
    return build_ptq(c, task, key, transient=transient)


PTQ_LINEAR = AgentSpec(
    name="ptq-linear",
    summary="Permanent-transient Q-learning with a transient that is linear in four cells",
    settings=(*REPLAY_Q, "ablate", "transient_lr", "decay"),
    build=build_ptq_linear,
    check=check_ptq,
)
