"""The general continual agent: what it learns, and how it runs, resumes and is evaluated."""

import json

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ptq
from ptq.agents.evaluated import value_parts, without_transient
from ptq.agents.inside import as_shown, learner_of
from ptq.envs import AbstractEnvironment, ChangingRules, Layout, Outcome, Scalar, ShuffledActions
from ptq.features.layout import OneHot, image_layout
from ptq.recipes import continual
from ptq.store.description import describe
from ptq.store.weights import with_weights
from tests.toys import refusal, rows

KEY = jax.random.key(0)
SMALL = {"width": 16, "replay_capacity": 20_000}


class Guess(AbstractEnvironment):
    """Each episode is one step, whose action should have the sign of the observation."""

    is_continuous: bool = False
    layout = Layout(extras=(Scalar("cue", 3, low=-1),))

    @property
    def continuous(self):
        return self.is_continuous

    @property
    def num_actions(self):
        return 1 if self.continuous else 2

    def reset(self, key):
        cue = jax.random.rademacher(key, (1,), jnp.float32)
        return cue, cue

    def step(self, cue, action, key):
        guess = action[0] if self.continuous else 2.0 * action - 1
        return cue, Outcome(cue, reward=guess * cue[0], terminated=True)


def flipping(continuous, steps=600):
    changes = [ShuffledActions()]
    return ChangingRules(Guess(continuous), changes, 2, (steps, steps), distinct=True, key=KEY)


def trained(env, out, **options):
    agent = ptq.continual_agent(env, key=KEY, **SMALL, **options)
    return ptq.train(agent, env, steps=19_200, log_every=2400, out=out, progress=False)


def late_return(out):
    """Over the last four phases."""
    return np.mean([float(row["return"]) for row in rows(out / "episodes.csv")[-2400:]])


@pytest.mark.slow
def test_the_context_finds_the_regimes_and_follows_them_in_evaluation(tmp_path):
    env = flipping(continuous=False)
    agent = trained(env, tmp_path / "whole").agent
    trained(env, tmp_path / "ablation", transient=False)
    assert late_return(tmp_path / "ablation") < 0.3
    assert late_return(tmp_path / "whole") > 0.75

    parts = value_parts(agent, jnp.ones(1))
    np.testing.assert_allclose(sum(parts.values()), agent.values(jnp.ones(1)), atol=1e-5)
    assert np.ptp(parts["transient"]) > np.ptp(parts["permanent"])

    def reward(agent):
        """In one stream, of which the second half has the other regime."""

        def step(carry, key):
            view, states = carry
            states, transition, _ = env.step_batch(states, agent.act(view, key), key)
            return (agent.observe(view, transition), states), transition.reward

        states, obs = env.reset_batch(1, KEY)
        keys = jax.random.split(KEY, 1200)
        return jax.lax.scan(step, (agent.observe_first(obs), states), keys)[1].mean()

    assert reward(agent) > 0.75
    assert reward(without_transient(agent, built=agent)) < 0.3


@pytest.mark.slow
def test_the_context_serves_continuous_actions(tmp_path):
    trained(flipping(continuous=True), tmp_path)
    assert late_return(tmp_path) > 0.5  # A policy that ignores the regime earns 0.


@pytest.mark.slow
def test_the_context_stays_near_zero_in_a_stationary_task(tmp_path):
    trained(flipping(continuous=False, steps=20_000), tmp_path)
    assert late_return(tmp_path) > 0.9
    assert float(rows(tmp_path / "metrics.csv")[-1]["context_norm"]) < 0.1


@pytest.mark.slow
def test_the_recipe_resumes_exactly_evaluates_and_starts_from_its_weights(tmp_path, capsys):
    flags = (
        "--preset general --env CartPole-v1 --change actions --num-regimes 2 --switch-every 64 "
        "--num-envs 2 --width 8 --replay-capacity 140 --env-options time_limit=12"
    )

    def digest(name, more):
        continual.main(f"{flags} --out {tmp_path / name} {more}".split())
        return json.loads((tmp_path / name / "summary.json").read_text())["state_digest"]

    whole = digest("whole", "--steps 256")
    assert "with an inferred context as its transient" in capsys.readouterr().err
    assert digest("parts", "--steps 128") != whole
    assert digest("parts", "--steps 256 --resume") == whole

    agent = ptq.load(tmp_path / "whole")
    fresh, env, _ = ptq.recipes.start(
        ptq.recipes.parse(continual.Config, flags.split()), continual.build
    )
    scores = ptq.evaluate(agent, env, episodes=3, task=1)
    assert len(scores.episodes["return"]) == 3

    assert 1 < ptq.Plasticity(32)(256, agent, env, fresh)["effective_rank"] <= 8

    (started,) = with_weights([fresh], tmp_path / "whole")
    started, agent = learner_of(started), learner_of(agent)
    np.testing.assert_array_equal(
        started.learner.network.heads.bias, agent.learner.network.heads.bias
    )
    np.testing.assert_array_equal(started.context.model.errors, agent.context.model.errors)
    assert int(started.steps) == 0


