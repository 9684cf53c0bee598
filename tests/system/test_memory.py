"""Refusing a run that would not fit on its device or on the host."""

from types import SimpleNamespace

import jax
import pytest

import ptq
from ptq.system import memory

GIB = 2**30
STATE = {"table": jax.ShapeDtypeStruct((GIB // 64,), "uint8")}


def gpu(gib):
    return SimpleNamespace(memory_stats=lambda: {"bytes_limit": gib * GIB})


@pytest.mark.parametrize(
    ("entries", "limit_file"),
    [
        ("0::/job/step", "job/memory.max"),
        ("5:cpu,memory:/job/step\n1:name=systemd:/other", "memory/job/memory.limit_in_bytes"),
        ("4:memory:/docker/unseen", "memory/memory.limit_in_bytes"),
    ],
)
def test_the_seeds_of_all_gpus_must_fit_in_a_jobs_memory(
    entries, limit_file, tmp_path, monkeypatch
):
    (tmp_path / "own").write_text(entries)
    (tmp_path / limit_file).parent.mkdir(parents=True)
    (tmp_path / limit_file).write_text(str(GIB // 2))
    monkeypatch.setattr(memory, "_OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(memory, "_GROUPS", tmp_path)
    memory.require_memory(STATE, gpu(1), copies=8, host_copies=8)
    with pytest.raises(ptq.ConfigError, match=r"3\.0 GiB on the host and 0\.5 GiB is available"):
        memory.require_memory(STATE, gpu(1), copies=8, host_copies=64)
    with pytest.raises(ptq.ConfigError, match=r"3\.0 GiB on each device and 1\.0 GiB"):
        memory.require_memory(STATE, gpu(1), copies=64, host_copies=64)
