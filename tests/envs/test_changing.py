"""A game whose rules change."""

import itertools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ptq
from ptq.envs import ChangingRules, CostlyAchievements, ShuffledActions, ShuffledChannels
from tests.grove import Grove
from tests.toys import Aim, Walk

pytestmark = pytest.mark.slow

KEY = jax.random.key(0)
CHANGES = [ShuffledActions(kept=range(5)), ShuffledChannels("block"), CostlyAchievements()]
STEPS = 3000


def changing(changes=CHANGES, regimes=4, **options):
    return ChangingRules(Grove(), changes, regimes, phase_steps=(20, 45), key=KEY, **options)


@eqx.filter_jit
def played(env, actions):
    def step(states, inputs):
        states, transition, info = env.step_batch(states, *inputs)
        return states, (transition, info)

    states, _ = env.reset_batch(actions.shape[1], KEY)
    return jax.lax.scan(step, states, (actions, jax.random.split(KEY, len(actions))))[1]


@pytest.fixture(scope="module")
def life():
    actions = np.random.default_rng(0).integers(9, size=(STEPS, 2))
    return actions, *jax.device_get(played(changing(), actions))


def test_it_is_the_plain_game_seen_through_each_steps_rules(life):
    actions, transition, info = life
    env = changing()
    by_regime = jax.tree.map(np.asarray, jax.vmap(env.rules)(jnp.arange(4)))
    controls, looks, costly = (rules[info["task"]] for rules in by_regime)
    assert (controls[..., :5] == np.arange(5)).all()
    assert (costly.sum(axis=-1) == 1).all()

    plain, flags = played(Grove(), np.take_along_axis(controls, actions[..., None], -1)[..., 0])
    np.testing.assert_array_equal(transition.done, plain.done)
    # An observation is shown under the rules of the step that acts on it.
    for name in ("reached_obs", "next_obs"):
        ours, theirs = (np.asarray(getattr(step, name))[:-1] for step in (transition, plain))
        cells = theirs[..., :-6].reshape(STEPS - 1, 2, 35, 5)
        shown = np.take_along_axis(cells, looks[1:, :, None], -1).reshape(STEPS - 1, 2, -1)
        np.testing.assert_array_equal(ours, np.concatenate([shown, theirs[..., -6:]], -1))

    unlocked = np.stack([flags[name] for name in Grove().achievements], -1)
    before = np.pad(unlocked & ~np.asarray(plain.done)[..., None], ((1, 0), (0, 0), (0, 0)))[:-1]
    paid = np.where(costly, -1, 1) * (unlocked & ~before)
    np.testing.assert_array_equal(transition.reward, paid.sum(axis=-1))
    assert set(np.unique(transition.reward)) == {-1, 0, 1}
    assert not transition.task_ended.any()


def test_phases_have_the_stated_lengths_and_each_switch_is_to_another_regime(life):
    _, transition, info = life
    assert (info["task"][:, 0] == info["task"][:, 1]).all()
    regimes, times, returning = (info[name][:, 0] for name in ("task", "since_switch", "returning"))
    starts = np.flatnonzero(times == 1)
    np.testing.assert_array_equal(starts[1:], 1 + np.flatnonzero(np.diff(regimes)))
    assert (np.diff(starts).min(), np.diff(starts).max()) == (20, 45)
    order = regimes[starts].tolist()
    assert len(set(itertools.pairwise(order))) == 12
    assert returning[starts].tolist() == [own in order[:i] for i, own in enumerate(order)]
    assert not transition.done[starts - 1, 0].all()


def test_regimes_that_never_return_and_a_regime_that_is_shown():
    actions = np.zeros((300, 1), int)
    novel = changing(CHANGES[:1], regimes=None)
    _, info = played(novel, actions)
    np.testing.assert_array_equal(info["task"][:, 0], np.cumsum(info["since_switch"] == 1) - 1)
    assert not info["returning"].any()
    assert len({tuple(novel.rules(regime)[0].tolist()) for regime in range(8)}) > 4

    shown = changing([], shown=True)
    transition, info = played(shown, actions)
    assert transition.next_obs.shape[-1] == shown.obs_size == Grove().obs_size + 4
    np.testing.assert_array_equal(transition.next_obs[:-1, :, -4:], np.eye(4)[info["task"][1:]])


def test_the_named_scenarios():
    rules = {}
    for name in ("controls", "rewards", "looks", "novel", "still"):
        env = ptq.envs.changing_craftax(name, key=KEY)
        assert (env.obs_size, env.num_actions, env.phase_steps) == (1345, 17, (8000, 24_000))
        assert env.num_regimes == (None if name == "novel" else 4)
        rules[name] = [rule.tolist() for rule in env.rules(1)]
        told = ptq.envs.changing_craftax(name, told=True, key=KEY)
        assert (told.obs_size, len(told.changes)) == ((1349, 1) if name == "rewards" else (1345, 0))
    (controls,), (costly,), (looks,) = rules["controls"], rules["rewards"], rules["looks"]
    assert controls[:5] == [0, 1, 2, 3, 4] and controls != sorted(controls) == list(range(17))
    assert looks[17:] == [17, 18, 19, 20] and looks != sorted(looks) == list(range(21))
    assert sum(costly) == 7
    assert rules["still"] == []


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: ChangingRules(Aim(), [ShuffledActions([0])], key=KEY), "one axis"),
        (lambda: changing([ShuffledActions(kept=[9])]), "kept must be .* to 8"),
        (lambda: changing([ShuffledActions(kept=range(8))]), "two actions"),
        (lambda: changing([ShuffledChannels("mob")]), "named 'mob'"),
        (lambda: ChangingRules(Walk(), [CostlyAchievements()], key=KEY), "0 of 0 achievements"),
        (lambda: changing(regimes=1), "num_regimes"),
        (lambda: changing(regimes=None, shown=True), "never return"),
        (lambda: ChangingRules(Grove(), [], phase_steps=(9, 3), key=KEY), "at most|from 9"),
        (lambda: ptq.envs.changing_craftax("weather", key=KEY), "choose from controls"),
    ],
)
def test_bad_arguments_are_refused(make, cause):
    with pytest.raises(ptq.ConfigError, match=cause):
        make()
