"""Checkpoints that are written while the loop goes on."""

import signal
import threading
from types import SimpleNamespace

import pytest

import ptq
from ptq.cli import cli
from ptq.run import saver
from ptq.store import orbax_io
from ptq.store.checkpoints import Checkpoints
from tests.toys import Walk, make_agent


def train(out, steps=480, **options):
    options = {"checkpoint_every": 160, "keep_checkpoints": 9, "log_every": 16} | options
    agent = make_agent("slots", Walk())
    return ptq.train(agent, Walk(), steps=steps, num_envs=2, out=out, progress=False, **options)


def stored(out, step):
    checkpoint = Checkpoints(out / "checkpoints").at(step)
    arrays = {name: array.tobytes() for name, array in checkpoint.load().items()}
    logs = {path.name: path.read_bytes() for path in checkpoint.path.glob("*.csv")}
    return arrays, logs, checkpoint.notes["logs"]


def test_a_slow_save_holds_its_own_step_although_the_run_goes_on(tmp_path, monkeypatch):
    train(tmp_path / "short", steps=160)
    write = orbax_io.write
    has_gone_on = threading.Event()

    def slow_write(path, arrays):
        if path.name == "160":
            assert has_gone_on.wait(timeout=60)
        write(path, arrays)

    def notice_progress(step, agent):
        if step > 250:
            has_gone_on.set()

    monkeypatch.setattr(orbax_io, "write", slow_write)
    train(tmp_path / "long", callbacks=[notice_progress])
    assert stored(tmp_path / "long", 160) == stored(tmp_path / "short", 160)


def test_a_save_that_fails_in_the_background_stops_the_run(tmp_path, monkeypatch):
    write = orbax_io.write

    def full_disk(path, arrays):
        if path.name == "320":
            raise OSError("No space left on device")
        write(path, arrays)

    with monkeypatch.context() as patch:
        patch.setattr(orbax_io, "write", full_disk)
        with pytest.raises(ptq.RunError, match=r"could not save step 320.*No space"):
            train(tmp_path / "a")
    assert sorted(path.name for path in tmp_path.glob("a/checkpoints/*")) == ["0", "160"]
    digest = train(tmp_path / "a", resume=True).summary["state_digest"]
    assert digest == train(tmp_path / "b").summary["state_digest"]


def test_the_clock_calls_for_saves(tmp_path, monkeypatch):
    monkeypatch.setattr(saver, "_USUAL_SECONDS", 0)
    train(tmp_path, checkpoint_every=None)
    assert any(0 < int(path.name) < 480 for path in tmp_path.glob("checkpoints/*"))


@pytest.mark.parametrize(("pause", "writing", "gap"), [(0.1, 1, 120), (2, 1, 200), (1, 59, 1200)])
def test_slow_saves_come_less_often(pause, writing, gap, monkeypatch):
    clock = SimpleNamespace(now=0)
    monkeypatch.setattr(saver, "time", SimpleNamespace(monotonic=lambda: clock.now))

    def write():
        clock.now += writing

    def prepare_save(state, copy):
        clock.now += pause
        return write

    with saver.BackgroundSaver(SimpleNamespace(prepare_save=prepare_save)) as background:
        background.save({})
        background.wait()
        clock.now += gap - 1
        assert not background.is_due()
        clock.now += 2
        assert background.is_due()


def test_a_command_that_python_calls_leaves_ctrl_c_to_python():
    before = signal.getsignal(signal.SIGINT)
    with cli.exit_on_error(["--steps", "1"]):
        assert signal.getsignal(signal.SIGINT) is before
