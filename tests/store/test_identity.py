"""What a run is: its optimiser, its normalisation, and its method in words."""

import json
import shutil

import jax
import numpy as np
import optax
import pytest

import ptq
from ptq.analysis.method import method_in_words
from ptq.recipes import craftax_online
from ptq.run.notices import refuse_spent_rates
from ptq.store.description import describe
from ptq.store.functions import function_text
from ptq.store.retained import as_stored
from ptq.system.progress import in_words
from tests.compat import record
from tests.compat.stored import STORED
from tests.toys import Walk, make_agent

pytestmark = pytest.mark.slow


def transformations():
    def from_settings(settings):
        return optax.sgd(lambda count: settings["lr"] / (1 + count))

    return [
        optax.sgd(0.1),
        optax.sgd(1e-6),
        optax.sgd(0.1, momentum=0.9),
        optax.adam(0.1),
        optax.adam(0.1, eps=1e-5),
        optax.nadam(0.1),
        optax.radam(0.1),
        optax.adamw(0.1, weight_decay=0.1),
        optax.adamw(0.1, weight_decay=0.2),
        optax.adam(optax.linear_schedule(0.1, 0.01, 100)),
        optax.adam(optax.linear_schedule(0.1, 0.01, 10**6)),
        optax.adam(optax.warmup_cosine_decay_schedule(0, 0.1, 10, 100)),
        optax.adam(optax.warmup_cosine_decay_schedule(0, 0.1, 20, 100)),
        optax.chain(optax.clip_by_global_norm(1.0), optax.adam(0.1)),
        optax.chain(optax.clip_by_global_norm(10.0), optax.adam(0.1)),
        optax.MultiSteps(optax.adam(0.1), 2).gradient_transformation(),
        optax.MultiSteps(optax.adam(0.1), 4).gradient_transformation(),
        optax.inject_hyperparams(optax.adam)(0.1),
        optax.inject_hyperparams(optax.lion)(0.1),
        from_settings({"lr": 0.1, "seed": np.random.default_rng().integers(2**30)}),
        from_settings({"lr": 0.2}),
        ptq.muon(),
        ptq.muon(eps=1e-5),
    ]


def test_optimisers_have_one_text_each():
    texts = [function_text(each) for each in transformations()]
    assert len(set(texts)) == len(texts)
    assert texts == [function_text(each) for each in transformations()]
    assert texts[0] == "function: scale(step_size=-0.1)"


def test_another_rate_is_another_method_and_needs_a_fork(tmp_path, capsys):
    def train(optimizer, out, **options):
        features = ptq.ColumnFeatures(range(7))
        parts = ptq.LinearPermanent(features, 2), ptq.LinearTransient(features, 2)
        agent = ptq.PTQ(*parts, ptq.Consolidation(optimizer), 0.1)
        ptq.train(agent, Walk(), steps=64, out=tmp_path / out, resume=True, **options)

    train(optax.sgd(0.1), "a")
    with pytest.raises(ptq.ConfigError, match=r"step_size=-0.1\) and is now .*-0.2"):
        train(optax.sgd(0.2), "a")
    with pytest.raises(ptq.ConfigError, match="a fork can change only real-valued hyperparameters"):
        train(optax.chain(optax.clip(1.0), optax.sgd(0.1)), "c", fork=tmp_path / "a")
    train(optax.sgd(0.2), "b", fork=tmp_path / "a")
    assert "to function: scale(step_size=-0.2)" in capsys.readouterr().err
    assert ptq.analysis.load_results(tmp_path)["seeds"].tolist() == [1, 1]


def test_a_stored_run_keeps_ioffes_norm_and_a_new_one_has_the_papers(tmp_path):
    run = shutil.copytree(STORED / "pqn", tmp_path / "old")
    assert ptq.load(run).permanent.input_norm.form == "ioffe"
    record.train("pqn", tmp_path / "new", record.STEPS)
    assert ptq.load(tmp_path / "new").permanent.input_norm.form == "purejaxql"

    # A script that leaves the normalisation to its default.
    stored = json.loads((run / "config.json").read_text())
    built = make_agent("pqn", Walk(), norm="running-affine")
    ioffes = make_agent("pqn", Walk(), norm=ptq.BatchRenorm(7, form="ioffe"))
    assert describe("agent", as_stored(built, stored)) == describe("agent", ioffes)


def test_the_default_norm_trains_on_what_it_acts_on():
    network = ptq.PermanentMLP(7, 2, 8, 1, key=jax.random.key(0))
    obs = np.tile(np.eye(7, dtype=np.float32)[:1], (4, 1))
    _, trained = network.training_values(obs)
    np.testing.assert_allclose(trained[0], network.values(obs[0]), rtol=1e-5)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--preset tuned", "PTQ-Memory, which is Algorithm 6 of Anand and Precup (2026)"),
        ("--preset tuned --gap 0.5", "PTQ-Memory, extended with advantage learning"),
        ("--preset tuned --agent pqn", "PQN"),
        ("--preset tuned --agent tm-only", "The transient alone"),
        ("--preset quick --replay-capacity 256", "PTQ-Memory, extended with hand-made features, "),
    ],
)
def test_the_method_in_words(flags, words):
    config = ptq.recipes.parse(craftax_online.Config, flags.split())
    agent, _ = craftax_online.build(config, jax.random.key(0))
    found = method_in_words(describe("agent", agent))
    assert found.startswith(words) if words.endswith(" ") else found == words


def test_a_report_never_gives_an_extended_agent_the_papers_name():
    (label,) = ptq.analysis.load_results(STORED / "craftax")["label"]
    assert label == "ptq-memory extended"


def test_a_rate_that_falls_to_zero_before_the_end_is_refused():
    parts = describe("agent.optimizer.lr", ptq.LinearSchedule(0.1, 0.0, 1000))
    refuse_spent_rates(parts, steps=1000)
    with pytest.raises(ptq.ConfigError, match="falls to 0 by step 1,000"):
        refuse_spent_rates(parts, steps=1100)


def test_durations_in_words():
    assert [in_words(x) for x in (45, 290, 30_000)] == ["45 seconds", "5 minutes", "8 hours"]
