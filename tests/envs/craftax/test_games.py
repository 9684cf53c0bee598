"""The adapter, the tokenizer and the fast path, on the real game."""

import importlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from craftax.craftax_env import make_craftax_env_from_name

import ptq
from benchmarks.literal import Literal
from ptq.analysis.views import view
from ptq.recipes.craftax_online import Config, build
from tests.toys import assert_close

pytestmark = pytest.mark.slow

KEY = jax.random.key(0)
ENV = ptq.envs.make("craftax-classic", time_limit=120)
STEPS, ENVS = 640, 3


@jax.jit
def step(states, actions, key):
    return ENV.step_batch(states, actions, key)


def row(tree, index):
    return jax.tree.map(lambda x: x[index], tree)


@pytest.fixture(scope="module")
def played():
    """The first observations, then states, transitions and info, stacked over random steps."""
    states, first = ENV.reset_batch(ENVS, KEY)
    actions = np.random.default_rng(0).choice([0, 1, 2, 3, 4, 5, 5, 5, 6, 8, 10], (STEPS, ENVS))
    history = []
    for action, key in zip(actions, jax.random.split(KEY, STEPS), strict=True):
        states, transition, info = step(states, action, key)
        history.append((states.replace(state_rng=None), transition, info))
    return first, *jax.tree.map(lambda *xs: np.stack(xs), *history)


def test_steps_equal_the_packages_own():
    game = make_craftax_env_from_name("Craftax-Classic-Symbolic-v1", auto_reset=False)
    states, _ = ENV.reset_batch(ENVS, KEY)
    theirs = row(states, 0)
    for time, key in enumerate(jax.random.split(KEY, 100)):
        states, transition, _ = step(states, np.full(ENVS, time % 6), key)
        own_key = jax.random.split(key, (2, ENVS))[0, 0]
        obs, theirs, reward, done, _ = game.step(own_key, theirs, time % 6)
        assert_close(row((transition.reached_obs, transition.reward), 0), (obs, reward))
        assert transition.done[0] == done
        if done:
            break
        assert_close(row(states, 0), theirs)
    assert time > 30


def test_death_terminates_the_limit_truncates_and_death_wins_a_tie():
    states, _ = ENV.reset_batch(ENVS, KEY)
    here = states.player_position[0]
    lava = states.map.at[:2, here[0], here[1]].set(14)
    states = states.replace(map=lava, timestep=jnp.array([5, 119, 119]))
    states, transition, _ = step(states, np.zeros(ENVS, int), KEY)
    assert transition.terminated.tolist() == [True, True, False]
    assert transition.truncated.tolist() == [False, False, True]
    health = 7 * 9 * 21 + 12
    np.testing.assert_allclose(transition.reached_obs[:, health], [0, 0, 0.9], atol=1e-3)
    np.testing.assert_allclose(transition.next_obs[:, health], 0.9, atol=1e-3)
    assert states.timestep.tolist() == [0, 0, 0]


def test_tokens_decode_back_to_the_games_state(played):
    _, states, transitions, _ = played
    tokenizer = ptq.GridTokens(ENV.layout, crop=7)
    tokenize, mobs_seen = jax.jit(tokenizer.__call__), 0
    for time in range(0, STEPS, 3):
        state = row(states, (time, 0))
        facts = tokenizer.decode(*tokenize(transitions.next_obs[time, 0]))
        top, left = state.player_position - (3, 4)
        world = np.pad(state.map, 5, constant_values=1)
        expected = {
            ("block", r, c): world[top + r + 5, left + c + 5] for r in range(7) for c in range(1, 8)
        }
        expected |= vars(state.inventory)
        expected |= {
            n: getattr(state, f"player_{n}") for n in ("health", "food", "drink", "energy")
        }
        expected |= {"direction": state.player_direction - 1, "sleeping": state.is_sleeping}
        expected["light"] = np.round(state.light_level * 10)
        assert {name: facts.pop(name) for name in expected} == expected
        for name, r, c in facts:  # What is left is mobs.
            mobs = getattr(state, f"{name}s")
            assert [top + r, left + c] in mobs.position[mobs.mask].tolist()
        mobs_seen += len(facts)
    assert mobs_seen > 20


def test_achievements_account_for_the_return(played):
    _, _, transitions, info = played
    for env in range(ENVS):
        end = np.argmax(transitions.done[:, env])
        health = round(float(transitions.reached_obs[end, env, 7 * 9 * 21 + 12]), 1)
        unlocked = sum(flags[end, env] for flags in info.values())
        total = transitions.reward[: end + 1, env].sum()
        assert total == pytest.approx(unlocked + health - 0.9, abs=1e-4)
    assert len(info) == 22


def test_crafter_score_by_hand():
    means = dict.fromkeys(ENV.achievements, 0.0) | {"return": 1.1, "wake_up": 0.99, "eat_cow": 0.09}
    score = ENV.score(means)
    assert score["crafter_score"] == pytest.approx((100 * 10) ** (1 / 22) - 1)
    assert score["percent_of_maximum"] == pytest.approx(5)


