"""gymnax, Foragax and Gymnasium."""

import itertools
import sys

import equinox as eqx
import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces

import ptq
from ptq.envs import Gymnasium, Gymnax, OneHot
from ptq.envs.gymnax.adapter import registered
from ptq.envs.spaces import Actions, Observations
from tests.toys import Probe, make_agent, rows

pytestmark = pytest.mark.slow

KEY = jax.random.key(0)


def episode(env, actions):
    def step(state, action):
        state, outcome = env.step(state, action, KEY)
        return state, outcome

    return eqx.filter_jit(lambda: jax.lax.scan(step, env.reset(KEY)[0], jnp.array(actions)))()


@pytest.mark.parametrize("name", [name for name in registered() if "MNIST" not in name])
def test_every_gymnax_environment_traces_with_the_layouts_size(name):
    env = ptq.envs.make(name)
    states, obs = jax.eval_shape(lambda: env.reset_batch(2, KEY))
    after, t, _ = jax.eval_shape(lambda s: env.step_batch(s, jnp.zeros(2, int), KEY), states)
    assert obs.shape == t.next_obs.shape == (2, env.obs_size) and after == states


def test_gymnax_keeps_time_limits_apart_and_takes_parameters():
    state, outcome = episode(Gymnax("CartPole-v1", max_steps_in_episode=3), [0, 1, 0])
    assert outcome.truncated.tolist() == [0, 0, 1] and not outcome.terminated.any()
    assert outcome.obs[-1, 0] == state.x  # The true last observation.
    outcome = episode(Gymnax("CartPole-v1", force_mag=1000.0), [0, 0])[1]
    assert outcome.terminated.tolist() == [0, 1] and not outcome.truncated.any()
    assert Gymnax("Pendulum-v1", action_levels=5).actions.table == ((-2,), (-1,), (0,), (1,), (2,))
    with pytest.raises(ptq.ConfigError, match=r"no parameter gravty, only .*gravity"):
        Gymnax("CartPole-v1", gravty=1.0)
    with pytest.raises(ptq.ConfigError, match="choose from CartPole-v1"):
        ptq.envs.make("Cartpole")


def test_minatar_has_six_actions_no_ramp_and_only_freeways_time_limit():
    games = {game: ptq.envs.minatar(game) for game in ("space-invaders", "freeway", "asterix")}
    assert not eqx.filter_jit(games["space-invaders"].reset)(KEY)[0][0].ramping
    assert not games["asterix"].env.params.ramping
    assert [g.env.params.max_steps_in_episode < 2**30 for g in games.values()] == [0, 1, 0]
    env = ptq.envs.TaskSequence(list(games.values()), 10)
    assert (env.layout.grid_shape, env.num_actions) == ((10, 10, 7), 6)


def test_foragax_never_ends():
    pytest.importorskip("foragax")
    env = ptq.envs.make("ForagaxNeverEndingRelearning-v1")
    outcome = jax.eval_shape(lambda: env.step(env.reset(KEY)[0], 0, KEY))[1]
    assert not env.episodic and outcome.obs.shape == (env.obs_size,) == (9 * 9 * 3,)


def test_a_missing_extra_names_its_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "foragax", None)
    with pytest.raises(ptq.ConfigError, match=r"pip install '\.\[foragax\]'"):
        ptq.envs.make("ForagaxBig-v5")


def test_spaces_become_a_grid_and_then_other_values():
    picture, count = spaces.Box(0, 255, (1, 2), np.uint8), spaces.Discrete(3, start=-1)
    read = Observations(spaces.Dict(b=picture, a=count, c=spaces.Box(-np.inf, 5, (1,))))
    assert read({"c": np.ones(1), "b": np.array([[255, 0]]), "a": 1}).tolist() == [1, 0, 0, 0, 1, 1]
    assert read.layout.cell[0].is_byte and read.layout.extras[0] == OneHot("x.a.", 3)
    table = Actions(spaces.MultiDiscrete([2, 2], start=[0, 5]), 3).table
    assert table == ((0, 5), (0, 6), (1, 5), (1, 6))
    box = Actions(spaces.Box(np.float32([0, -2]), np.float32([4, 2])), None)
    assert box(jnp.array([-0.5, 3])).tolist() == [1, 2] and (box.size, box.continuous) == (2, True)
    with pytest.raises(ptq.ConfigError, match="more than 4096"):
        Actions(spaces.Box(-1, 1, (17,)), 3)


def test_gymnasium_gives_what_the_environment_itself_does():
    state, outcome = episode(Gymnasium("CartPole-v1", time_limit=4), [0, 1, 1, 0])
    plain = gymnasium.make("CartPole-v1")
    plain.reset(seed=int(state.seed[0]))
    np.testing.assert_array_equal(outcome.obs, [plain.step(a)[0] for a in (0, 1, 1, 0)])
    assert outcome.truncated.tolist() == [0, 0, 0, 1] and outcome.reward.tolist() == [1] * 4
    for name, cause in (("Nothing-v0", "cannot make"), ("os:Thing-v0", "in a script")):
        with pytest.raises(ptq.ConfigError, match=cause):
            ptq.envs.make(f"gymnasium/{name}")


def test_continuous_actions_reach_gymnasium_in_its_own_range():
    state, outcome = episode(Gymnasium("Pendulum-v1", action_levels=None), [[0.3], [-1.0]])
    plain = gymnasium.make("Pendulum-v1")
    plain.reset(seed=int(state.seed[0]))
    np.testing.assert_allclose(outcome.obs, [plain.step([a])[0] for a in (0.6, -2)], rtol=1e-6)


def test_a_frame_stack_starts_with_zeros_and_puts_the_newest_last():
    env = ptq.envs.FrameStack(Probe([[1, 1], [1, 1]], np.zeros((2, 2))), 3)
    assert env.reset(KEY)[1].tolist() == [0, 0, 1, 0, 0, 0] and env.obs_size == 6
    assert episode(env, [0, 0, 0])[1].obs[1:].tolist() == [[1, 0, 0, 0, 1, 1], [0, 0, 0, 1, 1, 1]]


def train(out, steps, make):
    env = Gymnasium(make)  # New Python objects, as in a new process.
    agent = make_agent("linear", env, alpha=0.01)
    summary = ptq.train(agent, env, steps=steps, num_envs=2, out=out, resume=True).summary
    return summary["state_digest"], rows(out / "episodes.csv")


def test_gymnasium_resumes_exactly_in_the_middle_of_an_episode(tmp_path):
    assert 80 not in [row["step"] for row in train(tmp_path / "a", 80, "CartPole-v1")[1]]
    assert train(tmp_path / "a", 320, "CartPole-v1") == train(tmp_path / "b", 320, "CartPole-v1")


def test_an_episode_that_cannot_be_replayed_is_truncated_with_a_warning():
    counter = itertools.count()

    def unseeded():
        plain = gymnasium.make("CartPole-v1")
        return gymnasium.wrappers.TransformObservation(plain, lambda x: x + next(counter), None)

    state = episode(Gymnasium(unseeded), [0, 1])[0]
    with pytest.warns(UserWarning, match="gave another observation, so it is truncated"):
        assert Gymnasium(unseeded).step(state, 0, KEY)[1].truncated
