"""What a user gives a gymnax environment arrives: options, parameters and wrappers."""

import collections

import equinox as eqx
import gymnax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnax.environments import environment, spaces
from gymnax.wrappers.purerl import GymnaxWrapper, LogWrapper, StickyActionWrapper

import ptq
from ptq.cli import cli
from ptq.envs import Gymnax, OneHot
from ptq.envs.spaces import Observations
from ptq.envs.statistics import evaluating
from ptq.recipes import gem_continuous, gem_discrete, gymnax_online

KEY = jax.random.key(0)


class Clock(environment.Environment):
    """It shows `shade` at odd times, pays its action's number, and is cut after two steps."""

    def __init__(self, shade=1.0):
        self.shade = shade

    @property
    def default_params(self):
        return environment.EnvParams(max_steps_in_episode=2)

    def reset_env(self, key, params):
        return jnp.zeros((1, 2)), environment.EnvState(time=0)

    def step_env(self, key, state, action, params):
        time = state.time + 1
        obs = self.shade * jnp.array([[time % 2, time == 2]], jnp.float32)
        return obs, environment.EnvState(time=time), jnp.ones(1) * action, False, {}

    def observation_space(self, params):
        return spaces.Box(0, 1, (1, 2))

    def action_space(self, params):
        return spaces.Discrete(3)


class Counting(GymnaxWrapper):
    """Adds its count of all steps to observations, and scales rewards."""

    def __init__(self, env, factor=10):
        super().__init__(env)
        self.factor = factor

    def reset(self, key, params=None):
        obs, state = self._env.reset(key, params)
        return obs, (state, 0)

    def step(self, key, state, action, params=None):
        obs, inner, reward, *rest = self._env.step(key, state[0], action, params)
        count = state[1] + 1
        return obs + count, (inner, count), self.factor * reward, *rest


def play(env, actions):
    def step(states, action):
        states, transition, _ = env.step_batch(states, action[None], KEY)
        return states, jax.tree.map(lambda x: x[0], transition)

    run = jax.jit(lambda: jax.lax.scan(step, env.reset_batch(1, KEY)[0], jnp.array(actions))[1])
    return jax.device_get(run())


def test_a_wrapper_acts_on_last_observations_and_keeps_its_state_across_episodes():
    env = Gymnax(Counting(Clock()))
    steps = play(env, [1, 2, 0, 1])
    assert steps.reward.tolist() == [10, 20, 0, 10]
    assert steps.truncated.tolist() == [0, 1, 0, 1]
    assert steps.reached_obs.tolist() == [[2, 1], [2, 3], [4, 3], [4, 5]]
    assert steps.next_obs.tolist() == [[2, 1], [2, 2], [4, 3], [4, 4]]


def test_only_a_wrapper_that_remembers_earlier_episodes_cannot_be_evaluated():
    class Timed(Counting):
        def step(self, key, state, action, params=None):
            obs, (inner, count), reward, ended, cut, info = super().step(key, state, action, params)
            return obs, (inner, jnp.where(ended | cut, 0, count)), reward, ended, cut, info

    with evaluating(Gymnax(Timed(Clock()))):
        pass
    refused = pytest.raises(ptq.ConfigError, match="Counting outlives episodes")
    with refused, evaluating(Gymnax(Counting(Clock()))):
        pass


def test_another_librarys_simulator_is_not_taken_for_a_wrapped_environment():
    class Simulator:
        def step(self, moment, action):
            return moment

    adapter = Clock()
    adapter.env = Simulator()
    assert play(Gymnax(adapter), [1, 2]).reward.tolist() == [1, 2]


def test_an_episode_cut_from_outside_restarts_a_wrapped_environment():
    steps = play(ptq.envs.TimeLimit(Gymnax(StickyActionWrapper(Clock(), 1.0)), 1), [2, 2])
    assert steps.reward.tolist() == [0, 0]  # The first action, 0, always sticks.
    assert steps.reached_obs.tolist() == [[1, 0], [1, 0]]


def test_a_subclass_that_changes_step_is_obeyed():
    class Generous(Clock):
        def step(self, key, state, action, params=None):
            obs, state, reward, *rest = super().step(key, state, action, params)
            return obs, state, reward + 5, *rest

    steps = play(Gymnax(Generous()), [0, 1])
    assert steps.reward.tolist() == [5, 6]
    assert steps.reached_obs.tolist() == [[1, 0], [0, 1]]


