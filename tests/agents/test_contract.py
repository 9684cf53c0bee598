"""What holds for every agent. A row of the table of agents is tested here with no more ado."""

import dataclasses
import json

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ptq
from ptq.store import blueprint
from tests.catalog.tiny import SPECS, spec_id, tiny_config
from tests.toys import (
    Aim,
    assert_close,
    make_agent,
    play,
    rows,
    sampled,
    switching,
    without_functions,
)

pytestmark = pytest.mark.slow

KEY = jax.random.key(0)
SPECS = {spec_id(spec): spec for spec in SPECS}
# Optional parts ride on the rows, since each case costs several compilations.
RETURNS = {"q_lambda": 0.5, "stretches": 2, "stretch_length": 4, "selectivity": 1.0}
OPTIONS = {
    "discrete/ptq-memory": {"regularizer": "ewc", "input_norm": "batch-renorm"},
    "discrete/ptq-iht": RETURNS | {"duelling": 0.5, "gap": 0.5},
    "discrete/pqn": {"regularizer": "continual-backprop", "replacement_rate": 0.05, "maturity": 2},
    "discrete/dqn": {"regularizer": "reset-all"},
    "discrete/replay-q": {"stretch_length": 4, "regularizer": "l2-init", "crelu": True},
    "discrete/tm-only": {"trace_lambda": 0.5, "trace_length": 3},
}
# Parts that exclude those above, each with its row.
MORE = {
    "gru": ("discrete/ptq-iht", RETURNS | {"recurrent": "gru", "regularizer": "ewc"}),
    "rtu": ("discrete/ptq-iht", {"recurrent": "rtu", "q_lambda": 0.5, "unroll_length": 4}),
    "auxiliary": ("discrete/ptq-iht", RETURNS | {"auxiliary_weight": 0.1, "regularizer": "ewc"}),
    "pqn-lambda": ("discrete/pqn", {"q_lambda": 0.5, "input_norm": "batch-renorm"}),
}
# Compositions that no flag gives: a user's transient, a linear one, and a count-based bonus.
TOYS = ["custom", "returns"]
CASES = [*SPECS, *MORE, *TOYS]
# One of each kind of state. `tests/compat` resumes every agent too.
DISTINCT = ["discrete/ptq-memory", "discrete/ptq-iht", "discrete/dqn", "gem_continuous/gem", "gru"]
RESUMED = [*DISTINCT, "discrete/pqn", "discrete/tm-only", "gem_discrete/gem", "rtu", *TOYS]


def task(case):
    """It announces a change after each 50 steps."""
    if case.startswith("gem_continuous"):
        return ptq.envs.TaskSequence([Aim(), Aim(sign=-1.0)], 50, announced=True)
    return switching(50, announced=True)


def num_envs(case):
    return 1 if case == "discrete/stream-q" else 2


def build(case, env, rate=0.3, epsilon=0.5):
    """`rate` may be traced."""
    if case in TOYS:
        return make_agent(case, env, lr=rate / 50, alpha=rate, epsilon=epsilon)
    name, options = MORE.get(case, (case, OPTIONS.get(case, {})))
    config = tiny_config(SPECS[name], period=8, num_envs=num_envs(case), **options)
    rates = {"lr": rate / 50, "transient_lr": rate / 3, "rho": rate, "gamma": rate}
    rates |= {"epsilon_start": epsilon, "epsilon_end": None, "learn_after": 20}
    own = {flag: value for flag, value in rates.items() if hasattr(config, flag)}
    return ptq.recipes.build_agent(dataclasses.replace(config, **own), env, KEY)


@pytest.mark.parametrize("case", sampled(CASES, RESUMED))
def test_an_extended_run_equals_one_started_long_and_loads_as_it_ended(case, tmp_path):
    env = task(case)
    agent = build(case, env)
    envs = num_envs(case)

    def train(name, steps, **options):
        options |= {"num_envs": envs, "log_every": 50 * envs, "resume": True}
        result = ptq.train(agent, env, steps=steps * envs, out=tmp_path / name, **options)
        logs = [(result.out / log).read_text() for log in ("episodes.csv", "metrics.csv")]
        return result, (result.summary["state_digest"], logs)

    long, whole = train("long", 200)
    short, early = train("short", 75)
    assert short.summary["steps"] == 80 * envs
    assert early[0] != whole[0]
    assert train("short", 200, checkpoint_every=150 * envs)[1] == whole
    assert [row["task"] for row in rows(long.out / "metrics.csv")] == [1, 0, 1, 1]

    loaded = ptq.load(long.out)  # Through its blueprint.
    assert without_functions(loaded) == without_functions(long.agent)
    assert_close(loaded, long.agent, 0)


@pytest.mark.parametrize("case", sampled(CASES, DISTINCT))
def test_vmap_over_seeds_and_rates_equals_separate_runs(case):
    @eqx.filter_jit
    def run(rate, key):
        env = task(case)
        return play(build(case, env, rate, epsilon=1), env, num_envs(case), 7, key)

    rates = jnp.array([0.3, 0.9])
    keys = jax.random.split(KEY)
    together = eqx.filter(eqx.filter_vmap(run)(rates, keys), eqx.is_array)
    for index in range(2):
        alone = run(rates[index], keys[index])
        assert_close(jax.tree.map(lambda x, i=index: x[i], together), alone, 1e-4)


@pytest.mark.parametrize("case", CASES)
def test_an_agent_from_its_blueprint_acts_on_its_preferences_in_any_number_of_envs(case):
    env = task(case)
    built = build(case, env)
    plan = json.loads(json.dumps(blueprint.draw(built)))
    structure = jax.tree.structure(blueprint.rebuild(plan))
    agent = jax.tree.unflatten(structure, jax.tree.leaves(built))
    rule = ptq.GaussianNoise(0.1) if env.continuous else ptq.Softmax(0.3)
    obs = jnp.eye(env.obs_size)[jnp.arange(9) % env.obs_size]

    @eqx.filter_jit
    def choices(agent):
        view = agent.observe_first(obs[::-1])
        action = agent.act(view, KEY)
        ended = jnp.ones(len(obs), bool)
        step = ptq.envs.Transition(action, jnp.zeros(len(obs)), ended, ~ended, obs[::-1], obs)
        expected = rule.each(jax.vmap(agent.preferences)(obs), 0.0, KEY)
        return agent.act(agent.observe(view, step), KEY), expected, agent.values(obs[0])

    chosen, expected, values = choices(agent.with_exploration(rule))
    np.testing.assert_allclose(chosen, expected, atol=1e-6)
    assert values.shape == (1 if env.continuous else 2,)
