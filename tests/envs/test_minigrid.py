"""MiniGrid and xminigrid, against the packages' own observations."""

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ptq
from tests.envs.test_changes import KEY, played

pytestmark = pytest.mark.slow

FORWARD, RIGHT = 0, 1


def facts_of(env, obs):
    tokens = ptq.GridTokens(env.layout)
    return tokens.decode(*tokens(obs))


def test_minigrids_tokens_are_its_objects_by_position_with_the_direction_and_the_mission():
    name = "MiniGrid-Fetch-5x5-N2-v0"
    env = ptq.envs.make(name)
    state, obs = env.reset(KEY)
    twin = gymnasium.make(name)
    theirs, _ = twin.reset(seed=int(state.seed[0]))
    facts = facts_of(env, obs)
    for x, y in np.ndindex(7, 7):
        cell = [facts[field, y, x] for field in ("object", "colour", "state")]
        assert cell == theirs["image"][x, y].tolist()
    assert facts["direction"] == theirs["direction"]
    blanks = twin.observation_space["mission"].ordered_placeholders
    words = [choices[facts[f"mission {index}"]] for index, choices in enumerate(blanks)]
    assert " ".join(words) == theirs["mission"]


def test_a_mission_that_is_constant_or_unwanted_is_left_out_and_free_text_is_refused():
    envs = [
        ptq.envs.make("gymnasium/MiniGrid-Empty-5x5-v0", time_limit=3),
        ptq.envs.make("BabyAI-GoToRedBall-v0", mission=False),
    ]
    assert [[field.name for field in env.layout.extras] for env in envs] == [["direction"]] * 2
    assert played(envs[0], [0] * 3)[0].truncated.tolist() == [False, False, True]
    with pytest.raises(ptq.ConfigError, match=r"free text.*mission=False"):
        ptq.envs.make("BabyAI-GoToRedBall-v0")


def test_xminigrid_gives_its_own_view_reward_and_ends():
    env = ptq.envs.make("xminigrid/MiniGrid-Empty-5x5", time_limit=6)
    actions = [FORWARD, FORWARD, RIGHT, FORWARD, FORWARD, *[RIGHT] * 6]
    steps, _ = played(env, actions)
    assert np.flatnonzero(steps.terminated).tolist() == [4]
    assert np.flatnonzero(steps.truncated).tolist() == [10]
    assert steps.reward[4] == pytest.approx(1 - 0.9 * 5 / 6)

    import xminigrid

    game, params = xminigrid.make("MiniGrid-Empty-5x5")
    theirs = np.asarray(jax.jit(game.reset)(params, KEY).observation)
    facts = facts_of(env, env.reset(KEY)[1])
    ours = [[[facts[f, y, x] for f in ("object", "colour")] for x in range(7)] for y in range(7)]
    assert ours == theirs.tolist()


def test_the_goal_room_rewards_only_the_regimes_corner():
    room = ptq.envs.make("xminigrid/GoalRoom", size=5)
    goals = ptq.envs.ChangedParameter("goal", range(4))
    env = ptq.envs.ChangingRules(room, [goals], key=KEY)
    direction = int(env.reset_batch(1, KEY)[1][0, -4:].argmax())  # From up, clockwise.
    walks = [played(task, [FORWARD, RIGHT, FORWARD])[0] for task in env.held_tasks()]
    assert all(walk.terminated.tolist() == [False, False, True] for walk in walks)
    expected = (1 - 0.9 * 3 / 50) * (jnp.arange(4) == (direction + 1) % 4)
    np.testing.assert_allclose([walk.reward[-1] for walk in walks], expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("xminigrid/MiniGrid-Emty-5x5", {}, "choose from MiniGrid-Empty-5x5"),
        ("xminigrid/XLand-MiniGrid-R1-9x9", {}, "no goal without a ruleset"),
        ("xminigrid/MiniGrid-Empty-5x5", {"view_size": 4}, "must be odd"),
        ("xminigrid/MiniGrid-Empty-5x5", {"size": 4}, "has no parameter size"),
        ("MiniGrid-Emty-5x5-v0", {}, "cannot make"),
    ],
)
def test_a_bad_name_or_option_is_refused(name, options, cause):
    with pytest.raises(ptq.ConfigError, match=cause):
        ptq.envs.make(name, **options)
