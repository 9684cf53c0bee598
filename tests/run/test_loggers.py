import importlib.util
import json
import struct

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests import toys
from tests.toys import refusal, rows

pytestmark = pytest.mark.slow


def expected(out, seed):
    """Step, loss and mean return for each of a seed's rows of metrics."""
    episodes = [row for row in rows(out / "episodes.csv") if row["seed"] == seed]
    return [
        (step, row["loss"], np.mean([e["return"] for e in episodes if 0 <= step - e["step"] < 96]))
        for row in rows(out / "metrics.csv")
        if row["seed"] == seed
        for step in [row["step"]]
    ]


def run(out, line):
    toys.main(f"--out {out} --resume --num-seeds 2 --log-every 96 {line}".split())


def test_tensorboard_gets_each_row_once_even_if_added_or_resumed(tmp_path):
    run(tmp_path, "--steps 96")
    run(tmp_path, "--steps 240 --loggers tensorboard")  # Ends with a part of an interval.
    run(tmp_path, "--steps 480")
    for seed in (0, 1):
        events = EventAccumulator(str(tmp_path / "tensorboard" / f"seed-{seed}")).Reload()
        pairs = zip(events.Scalars("metrics/loss"), events.Scalars("episodes/return"), strict=True)
        logged = [(loss.step, loss.value, total.value) for loss, total in pairs]
        np.testing.assert_allclose(logged, expected(tmp_path, seed), rtol=1e-5)
        assert len(logged) == 5


def history(path):
    """The rows in an offline run's file, which is small enough to be a single LevelDB block."""
    from wandb.proto.wandb_internal_pb2 import Record

    data, found = path.read_bytes()[7:], []
    while len(data) >= 7:
        _, size, _ = struct.unpack("<IHB", data[:7])
        items, data = Record.FromString(data[7 : 7 + size]).history.item, data[7 + size :]
        if row := {item.key or item.nested_key[0]: json.loads(item.value_json) for item in items}:
            found.append((row["_step"], row["metrics/loss"], row["episodes/return"]))
    return found


def test_wandb_offline_gets_a_run_for_each_seed(tmp_path, monkeypatch):
    settings = {"MODE": "offline", "ERROR_REPORTING": "false", "CONSOLE": "off", "SILENT": "true"}
    settings |= {f"{name}_DIR": str(tmp_path / "home") for name in ("CONFIG", "CACHE", "DATA")}
    for name, value in settings.items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    run(tmp_path / "a", "--steps 288 --loggers wandb")
    logged = sorted(map(history, (tmp_path / "a").glob("wandb/offline-run-*/*.wandb")))
    np.testing.assert_allclose(logged, sorted(expected(tmp_path / "a", seed) for seed in (0, 1)))

    run(tmp_path / "a", "--steps 384")
    assert len({path.name for path in (tmp_path / "a").glob("wandb/offline-run-*/*.wandb")}) == 2


@pytest.mark.parametrize("name", ["tensorboard", "wandb"])
def test_a_missing_extra_names_its_install_command(name, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    message = refusal(toys.main, f"--out {tmp_path}/a --loggers {name}", capsys)
    assert f"pip install '.[{name}]'" in message
    assert not (tmp_path / "a").exists()
