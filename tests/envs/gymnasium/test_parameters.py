"""Gymnasium's simulators while their parameters change, and their action masks."""

import gymnasium
import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest

import ptq
from ptq.envs import ChangedParameter, ChangingRules, Drifting, Ramp
from tests.envs.test_changes import KEY, played

pytestmark = pytest.mark.slow

ACTIONS = np.sin(np.arange(12 * 6, dtype=np.float32)).reshape(12, 6)


def twin_of(env, name):
    """A plain Gymnasium object, at the start of the episode that `played` begins."""
    states, _ = env.reset_batch(1, KEY)
    twin = gymnasium.make(name)
    twin.reset(seed=int(states.inner.seed[0, 0]))
    return twin


def scale_mass(model):
    model.body_mass[:] *= 2
    model.body_inertia[:] *= 2
    mujoco.mj_setConst(model, mujoco.MjData(model))


def scale_friction(model):
    model.geom_friction[:, 0] *= 2


def weaken_gravity(model):
    model.opt.gravity[2] = -2


@pytest.mark.parametrize(
    ("name", "usual", "edit"),
    [("mass", 1, scale_mass), ("friction", 1, scale_friction), ("gravity", 9.81, weaken_gravity)],
)
def test_mujoco_changes_within_an_episode_as_an_edited_model_does(name, usual, edit):
    body = ptq.envs.make_continuous("HalfCheetah-v5")
    env = ChangingRules(body, [ChangedParameter(name, [usual, 2])], 2, (6, 6), key=KEY)
    steps, _ = played(env, ACTIONS)

    edited, plain = twin_of(env, "HalfCheetah-v5"), twin_of(env, "HalfCheetah-v5")
    for time, action in enumerate(ACTIONS):
        if time == 6:
            edit(edited.unwrapped.model)
        expected, unchanged = edited.step(action)[0], plain.step(action)[0]
    np.testing.assert_allclose(steps.reached_obs[-1], expected, atol=1e-3)
    assert np.abs(expected - unchanged).max() > 0.05


def test_a_target_velocity_replaces_the_forward_reward():
    body = ptq.envs.make_continuous("HalfCheetah-v5")
    env = Drifting(body, "target_velocity", Ramp({0: 0, 4: 2}))
    steps, _ = played(env, ACTIONS[:3])
    twin = twin_of(env, "HalfCheetah-v5")
    infos = [twin.step(action)[-1] for action in ACTIONS[:3]]
    expected = [x["reward_ctrl"] - abs(x["x_velocity"] - t / 2) for t, x in enumerate(infos)]
    np.testing.assert_allclose(steps.reward, expected, atol=1e-4)


def test_cartpoles_derived_masses_follow():
    env = Drifting(ptq.envs.make("gymnasium/CartPole-v1"), "masscart", Ramp({0: 3}))
    steps, _ = played(env, [1, 1])
    twin = twin_of(env, "CartPole-v1")
    twin.unwrapped.total_mass = 3.1
    np.testing.assert_allclose(steps.reached_obs, [twin.step(1)[0] for _ in range(2)], rtol=1e-5)


@pytest.mark.parametrize(
    ("name", "parameter", "cause"),
    [
        ("Hopper-v5", "wind", "it has gravity, mass, friction, target_velocity"),
        ("Hopper-v5", "mass", "must be above 0"),
        ("gymnasium/Reacher-v5", "target_velocity", "no parameter named target_velocity"),
        ("gymnasium/CartPole-v1", "screen_width", "no parameter named screen_width"),
    ],
)
def test_a_parameter_that_cannot_change_so_is_refused(name, parameter, cause):
    with pytest.raises(ptq.ConfigError, match=cause):
        ChangingRules(ptq.envs.make(name), [ChangedParameter(parameter, [0, 1])], key=KEY)


def test_an_episode_cannot_go_on_in_another_object():
    poles = [ptq.envs.make("gymnasium/CartPole-v1") for _ in range(2)]
    with pytest.raises(ptq.ConfigError, match="ChangedParameter"):
        ptq.envs.TaskSequence(poles, 10, restart=False)


class Masked(gymnasium.Env):
    observation_space = gymnasium.spaces.Discrete(2)
    action_space = gymnasium.spaces.Discrete(3)

    def __init__(self, mask):
        self.mask = mask

    def reset(self, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 1, 0.0, False, False, {}

    def action_masks(self):
        return self.mask


def test_a_mask_is_read_from_the_info_or_from_a_method():
    taxi = ptq.envs.make("gymnasium/Taxi-v4", action_mask=True)
    steps, _ = played(taxi, [0, 1, 2])
    for obs in steps.reached_obs:
        expected = taxi.host.first.unwrapped.action_mask(int(obs[:500].argmax()))
        np.testing.assert_array_equal(obs[jnp.array(taxi.layout.action_mask)], expected)
    env = ptq.envs.Gymnasium(Masked, mask=[True, False, True], action_mask="auto")
    assert env.reset(KEY)[1].tolist() == [1, 0, 1, 0, 1]
    ptq.envs.check(env)


def test_a_mask_that_is_absent_unused_or_of_another_length_is_named():
    with pytest.raises(ptq.ConfigError, match="gives no mask"):
        ptq.envs.make("gymnasium/CartPole-v1", action_mask=True)
    with pytest.warns(UserWarning, match="action_mask=True would use"):
        jax.block_until_ready(ptq.envs.make("gymnasium/Taxi-v4").reset(KEY))
    with pytest.raises(ptq.ConfigError, match="has 2 values for 3 actions"):
        ptq.envs.check(ptq.envs.Gymnasium(Masked, mask=[1, 1], action_mask=True))
