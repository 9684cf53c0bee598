import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ptq
from ptq.envs import Layout, OneHot

STEPS = np.array([(0, -1), (0, 1), (-1, 0), (1, 0)])  # Left, right, up and down.
LAYOUT = Layout(3, 5, (OneHot("block", 6), OneHot("mob", 1)), (OneHot("direction", 4),))


def cells_in_view(place):
    return {(place[0] + row, place[1] + column) for row, column in np.ndindex(3, 5)}


def test_a_walk_with_turns_digging_and_mobs_is_counted_as_a_set_of_true_places_counts_it():
    rng = np.random.default_rng(0)
    world = rng.integers(6, size=(16, 16))
    place = np.array([6, 6])
    seen = set()
    observations = []
    expected = []
    for _ in range(150):
        heading = rng.integers(4)
        ahead = place + STEPS[heading]
        if rng.random() < 0.7 and (ahead >= 0).all() and (ahead <= (13, 11)).all():
            place = ahead
        else:
            world[ahead[0] + 1, ahead[1] + 2] = rng.integers(6)
        blocks = np.eye(6)[world[place[0] : place[0] + 3, place[1] : place[1] + 5]]
        grid = np.concatenate([blocks, rng.random((3, 5, 1)) < 0.3], axis=2)
        observations.append(np.append(grid, np.eye(4)[heading]))

        seen |= cells_in_view(place)
        front = cells_in_view(place + STEPS[heading]) - cells_in_view(place)
        expected.append((len(seen) / 16**2, round(4 * len(front - seen) / len(front)) / 4))

    survey = ptq.Survey(LAYOUT, num_actions=5, side=16)

    def step(chart, obs):
        features = survey(obs, chart)
        return survey.remember(chart, features, 0, 0.0), features

    _, features = jax.lax.scan(step, survey.blank(), jnp.array(observations, jnp.float32))
    assert features.shape[1] == survey.layout.size
    np.testing.assert_array_equal(features[:, :-2], observations)
    np.testing.assert_allclose(features[:, -2:], expected, atol=0.51 / 255)
    assert len({unseen for _, unseen in expected}) > 2


@pytest.mark.parametrize("names", [{"terrain": "mob"}, {"facing": "heading"}])
def test_a_layout_without_the_fields_is_refused(names):
    with pytest.raises(ptq.ConfigError, match="no one-hot field"):
        ptq.Survey(LAYOUT, num_actions=5, **names)
