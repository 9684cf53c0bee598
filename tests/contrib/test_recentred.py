import equinox as eqx
import numpy as np
import pytest

import ptq
from ptq.envs import Layout, OneHot, Scalar

CELL = (OneHot("crowd", 1), OneHot("things", 2))
HEALTH = (Scalar("health", levels=10, step=0.1),)


def shown(grid):
    """The recentred grid, after a check that the value behind it is kept."""
    rows, columns, _ = grid.shape
    recentred = ptq.Recentred(Layout(rows, columns, CELL, HEALTH), num_actions=2)
    obs = np.append(grid, 0.5).astype(np.float32)
    features = np.asarray(eqx.filter_jit(recentred)(obs, None))
    assert features[-1] == 0.5
    return features[:-1].reshape(recentred.layout.grid_shape)


@pytest.mark.parametrize(
    ("player", "shape"), [((0, 0), (4, 6)), ((3, 5), (4, 6)), ((2, 1), (3, 4))]
)
def test_each_cell_keeps_its_offset_from_the_first_lone_one(player, shape):
    grid = np.zeros((*shape, 3))
    grid[1, :, 0] = 1
    grid[*player, 1] = 1
    grid[0, 2, 2] = 1  # Alone too, in a later channel.
    view = shown(grid)

    sides = np.array(view.shape[:2])
    assert (sides % 2 == 1).all()
    expected = np.zeros_like(view)
    expected[..., 3] = 1
    for place in np.ndindex(shape):
        moved = (np.subtract(place, player) + sides // 2) % sides
        expected[*moved] = [*grid[place], 0]
    np.testing.assert_array_equal(view, expected)


def test_a_grid_with_nothing_alone_stays_in_place():
    grid = np.zeros((4, 6, 3))
    grid[1, 1:3, 0] = 1
    np.testing.assert_array_equal(shown(grid)[:4, :6, :3], grid)


@pytest.mark.parametrize(
    ("layout", "suits"),
    [
        (Layout(10, 10, CELL), True),
        (Layout(5, 4, CELL), True),
        (Layout(7, 9, CELL), False),
        (Layout(10, 10, HEALTH), False),
        (Layout(extras=HEALTH), False),
    ],
)
def test_it_suits_one_hot_grids_without_a_middle(layout, suits):
    assert ptq.Recentred.suits(layout) == suits


@pytest.mark.parametrize("layout", [Layout(10, 10, HEALTH), Layout(extras=HEALTH)])
def test_other_cells_are_refused(layout):
    with pytest.raises(ptq.ConfigError, match="one-hot"):
        ptq.Recentred(layout, num_actions=2)