@pytest.mark.slow
def test_the_oracle_reads_the_regime_behind_its_preprocessors():
    flags = "--preset general --env Breakout-MinAtar --change actions --told-regime --num-regimes 3"
    config = ptq.recipes.parse(continual.Config, [*flags.split(), "--replay-capacity", "64"])
    agent, env, _ = ptq.recipes.start(config, continual.build)
    _, obs = eqx.filter_jit(env.held_task(2).reset)(KEY)
    context = learner_of(agent).context.current(None, as_shown(agent, obs)[None])
    assert context.tolist() == [[-0.5, -0.5, 1.5]]


@pytest.mark.slow
@pytest.mark.parametrize("flags", ["--preset general", "--agent contextual"])
@pytest.mark.parametrize("name", ["CartPole-v1", "Pendulum-v1"])
def test_the_recipe_builds_the_agent_of_the_function(flags, name):
    config = ptq.recipes.parse(continual.Config, [*flags.split(), "--env", name])
    agent, env, _ = ptq.recipes.start(config, continual.build)
    assert describe("agent", agent) == describe("agent", ptq.continual_agent(env, key=KEY))


class Shaped(Guess):
    layout: Layout = eqx.field(static=True, default=Guess.layout)


@pytest.mark.parametrize("continuous", [False, True])
@pytest.mark.parametrize(
    "layout",
    [image_layout(5, 5, 3), image_layout(84, 84, 4), Layout(4, 6, cell=(OneHot("kind", 3),))],
    ids=["small image", "large image", "categories"],
)
def test_any_layout_gets_an_agent_with_a_bounded_replay(layout, continuous):
    def build_and_ask():
        agent = ptq.continual_agent(Shaped(continuous, layout), key=KEY)
        return learner_of(agent).replay.obs, agent.preferences(jnp.zeros(layout.size))

    stored, preferences = jax.eval_shape(build_and_ask)
    assert stored.size * stored.dtype.itemsize < 1.001 * 2**30
    assert preferences.shape == (1 if continuous else 2,)


def test_the_cells_of_a_small_image_share_their_first_weights():
    env = Shaped(False, image_layout(5, 5, 3))
    agent = eqx.filter_eval_shape(ptq.continual_agent, env, key=KEY, transient=False)
    assert learner_of(agent).learner.network.network.layers[0].weight.shape == (3, 8)


@pytest.mark.parametrize(
    ("continuous", "options", "is_restless", "recent_steps"),
    [
        (False, {}, True, 1024),
        (True, {}, False, 4096),
        (False, {"restless": False, "recent_steps": 7}, False, 7),
    ],
)
def test_runs_and_recency_follow_the_kind_of_action(continuous, options, is_restless, recent_steps):
    agent = eqx.filter_eval_shape(ptq.continual_agent, Guess(continuous), key=KEY, **options)
    assert isinstance(agent, ptq.Restless) == is_restless
    assert learner_of(agent).sampler.recent_steps == recent_steps


def test_an_action_mask_is_respected():
    layout = Guess.layout.with_action_mask(2)
    agent = ptq.continual_agent(Shaped(False, layout), key=KEY, **SMALL).with_action_mask(layout)
    assert agent.preferences(jnp.array([1.0, 0.0, 1.0])).tolist() == [-np.inf, 0]


def test_bad_arguments_are_named(tmp_path, capsys):
    with pytest.raises(ptq.ConfigError, match="unknown hyperparameter depth"):
        ptq.continual_agent(Guess(), key=KEY, depth=3)
    with pytest.raises(ptq.ConfigError, match="told"):
        ptq.continual_agent(Guess(), key=KEY, told=2)
    with pytest.raises(ptq.ConfigError, match="replay_capacity"):
        ptq.continual_agent(Guess(), key=KEY, replay_capacity=20)
    line = f"--preset general --change actions --told-regime --last-step --out {tmp_path}"
    assert "not both" in refusal(continual.main, line, capsys)
