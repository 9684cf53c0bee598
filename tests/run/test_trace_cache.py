import importlib
import os
import sys

import jax
import pytest

from ptq.run import trace_cache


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
