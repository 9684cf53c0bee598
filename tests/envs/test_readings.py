"""Grids are read as what they are, and each task of a sequence keeps its own kinds and scales."""

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ptq
from ptq.catalog.replay import fits_bytes
from ptq.envs import Drifting, Layout, OneHot, Ramp, Scalar, TaskSequence
from ptq.envs.grids import Declared
from ptq.envs.shared_layout import share_layouts
from ptq.envs.spaces import Observations
from tests.toys import Blank

KEY = jax.random.key(0)
RNG = np.random.default_rng(0)


def read(seen, **declared):
    space = gymnasium.spaces.Box(0, 255, seen.shape, np.uint8)
    reading = Observations(space, lambda _: seen[None], Declared(**declared))
    return np.reshape(reading(seen), reading.layout.grid_shape)


@pytest.mark.parametrize(
    ("shape", "order"),
    [
        ((20, 24, 3), (0, 1, 2)),
        ((3, 20, 24), (1, 2, 0)),
        ((4, 20, 20), (1, 2, 0)),
        ((4, 20, 24, 3), (1, 2, 0, 3)),
        ((4, 3, 20, 24), (2, 3, 0, 1)),
    ],
)
def test_pictures_with_any_order_of_axes(shape, order):
    picture = RNG.integers(256, size=shape)
    expected = picture.transpose(order)
    np.testing.assert_allclose(255 * read(picture), expected.reshape(*expected.shape[:2], -1), 1e-5)


def test_one_hot_values_and_codes_are_no_pixels():
    codes = RNG.integers(6, size=(5, 7))
    one_hot = np.eye(9)[codes]
    np.testing.assert_array_equal(read(one_hot), one_hot)
    np.testing.assert_array_equal(read(one_hot.transpose(2, 0, 1), axes="CHW"), one_hot)
    with pytest.raises(ptq.ConfigError, match="grid_values=N"):
        read(codes)
    np.testing.assert_array_equal(read(codes, values=9), one_hot)
    with pytest.raises(ptq.ConfigError, match="grid_axes=CHW or grid_axes=HWC"):
        read(RNG.integers(256, size=(8, 10, 12)))


def test_a_stack_of_vectors_with_their_own_bounds_is_no_grid():
    high = np.tile(np.float32([1, 0.01]), (4, 1))
    layout = Observations(gymnasium.spaces.Box(-high, high)).layout
    assert not layout.cell and layout.extras[1].low == pytest.approx(-0.01)


def test_tasks_share_places_only_if_their_values_are_alike():
    def vector(*spans):
        return Layout(extras=tuple(Scalar("x", 101, span / 100, low=-span / 2) for span in spans))

    alike = share_layouts([vector(2, 8), vector(4)])
    assert alike.first_extras == (0, 0) and alike.layout.extras[0].low == -2
    assert share_layouts([vector(2, 8), vector(0.1), vector(2)]).first_extras == (0, 2, 0)

    pole = ptq.envs.make("CartPole-v1")
    sequence = TaskSequence([Blank(Layout(extras=(OneHot("place", 16),)), 2), pole], 10)
    assert not fits_bytes(sequence.layout)
    _, obs = sequence.held_task(1).reset(KEY)
    assert obs[16:].all() and not obs[:16].any()


def test_a_parameter_has_its_whole_effect_or_is_refused():
    def pushed(env):
        state, _ = env.reset(KEY)
        return env.step(state, jnp.int32(1), KEY)[1].obs

    pole = ptq.envs.make("CartPole-v1")
    heavy = pushed(ptq.envs.make("CartPole-v1", total_mass=5.1))
    assert not np.allclose(heavy, pushed(pole))
    np.testing.assert_allclose(pushed(ptq.envs.make("CartPole-v1", masscart=5.0)), heavy, 1e-5)
    np.testing.assert_allclose(pushed(Drifting(pole, "masscart", Ramp({0: 5.0}))), heavy, 1e-5)

    with pytest.raises(ptq.ConfigError, match="link_length_2 has no effect"):
        ptq.envs.make("Acrobot-v1", link_length_2=2.0)
    with pytest.raises(ptq.ConfigError, match="link_length_2 has no effect"):
        Drifting(ptq.envs.make("Acrobot-v1"), "link_length_2", Ramp({0: 2.0}))


def test_published_names_mean_their_published_tasks():
    assert ptq.envs.make("ForagaxNeverEndingRelearning-v1").layout.rows == 9
    assert ptq.envs.make("ALE/Pong-v5").env.name.endswith("sticky 0.25")
