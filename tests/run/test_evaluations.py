"""Tests on every task during training, and callbacks."""

import json
import signal
import types

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ptq
from ptq.agents.evaluated import for_evaluation, without_transient
from ptq.run import first_episodes
from ptq.run.evaluations import Evaluator
from ptq.run.probes import effective_rank
from ptq.run.program import Program, Start
from tests.toys import Probe, Walk, contents, make_agent, rows, switching

pytestmark = pytest.mark.slow

KEY = jax.random.key(0)


def paying(*rewards):
    """Tasks whose episodes last five steps, and pay these rewards whatever the action."""
    tasks = [Probe([[0, 0], [0, 0]], jnp.full((2, 2), reward), 5) for reward in rewards]
    return ptq.envs.TaskSequence(tasks, 40)


def train(out, steps=480, env=None, agent=None, **options):
    env = switching(80) if env is None else env
    agent = make_agent("custom", env) if agent is None else agent
    options = {"num_envs": 2, "log_every": 80, "progress": False} | options
    return ptq.train(agent, env, steps=steps, out=out, **options)


def logs(out):
    return {path.name: path.read_text() for path in out.glob("*.csv")}


def transient_total(step, agent):
    return {"total": agent.transient.values.sum()}


@pytest.fixture(scope="module")
def watched(tmp_path_factory):
    return train(tmp_path_factory.mktemp("watched"), eval_every=80, callbacks=[transient_total])


def test_neither_tests_nor_callbacks_disturb_the_run(watched, tmp_path):
    plain = train(tmp_path)
    assert plain.summary["state_digest"] == watched.summary["state_digest"]
    assert logs(tmp_path)["episodes.csv"] == logs(watched.out)["episodes.csv"]
    metrics = rows(watched.out / "metrics.csv")
    assert metrics[-1].pop("total") == pytest.approx(watched.agent.transient.values.sum())
    assert metrics[-1] == rows(tmp_path / "metrics.csv")[-1]


def test_a_run_in_pieces_has_the_same_logs(watched, tmp_path):
    # The first two end off the schedule, with a last test that the next must drop.
    for steps in (112, 200, 480):
        train(tmp_path, steps, eval_every=80, callbacks=[transient_total], resume=True)
    assert logs(tmp_path) == logs(watched.out)


@pytest.mark.parametrize("when", [160, 480])
def test_a_signal_gives_up_an_evaluation_and_the_resumed_run_repeats_it(when, watched, tmp_path):
    def terminate(step, agent):
        if step == when:
            signal.raise_signal(signal.SIGTERM)

    with pytest.raises(SystemExit, match="143"):
        train(tmp_path, eval_every=80, callbacks=[transient_total, terminate])
    assert rows(tmp_path / "evaluations.csv")[-1]["step"] == when - 80
    train(tmp_path, eval_every=80, callbacks=[transient_total], resume=True)
    assert logs(tmp_path) == logs(watched.out)


def test_long_episodes_take_many_calls_which_do_not_copy_the_replay():
    env = Probe([[0, 0], [0, 0]], jnp.ones((2, 2)), 5000)
    agent = for_evaluation(ptq.continual_agent(env, key=KEY, replay_capacity=5000), "frozen", None)
    calls = []
    played = first_episodes.first_episodes(
        agent, env, KEY, episodes=2, steps=4000, should_stop=lambda: calls.append(1) or False
    )
    assert len(calls) > 2 and played.returns.tolist() == [4000, 4000] and not played.ended.any()

    started = first_episodes._start(agent, env, 2, KEY)
    later, _ = first_episodes._play_on(
        ptq.replace(started, agent=eqx.combine(started.agent, agent)), played, env, 4000
    )
    assert max(array.size for array in jax.tree.leaves((started, later))) < 5000


def test_every_task_is_tested_at_steps_that_do_not_drift(tmp_path):
    env = paying(1.0, -2.0, 0.5)
    train(tmp_path, 240, env, eval_every=40, eval_episodes=3, eval_steps=4)
    tests = rows(tmp_path / "evaluations.csv")
    # A rollout has 16 steps, and a turn 80.
    assert [row["step"] for row in tests[::3]] == [0, 32, 80, 112, 160, 192, 240]
    assert [row["training"] for row in tests[::3]] == [-1, 0, 0, 1, 1, 2, 2]
    for row in tests:
        assert row["return"] == row["permanent_return"] == 4 * (1.0, -2.0, 0.5)[int(row["task"])]
        assert (row["length"], row["cut"]) == (4, 1)

    train(tmp_path / "alone", 32, env, eval_every=40, eval_episodes=3, only_task=1)
    assert {row["return"] for row in rows(tmp_path / "alone/episodes.csv")} == {-10}
    tests = rows(tmp_path / "alone/evaluations.csv")
    assert [(row["task"], row["return"], row["cut"]) for row in tests] == [(1, -10, 0)] * 2


