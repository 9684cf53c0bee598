"""Limits on a run's input."""

import re

import jax
import jax.numpy as jnp
import pytest

import ptq
from ptq.recipes import gymnax_online, study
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
