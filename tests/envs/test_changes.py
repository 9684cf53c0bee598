"""Changes of a simulator, of continuous actions and of an observation's offset."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ptq
from ptq.envs import (
    ChangedParameter,
    ChangingRules,
    ObservationOffset,
    ShuffledActions,
    WeakenedJoint,
)
from ptq.recipes import continual_minatar
from ptq.store.description import describe
from tests.toys import Aim, Walk

KEY = jax.random.key(0)


@eqx.filter_jit
def played(env, actions):
    def step(states, action):
        states, transition, info = env.step_batch(states, action[None], KEY)
        return states, jax.tree.map(lambda rows: rows[0], (transition, info))

    states, _ = env.reset_batch(1, KEY)
    return jax.lax.scan(step, states, jnp.asarray(actions))[1]


def test_a_parameter_takes_each_value_in_turn_and_the_boundaries_are_announced():
    change = ChangedParameter("sign", [1.0, -1.0, 0.0])
    env = ChangingRules(Aim(), [change], 3, (2, 2), cycle=True, announced=True, key=KEY)
    steps, info = played(env, [[0.5], [-0.5]] * 4)
    assert info["task"].tolist() == [0, 0, 1, 1, 2, 2, 0, 0]
    np.testing.assert_allclose(steps.reward, [1, 1, 0, 0, 0.75, 0.75, 1, 1])
    assert steps.task_ended.tolist() == [False, True] * 4


def test_a_regime_of_gymnax_equals_the_environment_made_with_its_value():
    change = ChangedParameter("masspole", [0.1, 2])
    env = ChangingRules(ptq.envs.make("CartPole-v1"), [change], 2, key=KEY)
    ours, _ = played(env.held_task(1), [1, 1, 0])
    theirs, _ = played(ptq.envs.make("CartPole-v1", masspole=2.0), [1, 1, 0])
    np.testing.assert_allclose(ours.reached_obs, theirs.reached_obs, rtol=1e-5)


def test_continuous_actions_are_permuted_and_reversed_and_kept_axes_stay():
    env = Aim(num_actions=3)
    change = ShuffledActions(kept=[1])
    changing = ChangingRules(env, [change], num_regimes=8, distinct=True, key=KEY)
    action = jnp.array([0.1, 0.2, 0.3])
    results = {tuple(change.action(env, *changing.rules(r), action).tolist()) for r in range(8)}
    expected = {
        (a * s, 0.2, b * t) for a, b in [(0.1, 0.3), (0.3, 0.1)] for s in (1, -1) for t in (1, -1)
    }
    np.testing.assert_allclose(sorted(results), sorted(expected), rtol=1e-6)
    with pytest.raises(ptq.ConfigError, match="only 8 different regimes"):
        ChangingRules(env, [change], num_regimes=9, distinct=True, key=KEY)


def test_each_later_regime_weakens_the_next_joint():
    env = ChangingRules(Aim(num_actions=2), [WeakenedJoint(0.5)], 3, (1, 1), cycle=True, key=KEY)
    assert [env.rules(r)[0].tolist() for r in range(3)] == [[1, 1], [0.5, 1], [1, 0.5]]
    steps, _ = played(env, [[0.5, 0.0], [-1.0, 0.0]])
    np.testing.assert_allclose(steps.reward, [1, 1])


def test_an_offset_is_zero_at_first_and_spares_the_shown_regime():
    pole = ptq.envs.make("CartPole-v1")
    env = ChangingRules(pole, [ObservationOffset(2.0)], 2, shown=True, key=KEY)
    _, plain = pole.reset(KEY)
    np.testing.assert_array_equal(env.reset(KEY)[1], [*plain, 1, 0])
    np.testing.assert_allclose(env.held_task(1).reset(KEY)[1], [*(plain + env.rules(1)[0]), 0, 1])
    endless = ChangingRules(pole, [ObservationOffset(2.0)], None, key=KEY)
    (offsets,) = jax.vmap(endless.rules)(jnp.arange(1, 500))
    assert 1.9 < offsets.std() < 2.1


def test_an_oracle_sees_the_drifting_value_or_the_task():
    env = ptq.envs.Drifting(Aim(), "sign", ptq.envs.Ramp({0: -1, 4: 1}), shown=True)
    steps, _ = played(env, [[0.0]] * 3)
    np.testing.assert_allclose(steps.next_obs[:, -1], [0.25, 0.5, 0.75])
    assert [float(task.reset(KEY)[1][-1]) for task in env.held_tasks()] == [0, 0.25, 0.5, 0.75, 1]
    steps, _ = played(ptq.envs.TaskSequence([Walk(), Walk()], 2, shown=True), [0, 0])
    assert steps.next_obs[:, -2:].tolist() == [[1, 0], [0, 1]]


def test_a_periodic_reset_counts_across_episodes():
    steps, _ = played(ptq.envs.PeriodicReset(Aim(), 3), [[0.0]] * 6)
    assert steps.terminated.tolist() == [False, True, False, False, True, False]
    assert steps.truncated.tolist() == [False, False, True, False, False, True]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (WeakenedJoint(), "actions are discrete"),
        (ObservationOffset(), "only a grid or categories"),
        (ChangedParameter("gravity", [1, 2]), "no number named gravity"),
        (ptq.envs.AbstractChange(), "must have the method draw"),
    ],
)
def test_a_change_that_does_not_suit_the_task_is_refused(change, cause):
    with pytest.raises(ptq.ConfigError, match=cause):
        ChangingRules(Walk(), [change], distinct=True, key=KEY)


@pytest.mark.slow
@pytest.mark.parametrize("game", ["acrobot", "cartpole", "lunarlander", "mountaincar"])
def test_shifted_control_has_the_published_levels_and_limits(game):
    env = ptq.envs.benchmark(f"shifted-{game}", key=KEY)
    levels = 5 if game == "mountaincar" else 10
    assert (len(env.held_tasks()), env.phase_steps) == (levels, (1_600_000 // levels,) * 2)
    steps, _ = played(env, [0] * 800)
    ends = np.flatnonzero(steps.done) + 1
    assert ends[-1] == 800
    if game in ("acrobot", "mountaincar"):  # A constant push solves neither.
        assert ends.tolist() == [400, 800]


def test_the_named_minatar_is_that_of_its_recipe():
    config = ptq.recipes.parse(continual_minatar.Config, ["--agent", "pqn", "--width", "1"])
    _, env = eqx.filter_eval_shape(continual_minatar.build, config, KEY)
    named = eqx.filter_eval_shape(ptq.envs.benchmark, "continual-minatar", key=KEY)
    assert describe("env", named) == describe("env", env)