def test_the_permanent_is_tested_without_the_transient(tmp_path):
    env = Probe([[-1, -1], [-1, -1]], [[0.0, 1.0], [0.0, 1.0]])
    features = ptq.ColumnFeatures(range(2))
    permanent = ptq.LinearPermanent(features, 2)
    permanent = jax.tree.map(lambda w: w.at[0].set(1.0) if w.ndim == 2 else w, permanent)
    assert permanent.values(jnp.array([1.0, 0.0])).tolist() == [1, 0]
    agent = ptq.PTQ(
        permanent,
        ptq.LinearTransient(features, 2),
        ptq.DecayOnly(period=8, decay=1.0),
        transient_lr=0.25,
        exploration=ptq.EpsilonGreedy(1.0),
    )
    train(tmp_path, 64, env, agent, eval_every=64, eval_epsilon=0)
    tests = rows(tmp_path / "evaluations.csv")
    assert [(row["return"], row["permanent_return"]) for row in tests] == [(0, 0), (1, 0)]


def test_a_new_observation_takes_its_neighbours_values_as_in_training():
    env = Probe([[-1, -1], [-1, -1]], [[0.0, 1.0], [0.0, 1.0]])
    tables = ptq.SlotTables(1, num_bins=1, num_slots=2, num_actions=2, rho=1.0)
    memory = ptq.HashedMemory(ptq.GridTokens(env.layout), ptq.MinHash(1, key=KEY), tables)
    neighbour = memory.address(jnp.array([0.0, 1.0]))
    memory = memory.put(neighbour).update(neighbour, action=1, step=3.0)
    agent = ptq.PTQ(ptq.ZeroPermanent(2), memory, ptq.DecayOnly(8, 1.0), transient_lr=0.0)
    assert ptq.ValueProbes([[1, 0]])(0, agent)["probe_0_transient"] == 3

    program = Program([Start(agent, env, KEY)], num_envs=1)
    options = types.SimpleNamespace(
        eval_every=8, eval_episodes=40, eval_epsilon=0.0, eval_steps=None, only_task=None
    )
    tests = Evaluator([Start(agent, env, KEY)], range(1), program, options)
    (row,) = tests.rows([agent], step=0, tasks=[[]])
    figures = dict(zip(tests.header, map(float, row), strict=True))
    assert figures["return"] == 1 > figures["permanent_return"]


def test_which_agents_have_a_permanent_to_test_alone():
    obs = jax.nn.one_hot(1, 7)
    agent = make_agent("pt-dqn", Walk())
    assert not np.allclose(agent.values(obs), agent.permanent.values(obs))
    assert np.array_equal(without_transient(agent, agent).values(obs), agent.permanent.values(obs))
    assert without_transient(make_agent("pqn", Walk()), None) is None


def test_tests_may_begin_on_resume_and_take_no_file_of_the_users(tmp_path):
    train(tmp_path, 160)
    (tmp_path / "evaluations.csv").write_text("mine")
    train(tmp_path, 240, eval_every=80, resume=True)
    assert (tmp_path / "damaged/evaluations.csv").read_text() == "mine"
    assert [row["step"] for row in rows(tmp_path / "evaluations.csv")] == [160, 160, 240, 240]
    with pytest.raises(ptq.ConfigError, match="eval_episodes was 10 and is now 3"):
        train(tmp_path, 320, eval_every=80, eval_episodes=3, resume=True)


def test_an_environment_that_cannot_hold_its_tasks_is_refused(tmp_path):
    class Labelled(Walk):
        def step(self, state, action, key):
            state, outcome = super().step(state, action, key)
            return state, ptq.replace(outcome, info={"task": state[0]})

    with pytest.raises(ptq.ConfigError, match="no held_tasks"):
        train(tmp_path / "run", env=ptq.envs.TimeLimit(Labelled(), 9), eval_every=80)
    with pytest.raises(ptq.ConfigError, match="only_task must be a whole number from 0 to 1"):
        train(tmp_path / "run", only_task=2)
    assert not (tmp_path / "run").exists()


def test_tests_leave_an_environment_in_python_as_it_was(tmp_path):
    digests = []
    for every in (None, 32):
        env = ptq.envs.make("gymnasium/CartPole-v1", time_limit=20)
        agent = make_agent("pqn", env)
        result = train(tmp_path / str(every), 96, env, agent, eval_every=every, eval_episodes=2)
        digests.append(result.summary["state_digest"])
        assert len(env.host._busy) == 2  # The tests' objects are free to be used again.
    assert digests[0] == digests[1]


