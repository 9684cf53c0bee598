"""The adapters that undo a shuffle of the actions or of the channels."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ptq
from ptq.adapters.effect_model import EffectModel
from ptq.adapters.matching import Matching
from ptq.envs import ChangingRules, ShuffledActions, ShuffledChannels
from tests.grove import BUILD, CHOP, DIG, GRASS, TREE, Grove, observe

pytestmark = pytest.mark.slow

KEY = jax.random.key(0)
EFFECTS = ptq.Effects(Grove().layout)
PHASE = 4096


@eqx.filter_jit
def watch(adapter, env):
    """Random play for eight phases. After each 128 steps: the matching, the metrics, the rules."""

    def step(carry, key):
        adapter, states, obs = carry
        action = env.random_action(key)[None]
        states, moved, _ = env.step_batch(states, action, key)
        fields = obs, action, moved.reward, moved.done, moved.reached_obs, moved.next_obs
        adapter = adapter.learn(ptq.Experience(*(field[0] for field in fields)))
        return (adapter, states, moved.next_obs), None

    def rollout(carry, key):
        rule = carry[1].rules[0][0]
        (adapter, *rest), _ = jax.lax.scan(step, carry, jax.random.split(key, 128))
        adapter, metrics = adapter.consolidate()
        return (adapter, *rest), (adapter.matching.labels, metrics, rule, carry[1].regime[0])

    start = adapter, *env.reset_batch(1, KEY)
    _, seen = jax.lax.scan(rollout, start, jax.random.split(KEY, 8 * PHASE // 128))
    return jax.tree.map(lambda rows: rows.reshape(8, -1, *rows.shape[1:]), seen)


def game(change):
    return ChangingRules(Grove(), [change], 3, phase_steps=(PHASE, PHASE), key=jax.random.key(3))


def test_actions_keep_their_roles_through_switches_and_the_moves_are_found():
    adapter = ptq.ActionRoles(EFFECTS, 9)
    labels, metrics, rules, regimes = watch(adapter, game(ShuffledActions()))
    # What each role does in the game itself, at the end of each phase.
    deeds = np.take_along_axis(np.asarray(rules), np.asarray(labels), -1)[:, -2]
    assert len({tuple(rule.tolist()) for rule in rules[:, 0]}) == 3
    assert (rules[0, 0, 1:5] != np.arange(1, 5)).any()
    assert (deeds[:, 1:5] == [1, 2, 3, 4]).all()
    for deed in (CHOP, BUILD, DIG):
        assert len(set(np.argmax(deeds == deed, axis=1))) == 1

    assert metrics["action_alarms"][1:, :2].sum(axis=1).min() >= 1
    assert metrics["action_alarms"][:, 8:].sum() == 0
    # A regime that returns is taken for itself, and for no other.
    pairs = set(
        zip(regimes[1:, 0].tolist(), metrics["action_regime"][1:, -2].tolist(), strict=True)
    )
    assert len(pairs) == len({belief for _, belief in pairs}) == 3


def test_channels_keep_their_roles_through_switches():
    adapter = ptq.ChannelRoles(EFFECTS)
    labels, metrics, rules, _ = watch(adapter, game(ShuffledChannels("block")))
    blocks = np.take_along_axis(np.asarray(rules), np.asarray(labels), -1)
    assert len({tuple(rule.tolist()) for rule in rules[:, 0]}) == 3
    assert (blocks[:, :-1] == rules[0, 0]).all()
    assert rules[0, 0, 4] == rules[1, 0, 4] == GRASS  # Most of the view stays as it was.
    assert metrics["channel_alarms"][:, 1:-1].sum() == 0


def test_the_learner_is_shown_each_channel_in_its_role():
    adapter = ptq.ChannelRoles(EFFECTS)
    matching = ptq.replace(adapter.matching, roles=jnp.array([1, 2, 0, 3, 4]))
    _, obs = Grove().reset(KEY)
    shown = ptq.replace(adapter, matching=matching).show(obs)
    before, after = (EFFECTS.scene(seen).terrain for seen in (obs, shown))
    np.testing.assert_array_equal(after, matching.roles[before])
    np.testing.assert_array_equal(shown[-6:], obs[-6:])


def test_an_effect_is_what_differs_between_two_scenes():
    state, _ = Grove().reset(KEY)
    state["blocks"] = state["blocks"].at[0, -1].set(TREE).at[0, 1].set(GRASS)

    def effect(action):
        after, _ = Grove().step(state, jnp.int32(action), KEY)
        found = EFFECTS.between(EFFECTS.scene(observe(state)), EFFECTS.scene(observe(after)))
        return {
            name: np.flatnonzero(on).tolist() for name, on in found._asdict().items() if any(on)
        }

    assert effect(CHOP) == {"rose": [0], "appeared": [GRASS]}
    assert effect(2) == {"turned": [1], "moved": [0]}
    assert effect(1) == effect(DIG) == {}


def test_a_role_owns_only_what_it_causes_and_its_conditions_are_learned():
    # Role 0 causes effect 0 when fact 0 holds. Effect 1 comes by itself, mostly under role 0,
    # which is in favour.
    model = EffectModel(num_effects=2, num_facts=2, num_roles=2)
    rng = np.random.default_rng(0)
    count = jax.jit(lambda model, facts, *step: model.counted(facts, model.unmet(facts), *step))
    for _ in range(600):
        facts = rng.random(2) < 0.5
        role = int(rng.random() < 0.1)
        effect = np.array([facts[0] and role == 0, rng.random() < 0.3])
        model = count(model, facts, effect, np.arange(2) == role)
    assert model.owners.tolist() == [[True, False], [False, False]]
    assert model.chances(model.unmet(jnp.array([True, False])))[0, 0] > 0.98
    assert model.chances(model.unmet(jnp.array([False, True])))[0, 0] < 0.01


def test_one_label_recalls_a_stored_matching_and_the_oldest_gives_way():
    @jax.jit
    def settled(matching, evidence):
        return jax.lax.fori_loop(0, 8, lambda _, matching: matching.improved(evidence), matching)

    def met(matching, roles):
        matching = settled(matching, 30.0 * jnp.eye(6)[jnp.array(roles)])
        assert matching.roles.tolist() == roles
        return matching.stored_if(jnp.bool(True))

    first, second, third = [0, 1, 2, 3, 4, 5], [1, 2, 3, 4, 5, 0], [2, 3, 4, 5, 0, 1]
    matching = met(met(met(Matching(6, 3), first), second), third)
    hint = jnp.zeros((6, 6)).at[0, 1].set(12)
    assert settled(matching, hint).roles.tolist() == second
    fourth = [3, 4, 5, 0, 1, 2]
    assert met(matching, fourth).stored.tolist() == [fourth, second, third]


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: ptq.Effects(ptq.envs.Layout()), "no centre"),
        (lambda: ptq.Effects(Grove().layout, terrain="ground"), "named 'ground'"),
        (lambda: ptq.Effects(Grove().layout, facing="way"), "named 'way'"),
        (lambda: ptq.ActionRoles(EFFECTS, 9, moves=(1, 1, 2, 3)), "four different"),
        (lambda: ptq.ActionRoles(EFFECTS, 4), "moves must be .* to 3"),
    ],
)
def test_bad_arguments_are_refused(make, cause):
    with pytest.raises(ptq.ConfigError, match=cause):
        make()
