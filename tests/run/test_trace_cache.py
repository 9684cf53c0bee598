import importlib.util
import json
import os
import sys

import jax
import optax
import pytest

import ptq
from ptq.recipes import RunConfig, gem_tabular, launch
from ptq.system import trace_cache
from tests.toys import Walk


@pytest.fixture
def lookup(tmp_path, monkeypatch):
    """Returns the cached program's output and whether it had to be traced."""
    source = tmp_path / "users_module.py"
    source.write_text("")
    os.utime(source, (1, 1))
    monkeypatch.syspath_prepend(tmp_path)
    importlib.import_module("users_module")

    def lookup(factor):
        traced = []

        def export():
            traced.append(True)
            return jax.export.export(jax.jit(lambda x: factor * x))(1.0)

        return float(trace_cache.exported(tmp_path / "cache", factor, export).call(1.0)), any(
            traced
        )

    assert [lookup(2), lookup(2)] == [(2, True), (2, False)]
    yield lookup
    sys.modules.pop("users_module", None)


def test_another_identity_is_another_program(lookup):
    assert [lookup(3), lookup(2)] == [(3, True), (2, False)]


def test_an_edited_source_file_is_never_served_from_the_cache(lookup, tmp_path):
    (tmp_path / "users_module.py").write_text("edited = True")
    # This process imported the old text, so it must not store a new entry either.
    assert [lookup(2), lookup(2)] == [(2, True), (2, True)]


def test_a_shadowed_module_makes_the_entry_stale(lookup, tmp_path, monkeypatch):
    (tmp_path / "fork").mkdir()
    (tmp_path / "fork" / "users_module.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path / "fork")
    del sys.modules["users_module"]
    assert lookup(2) == (2, True)


def test_a_cut_entry_is_replaced(lookup, tmp_path):
    (entry,) = (tmp_path / "cache").iterdir()
    entry.write_bytes(entry.read_bytes()[:-10])
    assert [lookup(2), lookup(2)] == [(2, True), (2, False)]


def test_a_users_recipe_never_gets_an_earlier_runs_loop(tmp_path):
    def largest_weight(rate):
        def build(c, key):
            network = ptq.LinearPermanent(ptq.ColumnFeatures(range(7)), 2)
            return ptq.PQN(network, optax.sgd(optax.constant_schedule(rate)), 8, 1), Walk()

        # Even under the name of one of ptq's recipes.
        launch("gem_tabular", RunConfig, build, ["--steps", "8", "--out", f"{tmp_path}/{rate}"])
        return abs(
            ptq.load(tmp_path / str(rate), like=build(None, None)[0]).permanent.weights
        ).max()

    assert largest_weight(0.1) > 0
    assert largest_weight(0.0) == 0


def test_the_cache_serves_only_ptqs_own_command(monkeypatch):
    assert not trace_cache.is_safe("gem_tabular")
    spec = importlib.util.find_spec("ptq.recipes.gem_tabular")
    monkeypatch.setattr(sys.modules["__main__"], "__spec__", spec)
    assert trace_cache.is_safe("gem_tabular")
    assert not trace_cache.is_safe("a script that a study has loaded")


def test_another_seed_shares_the_loop_and_keeps_its_own_result(tmp_path, monkeypatch):
    def digest(name, flags):
        gem_tabular.main(["--steps", "256", "--out", str(tmp_path / name), *flags.split()])
        return json.loads((tmp_path / name / "summary.json").read_text())["state_digest"]

    traced_anew = digest("anew", "--seed 1")
    programs = {}

    def exported(folder, identity, export):
        key = json.dumps(identity)
        if key not in programs:
            programs[key] = export()
        return programs[key]

    monkeypatch.setattr(trace_cache, "is_safe", lambda recipe: True)
    monkeypatch.setattr(trace_cache, "exported", exported)
    assert digest("first", "--seed 0") != traced_anew
    assert digest("second", "--seed 1 --label other --log-every 64") == traced_anew
    assert len(programs) == 1
    digest("third", "--seed 1 --gamma 0.5")
    assert len(programs) == 2
