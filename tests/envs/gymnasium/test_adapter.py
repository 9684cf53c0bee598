"""What a user gives a Gymnasium environment arrives, and what it gives back is read or refused."""

import collections
import copy
import functools
import warnings

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces, wrappers

import ptq
from ptq.envs import Gymnasium, OneHot
from ptq.envs.base import host_errors
from ptq.envs.gymnasium.values import action_in, read_step
from ptq.envs.spaces import Actions
from ptq.store.description import describe
from tests.toys import make_agent

KEY = jax.random.key(0)
TWO = spaces.Discrete(2)
PAIR = spaces.Box(-1, 1, (2,))


class Scripted(gymnasium.Env):
    """It always shows `obs`, and keeps the actions that it is sent."""

    def __init__(self, space=TWO, obs=0, actions=TWO):
        self.observation_space = space
        self.action_space = actions
        self.obs = obs
        self.sent = []

    def reset(self, *, seed=None, options=None):
        return self.obs, {}

    def step(self, action):
        self.sent.append(action)
        return self.obs, 0.0, False, False, {}


def play(env, actions):
    def step(state, action):
        return env.step(state, action, KEY)

    run = jax.jit(lambda: jax.lax.scan(step, env.reset(KEY)[0], jnp.array(actions))[1])
    return jax.device_get(run())


def choices(space, levels=3):
    return [action_in(space, np.float32(row).ravel()) for row in Actions(space, levels).table]


@pytest.mark.parametrize(
    ("space", "expected"),
    [
        (spaces.Box(-2, 2, (1,), np.int64), [[-2], [-1], [0], [1], [2]]),
        (spaces.Box(0, 1, (1,), np.uint8), [[0], [1]]),
        (spaces.Box(0, 9999, (1,), np.int32), [[0], [4999], [9999]]),
        (spaces.MultiBinary(2), [[0, 0], [0, 1], [1, 0], [1, 1]]),
        (spaces.Box(-0.1, 0.1, (1,), np.float64), [[-0.1], [0], [0.1]]),
    ],
)
def test_each_choice_is_in_its_space_once(space, expected):
    assert [action.tolist() for action in choices(space)] == expected
    assert all(map(space.contains, choices(space)))


def test_tuple_and_dict_actions_arrive_in_their_structure():
    space = spaces.Dict(turn=spaces.Discrete(2, start=5), go=spaces.Tuple([spaces.Box(0, 1, (1,))]))
    env = Gymnasium(Scripted, actions=space, action_levels=2, time_limit=4)
    play(env, range(env.num_actions))
    sent = env.host.first.sent
    assert [(a["go"][0].item(), a["turn"]) for a in sent] == [(0, 5), (0, 6), (1, 5), (1, 6)]
    assert all(map(space.contains, sent))


def test_continuous_actions_stay_inside_and_round_to_whole_numbers():
    box = Actions(spaces.Box(-0.4, 0.3, (1,)), None)
    assert box(jnp.array([-1.0])) == np.float32(-0.4)
    env = Gymnasium(Scripted, actions=spaces.Box(0, 4, (1,), int), action_levels=None, time_limit=2)
    play(env, [[0.9], [-0.6]])
    assert [action.item() for action in env.host.first.sent] == [4, 1]


@pytest.mark.parametrize("space", [spaces.Text(3), spaces.OneOf([TWO, TWO]), spaces.Sequence(TWO)])
def test_a_space_without_fixed_numbers_is_refused(space):
    for options in ({"space": spaces.Dict(a=space)}, {"actions": space}):
        with pytest.raises(ptq.ConfigError, match=type(space).__name__):
            Gymnasium(Scripted, **options)


def test_ordinary_results_are_read():
    space = spaces.Dict(a=spaces.Tuple([TWO, TWO]), b=PAIR)
    obs = collections.OrderedDict(b=[0.5, 1], a=[np.int8(1), np.zeros(1)])
    reply = read_step(space, (obs, np.array([[2.5]]), np.array([True]), 0, None))
    assert [part.tolist() for part in reply.obs] == [[1], [0], [0.5, 1]]
    assert reply[1:] == (2.5, True, False)


@pytest.mark.parametrize(
    ("space", "result", "cause"),
    [
        (TWO, (0, 0, False, {}), "a tuple of 4"),
        (TWO, (0, None, False, False, {}), "reward must be made of real numbers, and is None"),
        (TWO, (0, np.ones(2), False, False, {}), "reward must be one number"),
        (TWO, (2, 0, False, False, {}), "is 2, which is not in Discrete"),
        (PAIR, (["a", "b"], 0, False, False, {}), "observation must be made of real numbers"),
        (spaces.Box(0, 1, (2, 3)), (np.ones((3, 2)), 0, False, False, {}), r"shape \(3, 2\)"),
        (spaces.Dict(a=TWO), ({"b": 0}, 0, False, False, {}), r"keys \['a'\], and has \['b'\]"),
    ],
)
def test_other_results_are_named(space, result, cause):
    with pytest.raises(ptq.ConfigError, match=cause):
        read_step(space, result)