def test_the_picture_shows_the_blocks_and_the_player(played):
    first, *_ = played
    picture, caption = view(ENV, first[0])
    assert picture.shape == (7 * 16, 9 * 16, 3) and "health 9" in caption
    water = first[0].at[:17].set(jnp.arange(17) == 3)
    assert view(ENV, water)[0][:16, :16].mean(axis=(0, 1)).argmax() == 2  # Blue.
    turned = first[0].at[-6:-2].set(jnp.roll(first[0][-6:-2], 1))
    changed = (view(ENV, turned)[0] != picture).any(axis=2).reshape(7, 16, 9, 16).any(axis=(1, 3))
    assert np.argwhere(changed).tolist() == [[3, 4]]


def test_the_full_games_observation_is_read_as_its_state():
    env = ptq.envs.make("craftax")
    game = make_craftax_env_from_name("Craftax-Symbolic-v1", auto_reset=False)
    state = jax.eval_shape(env.reset, KEY)[0]
    state = jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), state.replace(state_rng=None))
    mobs = state.ranged_mobs
    state = state.replace(
        map=state.map + 23,
        light_map=state.light_map + 1,
        player_position=jnp.array([20, 20]),
        player_direction=3,
        player_mana=17,
        player_level=4,
        monsters_killed=state.monsters_killed + 99,
        ranged_mobs=mobs.replace(
            position=mobs.position + 21, mask=~mobs.mask, type_id=mobs.type_id + 5
        ),
        inventory=state.inventory.replace(
            wood=98, arrows=2, sword=3, armour=jnp.array([0, 2, 0, 1]), potions=jnp.arange(6)
        ),
    )
    obs, tokenizer = jax.jit(game.get_obs)(state), ptq.GridTokens(env.layout)
    facts = tokenizer.decode(*tokenizer(obs))
    assert {name: level for name, level in facts.items() if level and name[0] != "block"} == {
        **{"wood": 98, "arrows": 2, "sword": 3, "armour_1": 2, "armour_3": 1, "mana": 17},
        **{f"potion_{n}": n for n in range(1, 6)},
        **{"direction": 2, "floor": 4, "floor_cleared": 1, ("ranged_mob", 5, 6): 5},
    }
    assert (facts["block", 8, 10], env.obs_size, len(env.action_names)) == (23, 8268, 43)
    assert view(env, obs)[0].shape == (9 * 16, 11 * 16, 3)
    constants = importlib.import_module("craftax.craftax.constants")
    assert constants.ACHIEVEMENT_REWARD_MAP.sum() == env.max_return
    values = [constants.Achievement[name.upper()].value for name in env.achievements]
    assert values == list(range(67))


def test_the_fast_path_agrees_with_the_literal_transcription(played):
    first, _, transitions, _ = played
    assert transitions.terminated.any() and transitions.truncated.any()
    # Few bins and short bands force shared bins and evictions. The decay forces rescaling.
    config = Config(
        width=32, depth=2, num_bins=8, num_slots=4, band_length=4, decay=0.25, lr_horizon=4000
    )
    agent, _ = build(config, KEY)
    assert isinstance(agent, ptq.PTQ)
    literal = Literal(config, agent)
    rollouts = jax.tree.map(lambda x: x.reshape(-1, 32, *x.shape[1:]), transitions)
    keys = jax.random.split(KEY, STEPS // 32)

    def fast_rollout(carry, xs):
        def learn(carry, transition):
            values = jax.vmap(carry[0].values)(carry[1].obs)
            agent, view, record = carry[0].learn(carry[1], transition)
            return (agent, view), (record, values)

        (agent, view), (records, values) = jax.lax.scan(learn, carry, xs[0])
        return agent.end_rollout(view, records, xs[1])[:2], values

    def literal_rollout(carry, xs):
        def learn(carry, transition):
            state, obs = carry
            permanent = literal.act(state, obs, KEY)[1]
            values = permanent + literal.get_each(state.memory, obs)
            state, entry = literal.learn(state, obs, permanent, transition)
            return (state, transition.next_obs), (entry, values)

        (state, obs), (buffer, values) = jax.lax.scan(learn, carry, xs[0])
        return (literal.consolidate(state, buffer, xs[1]), obs), values

    (fast, _), fast_values = jax.lax.scan(fast_rollout, agent.start(first), (rollouts, keys))
    start = jax.jit(literal.start)(first), first
    (slow, _), slow_values = jax.lax.scan(literal_rollout, start, (rollouts, keys))
    tables = fast.transient.tables
    np.testing.assert_array_equal(tables.tags, slow.memory.tags)
    assert_close(fast_values, slow_values, 1e-4)
    assert_close(tables.scale * tables.values, slow.memory.values, 1e-4)
    assert_close(fast.permanent, slow.network, 1e-5)
    assert abs(fast.permanent.head.weight - agent.permanent.head.weight).max() > 1e-4
