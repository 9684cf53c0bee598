"""ptq deletes no file that it did not write, and a run's logs survive tests that are added."""

import os

import pytest

import ptq
from ptq.store import outputs
from ptq.system import caches
from tests.toys import Walk, rows


def train(out, steps, **options):
    agent = ptq.QLearning(ptq.QTables(7, 2, lr=0.5, num_tables=1), 8)
    return ptq.train(agent, Walk(), steps=steps, out=out, resume=True, progress=False, **options)


def texts(folder):
    return {path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_only_unchanged_outputs_are_replaced_or_removed(tmp_path):
    def write(*names):
        with outputs.replacing(tmp_path, remove_stale=True) as draft:
            for name in names:
                (draft / name).write_text(f"ptq's {name}")

    (tmp_path / "a").write_text("mine")
    (tmp_path / "z").write_text("mine too")
    write("a", "b", "c")
    (tmp_path / "b").write_text("edited")
    write("a")
    assert (tmp_path / "replaced/a").read_text() == "mine"
    assert {path.name: path.read_text() for path in tmp_path.glob("?")} == {
        "a": "ptq's a",
        "b": "edited",
        "z": "mine too",
    }


def test_a_run_spares_what_a_user_put_in_its_folder(tmp_path):
    (tmp_path / "tensorboard/seed-0").mkdir(parents=True)
    mine = ["blueprint.json", "tensorboard/seed-0/events.out.tfevents.1"]
    for name in mine:
        (tmp_path / name).write_text(name)
    train(tmp_path, 8, keep_checkpoints=1)
    (tmp_path / "checkpoints/8/notes.txt").write_text("notes")
    train(tmp_path, 16, keep_checkpoints=1, loggers=[ptq.TensorBoardLogger()])
    assert {b"notes", *map(str.encode, mine)} <= texts(tmp_path)


def test_the_cache_is_trimmed_of_its_own_entries_alone(tmp_path):
    for name in ("mine.npz", "0123456789abcdef-cache"):
        (tmp_path / name).write_text("x")
    caches.trim(tmp_path, limit=0)
    assert os.listdir(tmp_path) == ["mine.npz"]


def test_tests_can_be_added_to_a_finished_run_and_stay(tmp_path):
    train(tmp_path, 16)
    tests = {"eval_every": 16, "eval_episodes": 2}
    for steps, options in [(16, tests), (16, tests), (16, {"eval_episodes": 2}), (32, tests)]:
        train(tmp_path, steps, **options)
    assert [row["step"] for row in rows(tmp_path / "evaluations.csv")] == [16, 32]
    assert not (tmp_path / "damaged").exists()


def test_a_step_to_keep_that_is_past_is_refused(tmp_path):
    train(tmp_path / "a", 32)
    with pytest.raises(ptq.ConfigError, match="`keep_at` has step 16"):
        train(tmp_path / "b", 64, fork=tmp_path / "a", keep_at=[16])
    assert not (tmp_path / "b").exists()