def test_a_fault_leaves_the_compiled_loop_as_a_config_error():
    env = Gymnasium(Scripted, space=PAIR, obs=np.zeros(3), time_limit=2)
    cause = r"observation has the shape \(3,\), and its space has \(2,\)"
    with pytest.raises(ptq.ConfigError, match=cause), host_errors():
        play(env, [0])
    with pytest.raises(ptq.ConfigError, match=cause):
        ptq.envs.check(env, 2)


def test_a_time_limit_above_the_environments_own_holds():
    env = Gymnasium(lambda: wrappers.TimeLimit(Scripted(), 2), time_limit=4)
    assert play(env, [0] * 4).truncated.tolist() == [0, 0, 0, 1]
    assert Gymnasium(lambda: wrappers.TimeLimit(Scripted(), 20_000)).time_limit == 20_000


def test_float_pixels_are_not_binary_and_float_bits_are():
    def cell(low, picture):
        space = spaces.Box(low, 1, (2, 2))
        return Gymnasium(Scripted, space=space, obs=np.float32(picture)).layout.cell[0]

    assert cell(0, np.eye(2)) == OneHot("channel 0", 1)
    assert cell(0, 0.3 * np.eye(2)).levels == 256
    assert cell(0, np.zeros((2, 2))).levels == 256
    assert cell(-1, 0.3 * np.eye(2)).levels == 256


def test_options_and_wrappers_tell_tasks_apart_and_nothing_else_does():
    def pole(gravity=9.8):
        env = gymnasium.make("CartPole-v1")
        env.unwrapped.gravity = gravity
        return env

    def scaled(factor):
        return lambda: wrappers.TransformReward(pole(), lambda reward: factor * reward)

    makers = [
        pole,
        lambda: pole(20.0),
        scaled(2),
        scaled(3),
        lambda: wrappers.TransformReward(pole(), lambda reward: reward + 2),
        lambda: wrappers.TransformReward(pole(), lambda reward: reward * 2),
        lambda: wrappers.ClipReward(pole(), 0, 1),
        lambda: wrappers.ClipReward(pole(), 0, 2),
        lambda: Scripted(obs=0),
        lambda: Scripted(obs=1),
        functools.partial(gymnasium.make, "CartPole-v1", sutton_barto_reward=True),
    ]
    texts = [str(describe("env", Gymnasium(make))) for make in makers]
    assert len(set(texts)) == len(makers)
    assert texts == [str(describe("env", Gymnasium(make))) for make in makers]
    assert Gymnasium(lambda: wrappers.RecordEpisodeStatistics(pole())).options == ""
    assert Gymnasium("FrozenLake-v1", is_slippery=True, map_name="4x4").options == ""
    assert Gymnasium("FrozenLake-v1", is_slippery=False).options == "is_slippery=False"


def test_statistics_are_shared_held_in_evaluation_and_needed_for_it():
    made = []

    def normalised():
        made.append(wrappers.NormalizeObservation(Scripted(PAIR, np.float32([1, -1]))))
        return made[-1]

    env = Gymnasium(normalised, time_limit=3)
    jax.block_until_ready(env.reset_batch(2, KEY))
    assert [round(wrapper.obs_rms.count) for wrapper in made] == [2, 2]

    before = copy.deepcopy(vars(made[0].obs_rms))
    agent = make_agent("linear", env, alpha=0.01)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*statistics")
        ptq.evaluate(agent, env, episodes=1, max_steps=1)
    np.testing.assert_equal(vars(made[-1].obs_rms), before)
    with env.host.evaluating(untrained=False):
        play(env, [0, 0])
        assert made[-1].obs_rms.count == before["count"]

    with pytest.raises(ptq.ConfigError, match="has no statistics in this environment object"):
        ptq.evaluate(agent, Gymnasium(normalised, time_limit=3), episodes=1)


def test_an_atari_name_means_what_it_does_in_ale():
    assert ptq.envs.make("ALE/Pong-v5").env.name == "ALE/pong, sticky 0.25"
    with pytest.raises(ptq.ConfigError, match="no option frameskip, only sticky"):
        ptq.envs.make("ALE/Pong-v5", frameskip=2)
