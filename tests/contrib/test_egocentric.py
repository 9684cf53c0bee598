import jax
import numpy as np
import pytest

import ptq
from ptq.envs import Layout, OneHot, Scalar

LEFT, RIGHT, UP, DOWN = range(4)
LAYOUT = Layout(5, 5, (OneHot("block", 2),), (Scalar("wood", 10, 0.1), OneHot("direction", 4)))
VIEW = ptq.EgocentricView(LAYOUT, 6)


def observe(grid, facing, wood=0):
    return np.concatenate([grid.ravel(), [wood / 10], np.eye(4)[facing]]).astype(np.float32)


def seen(view, *obs, memory=None):
    return np.asarray(jax.jit(jax.vmap(lambda obs: view(obs, memory)))(np.stack(obs)))


def test_features_by_hand():
    grid = np.zeros((5, 5, 2))
    grid[2, 1, 0] = grid[0, 3, 1] = 1  # Facing left: one just ahead, and one behind to the right.
    (features,) = seen(VIEW, observe(grid, LEFT, wood=3))
    assert len(features) == VIEW.layout.size == (12 + 4) * 2 + 4
    assert features[VIEW.faced].tolist() == [1, 0] and features[VIEW.near].sum() == 1
    halves = [[1, 0], [0, 0.75**2], [0, 0.75**2], [0, 0]]
    np.testing.assert_allclose(features[24:], [*np.ravel(halves), 1, 1, 0, 3 / 9], atol=1 / 500)
    assert [features[VIEW.at_least(n)].item() for n in (1, 2, 4)] == [1, 1, 0]
    assert np.shape(VIEW.around) == (2, 8)


def test_turning_the_world_with_the_agent_changes_only_the_moves():
    grid = np.random.default_rng(0).random((5, 5, 2)) < 0.3
    turns = [observe(np.rot90(grid, n), way) for n, way in enumerate((UP, LEFT, DOWN, RIGHT))]
    features = seen(VIEW, *turns)
    assert (features == features[0]).all()
    # Ahead, behind, right and left, where 1 to 4 are left, right, up and down.
    assert jax.vmap(VIEW.actions)(np.stack(turns)).tolist() == [
        [0, 3, 4, 2, 1, 5],
        [0, 1, 2, 3, 4, 5],
        [0, 4, 3, 1, 2, 5],
        [0, 2, 1, 4, 3, 5],
    ]


def test_the_own_cell_is_added_after_the_near_ones_and_changes_nothing_else():
    view = ptq.EgocentricView(LAYOUT, 6, own_cell=True)
    grid = np.random.default_rng(0).random((5, 5, 2)) < 0.3
    grid[2, 2] = (0, 1)
    obs = observe(grid, DOWN, wood=1)
    (features,) = seen(view, obs)
    assert features[view.underfoot].tolist() == [0, 1]
    assert np.delete(features, view.underfoot).tolist() == seen(VIEW, obs)[0].tolist()
    assert features[view.has("wood")] == 1
    assert not VIEW.underfoot


@pytest.mark.parametrize("turn", [True, False])
def test_the_mirror_is_what_a_mirrored_world_shows(turn):
    view = ptq.EgocentricView(LAYOUT, 6, turn=turn, own_cell=not turn)
    grid = np.random.default_rng(0).random((5, 5, 2)) < 0.3
    own, other = seen(view, observe(grid, LEFT, 2), observe(grid[:, ::-1], RIGHT, 2))
    assert own[[*view.mirror().features]].tolist() == other.tolist() != own.tolist()
    assert view.mirror().actions == (0, 1, 2, 4, 3, 5)


def test_history_keeps_what_was_rewarded_and_what_was_held():
    history = ptq.History(VIEW, 6, causes=VIEW.faced, marks=VIEW.at_least(1))
    grid = np.zeros((5, 5, 2))
    grid[1, 2, 1] = 1
    blank = history.blank()
    facing, holding = seen(history, observe(grid, UP), observe(0 * grid, UP, 1), memory=blank)
    assert not history.remember(blank, facing, 5, 0.1).any()
    memory = history.remember(history.remember(blank, facing, 3, 1.0), holding, 5, 0.0)
    assert memory.tolist() == [0, 0, 0, 1, 0, 0, 0, 1, 1]
    (features,) = seen(history, observe(grid, UP), memory=memory)
    assert len(features) == history.layout.size
    assert history.milestones == range(VIEW.layout.size, history.layout.size)
    assert features[[*history.mirror().features]][-9:].tolist() == [0, 0, 0, 0, 1, 0, 0, 1, 1]


def test_chosen_tokens_take_any_of_a_list():
    tokens, mask = ptq.ChosenTokens(5, [4, [0, 1, 2], 3])(np.array([0, 0, 0.6, 0.4, 1]))
    assert tokens[mask].tolist() == [0, 1]


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: ptq.EgocentricView(Layout(4, 5, LAYOUT.cell, LAYOUT.extras), 6), "no centre"),
        (lambda: ptq.EgocentricView(Layout(5, 5, (Scalar("x", 3),)), 6), "one-hot"),
        (lambda: ptq.EgocentricView(LAYOUT, 6, facing="wood"), "'wood'"),
        (lambda: ptq.EgocentricView(LAYOUT, 6, 3), "radius"),
        (lambda: ptq.EgocentricView(LAYOUT, 6, moves=(1, 1, 2, 3)), "four different"),
        (lambda: ptq.History(VIEW, 6, causes=[36]), "causes"),
        (lambda: ptq.History(VIEW, 6, marks=[2]).mirror(), "mirror images"),
        (lambda: VIEW.share("gold"), "only wood"),
        (lambda: ptq.History(ptq.History(VIEW, 6), 6), "no memory"),
        (lambda: ptq.ChosenTokens(5, [[]]), "at least one"),
    ],
)
def test_bad_arguments_are_named(make, cause):
    with pytest.raises(ptq.ConfigError, match=cause):
        make()
