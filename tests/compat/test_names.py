"""Stored runs depend neither on where a class lives nor on the order of its fields."""

import dataclasses
import functools
import inspect
import json
import shutil
import sys
import types

import equinox as eqx
import jax.numpy as jnp
import pytest

import ptq
from ptq.analysis.runs import find_runs
from ptq.recipes import gem_tabular, launch
from ptq.store import blueprint, migrations, names
from ptq.store.description import describe
from tests.compat import script  # noqa: F401  (Its class is in a stored run.)
from tests.compat.stored import STORED
from tests.toys import Walk, refusal

pytestmark = pytest.mark.slow

# States, records and parts of an evaluation: no agent or environment holds one.
NEVER_STORED = {
    "_Prebuilt",
    "Frozen",
    "NotTeaching",
    "_DecayAtBoundaries",
    "_Acting",
    "Percept",
    "_View",
}
NEVER_STORED |= {"_State", "RunState", "Outcome", "Transition", "ReplayBatch", "Visits"}
NEVER_STORED |= {"TDStep", "_Trail", "DriftState", "_AsIfPut", "_FixedWrapper"}


def edited(run, name, change):
    content = json.loads((run / name).read_text())
    change(content)
    (run / name).write_text(json.dumps(content))
    return run


def test_every_class_that_a_run_can_store_has_an_id():
    for name in ptq.__all__:
        getattr(ptq, name)
    own = {c for c in blueprint._subclasses(eqx.Module) if c.__module__.startswith("ptq.")}
    concrete = {c for c in own if not inspect.isabstract(c) and "Abstract" not in c.__name__}
    missing = {c.__name__ for c in concrete - set(map(names.class_of, names.LOCATIONS))}
    assert missing <= NEVER_STORED


def test_a_class_that_is_moved_and_renamed_keeps_its_stored_names(monkeypatch, request):
    before = ptq.load(STORED / "script-linear")
    elsewhere = types.ModuleType("elsewhere")
    monkeypatch.setitem(sys.modules, "elsewhere", elsewhere)
    for cls in (ptq.LinearPermanent, ptq.PTQ):
        class_id, name = names.id_of(cls), f"Renamed{cls.__name__}"
        monkeypatch.setitem(names.LOCATIONS, class_id, f"elsewhere:{name}")
        monkeypatch.setitem(names._IDS, f"elsewhere:{name}", class_id)
        monkeypatch.setattr(cls, "__module__", "elsewhere")
        for attribute in ("__name__", "__qualname__"):
            request.addfinalizer(functools.partial(setattr, cls, attribute, cls.__name__))
        cls.__name__ = cls.__qualname__ = name
        setattr(elsewhere, name, cls)
    after = ptq.load(STORED / "script-linear")
    assert eqx.tree_equal(after, before)
    assert describe("agent", after)["agent.permanent"] == "LinearPermanent"
    assert blueprint.draw(after)["class"] == "ptq.agents.permanent_transient:PTQ"


def test_fields_are_matched_by_name_and_filled_from_defaults(capsys):
    class Part(eqx.Module):
        second: int
        first: int
        added: float = 0.5

    def plan(**fields):
        return {"class": f"old.place:{Part.__qualname__}", "fields": fields}

    assert blueprint.rebuild(plan(first=1, second=2)) == Part(second=2, first=1, added=0.5)
    assert "takes its place" in capsys.readouterr().err
    with pytest.raises(ptq.ConfigError, match="lacks the field second"):
        blueprint.rebuild(plan(first=1))
    with pytest.raises(ptq.ConfigError, match="has the field third"):
        blueprint.rebuild(plan(first=1, second=2, third=3))


def test_a_flag_newer_than_a_run_had_its_default(tmp_path, capsys):
    def without_flag(stored):
        del stored["config"]["lr_power"]

    old = edited(shutil.copytree(STORED / "double-q", tmp_path / "a"), "config.json", without_flag)
    assert len({run.label for run in find_runs([old, STORED / "double-q"])}) == 1
    message = refusal(gem_tabular.main, f"--out {old} --resume --lr-power 0.6", capsys)
    assert "--lr-power was 0.7 and is now 0.6" in message


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(ptq.recipes.RunConfig):
    gain: float = 1.0


class Gained(Walk):
    gain: float = 1.0


def test_a_users_new_flag_and_field_split_no_method(tmp_path):
    def build(c, key):
        return ptq.QLearning(ptq.QTables(7, 2, 0.5, 1), 8), Gained(gain=c.gain)

    def as_before_gain(stored):
        del stored["config"]["gain"], stored["parts"]["env.gain"], stored["defaults"]

    launch("mine", Config, build, f"--steps 8 --out {tmp_path}/new".split())
    old = edited(shutil.copytree(tmp_path / "new", tmp_path / "old"), "config.json", as_before_gain)
    other = edited(
        shutil.copytree(tmp_path / "new", tmp_path / "other"),
        "config.json",
        lambda stored: stored["parts"].update({"env.gain": "2.0"}),
    )
    labels = [run.label for run in find_runs([old, tmp_path / "new", other])]
    assert labels == ["QLearning, env.gain=1.0"] * 2 + ["QLearning, env.gain=2.0"]
    agent, env = build(Config(gain=2.0), None)
    with pytest.raises(ptq.ConfigError, match=r"env\.gain was 1\.0 and is now 2\.0"):
        ptq.train(agent, env, steps=8, out=old, resume=True)


def test_a_report_keeps_runs_apart_across_a_correction(tmp_path):
    new = shutil.copytree(STORED / "pt-dqn", tmp_path / "new")
    edited(new, "config.json", lambda stored: stored.update(revision=2))
    old, new = find_runs([STORED / "pt-dqn", new])
    assert old.label == "pt-dqn, uncorrected=the size of PT-DQN's permanent step"
    assert new.label == "pt-dqn, uncorrected=nothing"


@pytest.mark.parametrize("name", ["script-own-parts", "ptq-iht", "q-learning", "tabular-gem"])
def test_an_agent_that_holds_a_key_passes_through_equinoxs_serialiser(name, tmp_path):
    agent = ptq.load(STORED / name)
    eqx.tree_serialise_leaves(tmp_path / "agent.eqx", agent)
    blank = eqx.tree_at(lambda a: a.gamma, agent, jnp.float32(0))
    assert eqx.tree_equal(eqx.tree_deserialise_leaves(tmp_path / "agent.eqx", blank), agent)


def test_a_run_that_never_recorded_its_options_resumes_with_them():
    stored = json.loads((STORED / "gymnasium" / "config.json").read_text())
    declared = {"env": {"class": "Gymnasium", "fields": {"options": {"": ""}}}}
    assert "env.options" not in migrations.binding_parts(stored, {"parts": declared})
    stored["parts"]["env.options"] = "is_slippery=False"
    assert "env.options" in migrations.binding_parts(stored, {"parts": declared})


def test_an_agent_that_its_recipe_now_builds_otherwise_loads_as_it_was(monkeypatch, capsys):
    before = ptq.load(STORED / "tm-only")
    tokens = ptq.TileTokens
    monkeypatch.setattr(
        ptq, "TileTokens", lambda layout, tiles, tilings: tokens(layout, 3, tilings)
    )
    assert ptq.load(STORED / "tm-only").transient.tokenizer == before.transient.tokenizer
    assert "tokenizer.tiles was 8 and is now 3" in capsys.readouterr().err