def test_settings_and_wrappers_are_stored_but_defaults_are_not():
    sea = gymnax.make("DeepSea-bsuite")[0]
    assert Gymnax(LogWrapper(sea)).options == ""
    assert Gymnax("DeepSea-bsuite", size=8).options == ""
    assert Gymnax("FrozenLake-misc", is_slippery=False).options == "is_slippery=False"
    assert "size=3" in Gymnax(gymnax.make("DeepSea-bsuite", size=3)[0]).options
    sticky = Gymnax(StickyActionWrapper(sea, 0.5))
    assert sticky.options == "DeepSea(); StickyActionWrapper(sticky_action_prob=0.5)"


def test_parameters_arrive_in_each_form():
    game, params = gymnax.make("CartPole-v1")
    assert Gymnax(game, params=params.replace(gravity=3.0)).params.gravity == 3
    assert ptq.envs.make("CartPole-v1", time_limit=900).params.max_steps_in_episode == 900
    torques = Gymnax("Acrobot-v1", available_torque=[-2, 0, 2]).params.available_torque
    assert torques.tolist() == [-2, 0, 2]


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("DeepSea-bsuite", {"sise": 5}, "no parameter sise, only .*size"),
        ("DeepSea-bsuite", {"size": "big"}, "cannot be made with {'size': 'big'}"),
        ("CartPole-v1", {"gravity": "high"}, "gravity of CartPole-v1 must be a number"),
        ("maze", {"size": 5}, "no option size, only slip, time_limit"),
        ("craftax", {"size": 5}, "no option size, only time_limit"),
    ],
)
def test_a_bad_option_is_named(name, options, cause):
    with pytest.raises(ptq.ConfigError, match=cause):
        ptq.envs.make(name, **options)


def test_float_pixels_are_not_binary_and_float_bits_are():
    assert Gymnax(Clock(1.0)).layout.cell == (OneHot("channel 0", 1),)
    assert Gymnax(Clock(0.3)).layout.cell[0].levels == 256
    assert ptq.envs.make("Breakout-MinAtar").layout.cell[0] == OneHot("channel 0", 1)


def test_an_observation_is_read_by_its_keys_and_must_fit_its_space():
    read = Observations(spaces.Dict({"b": spaces.Box(0, 9, (1,)), "a": spaces.Discrete(2)}))
    assert read(collections.OrderedDict(b=np.array([7.0]), a=1)).tolist() == [0, 1, 7]
    with pytest.raises(ptq.ConfigError, match="has 4 values, and its space has 3"):
        read({"a": 1, "b": np.zeros(2)})


def test_dict_actions_arrive_in_their_structure():
    class Levers(Clock):
        def step_env(self, key, state, action, params):
            assert action["ones"].dtype == jnp.int32
            return super().step_env(key, state, 10 * action["tens"] + action["ones"], params)

        def action_space(self, params):
            return spaces.Dict({"tens": spaces.Discrete(2), "ones": spaces.Box(3, 4, (1,), int)})

    assert play(Gymnax(Levers()), range(4)).reward.tolist() == [3, 13, 4, 14]


def test_foragax_takes_its_options_while_a_build_is_traced():
    pytest.importorskip("foragax")
    options = {"aperture_size": 9, "observation_type": "rgb"}
    env = eqx.filter_eval_shape(ptq.envs.make, "ForagaxNeverEndingRelearning-v1", **options)
    assert env.layout.grid_shape == (9, 9, 3)
    assert env.layout.cell[0].levels == 256
    assert env.options == "aperture_size=9, observation_type='rgb'"


@pytest.mark.parametrize(
    ("recipe", "flags", "limit"),
    [
        (gymnax_online, "--env DeepSea-bsuite --env-options size=5", 5),
        (gem_discrete, "--env DeepSea-bsuite --env-options size=4", 4),
        (gem_continuous, "--env-options time_limit=300", 300),
    ],
)
def test_options_arrive_from_the_command_line(recipe, flags, limit):
    c = cli.parse(recipe.Config, "any", flags.split())
    env = eqx.filter_eval_shape(recipe.build, c, KEY)[1]
    assert env.params.max_steps_in_episode == limit


@pytest.mark.parametrize(
    ("recipe", "flags", "sticky"),
    [
        (gymnax_online, "", 0.25),
        (gymnax_online, "--sticky 0", 0),
        (gem_discrete, "--preset quick", 0.25),
        (gem_discrete, "--preset paper", 0),
    ],
)
def test_an_atari_name_is_sticky_unless_a_flag_or_the_papers_preset_says_not(recipe, flags, sticky):
    assert cli.parse(recipe.Config, "any", f"--env ALE/Pong-v5 {flags}".split()).sticky == sticky