def test_a_callback_sees_each_seed_and_its_numbers_reach_the_loggers(tmp_path):
    calls = []
    written = []

    def look(step, agent, seed, previous):
        calls.append((step, seed, int(agent.steps.to_float()), int(previous.steps.to_float())))
        return {"=sum": step + seed, "unknown": np.nan}

    class Listener(ptq.AbstractLogger):
        def open(self, folder, config):
            pass

        def write(self, seed, step, scalars):
            written.append((step, scalars["metrics/'=sum"]))

        def close(self):
            pass

    options = {"callback_every": 60, "log_every": 32, "loggers": [Listener()]}
    train(tmp_path, 128, callbacks=[look], seed=1, num_seeds=2, **options)
    expected = [(0, 0, 0), (64, 64, 48), (128, 128, 112)]
    assert calls == [(step, seed, *rest) for step, *rest in expected for seed in (1, 2)]
    # A row holds the latest number, and never one from after its own step.
    assert written[::2] == [(32, 1), (64, 65), (96, 65), (128, 129)]


def test_a_stopped_run_is_finished_and_stays_so_until_more_is_asked(tmp_path):
    def stop(step, agent):
        if step == 160:
            raise ptq.StopTraining

    callbacks = [stop, transient_total]
    first = train(tmp_path, callbacks=callbacks).summary
    assert (first["steps"], first["stopped"]) == (160, True)
    assert rows(tmp_path / "metrics.csv")[-1]["step"] == 160
    again = train(tmp_path, callbacks=callbacks, resume=True).summary
    assert again["state_digest"] == first["state_digest"]
    longer = train(tmp_path, 560, callbacks=callbacks, resume=True).summary
    assert longer["steps"] == 560 and "stopped" not in longer

    before = contents(tmp_path)
    with pytest.raises(ptq.ConfigError, match="without the callbacks that gave total"):
        train(tmp_path, 640, resume=True)
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("callback", "cause"),
    [
        (lambda agent: None, r"must take \(step, agent\)"),
        (lambda step, agent: False, "raise ptq.StopTraining"),
        (lambda step, agent: {"loss": 1}, "'loss' is reserved"),
        (lambda step, agent: {"x": [1, 2]}, "not one named number"),
        (lambda step, agent: {"x": 1} if step else None, "the same names at every call"),
    ],
)
def test_a_faulty_callback_is_named(tmp_path, callback, cause):
    with pytest.raises((ptq.ConfigError, ptq.RunError), match=cause):
        train(tmp_path, callbacks=[callback])


def test_effective_rank_by_hand():
    assert effective_rank(np.eye(5)) == pytest.approx(5)
    assert effective_rank(np.ones((4, 3))) == pytest.approx(1)
    assert effective_rank(np.diag([3.0, 1.0])) == pytest.approx(0.75**-0.75 * 0.25**-0.25)
    assert effective_rank(np.zeros((2, 2))) == 0


def test_plasticity_and_probes_by_hand():
    env = Probe([[1, 1], [0, 0]], np.zeros((2, 2)))  # It goes to and fro between its two states.
    network = ptq.PermanentMLP(
        2, 2, 2, 1, input_norm="none", layer_norm=False, key=jax.random.key(0)
    )
    layer = ptq.replace(network.layers[0], weight=jnp.diag(jnp.array([3.0, 1.0])))
    head = ptq.replace(network.head, weight=jnp.array([[1.0, 0.0], [0.0, 5.0]]))
    network = ptq.replace(network, layers=(layer,), head=head)
    before = ptq.replace(make_agent("custom", env), permanent=network)
    now = ptq.replace(before, transient=before.transient.update(0, action=1, step=4.0))

    measured = ptq.Plasticity(probes=16)(0, now, env=env, previous=before)
    expected = {"effective_rank": 0.75**-0.75 * 0.25**-0.25, "permanent_norm": 6, "churn": 0.5}
    assert measured == pytest.approx(expected)
    assert ptq.ValueProbes(np.eye(2))(0, now) == {
        "probe_0_permanent": 0,
        "probe_0_transient": 4,
        "probe_1_permanent": 5,
        "probe_1_transient": 0,
    }
    with pytest.raises(ptq.ConfigError, match="PQN does not have"):
        ptq.ValueProbes(np.eye(2))(0, make_agent("pqn", env))


def test_a_users_own_setting_of_the_same_name_starts_no_test(tmp_path):
    train(tmp_path, 32, config={"eval_every": 16})
    assert not (tmp_path / "evaluations.csv").exists()
    assert json.loads((tmp_path / "config.json").read_text())["config"]["eval_every"] == 16
