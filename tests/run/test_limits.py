"""Limits on a run's input, and on the share of its time that it spends saving."""

import re
import types

import jax
import jax.numpy as jnp
import pytest

import ptq
from ptq.recipes import gymnax_online, study
from ptq.run import drive
from tests.toys import refusal

DEEP = {
    "dotted.toml": ".".join(["a"] * 5000) + " = 1",
    "headers.toml": "[" + ".".join(["a"] * 100) + "]",
    "lists.toml": "steps = " + "[" * 5000 + "]" * 5000,
    "tables.toml": "steps = " + "{a = " * 100 + "1" + "}" * 100,
    "lists.json": '{"steps": ' + "[" * 100 + "]" * 100 + "}",
}


@pytest.mark.parametrize("name", DEEP)
def test_a_deeply_nested_file_is_refused(name, tmp_path, capsys):
    (tmp_path / name).write_text(DEEP[name])
    assert "nested too deeply" in refusal(gymnax_online.main, f"--config {tmp_path / name}", capsys)
    assert "nested too deeply" in refusal(study.main, str(tmp_path / name), capsys)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--env-options size=" + "[" * 5000, "nested too deeply"),
        ("--tilings 1e8", "4,?096"),
    ],
    ids=["options", "tilings"],
)
def test_a_flag_past_its_limit_is_refused(flags, cause, capsys):
    assert re.search(cause, refusal(gymnax_online.main, flags, capsys))


@pytest.mark.parametrize("action", [-1, 2])
def test_an_action_that_does_not_exist_is_refused(action):
    tables = ptq.SlotTables(1, num_bins=4, num_slots=2, num_actions=2, rho=1.0)
    hashes = ptq.MinHash(4, key=jax.random.key(0))
    memory = ptq.HashedMemory(ptq.ChosenTokens(2, [0, 1]), hashes, tables)
    for transient in (memory, ptq.LinearTransient(ptq.ColumnFeatures([0, 1]), 2)):
        with pytest.raises(ptq.ConfigError, match="an action must be from 0 to 1"):
            transient.update(transient.address(jnp.ones(2)), action, 1.0)


@pytest.mark.parametrize("seconds_per_save", [1, 60, 130])
def test_saving_takes_at_most_a_twentieth_of_a_run(seconds_per_save, monkeypatch):
    clock = types.SimpleNamespace(training=0, saving=0)
    monkeypatch.setattr(
        drive, "time", types.SimpleNamespace(monotonic=lambda: clock.training + clock.saving)
    )

    def advance(state, rollouts):
        clock.training += rollouts
        return state, rollouts

    def record(rollouts):
        ledger.step += rollouts

    def save(state):
        if ledger.step < 10_000:  # The last save is due in any case.
            clock.saving += seconds_per_save

    def nothing(*args):
        pass

    program = types.SimpleNamespace(rollout_steps=1, capacity=1, advance=advance)
    ledger = types.SimpleNamespace(
        step=0, stopped=False, kept=(), seconds={"training": 0}, record=record, save=save
    )
    hooks = types.SimpleNamespace(
        seconds=0,
        next_step=lambda: 10_000,
        before_call=nothing,
        before_logging=nothing,
        after_logging=nothing,
    )
    drive.drive(program, {}, ledger, hooks, total=10_000, checkpoint_every=None, show=nothing)
    assert 0 < clock.saving <= clock.training / 20 + seconds_per_save
