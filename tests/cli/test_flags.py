"""Flags, config files and presets."""

import io
import json
import sys

import pytest

from ptq.cli import cli
from ptq.recipes import craftax_online
from ptq.system.progress import Progress
from tests import toys
from tests.toys import refusal

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def parse(line):
    return cli.parse(craftax_online.Config, "craftax_online", line.split())


def test_no_flags_is_the_papers_experiment():
    c = parse("")
    assert (c.steps, c.num_envs, c.width, c.depth, c.minibatches) == (16_000_000, 2, 1024, 4, 8)
    assert (c.num_tables, c.band_length, c.num_bins, c.num_slots) == (2, 128, 2048, 32)
    assert (c.rho, c.transient_lr, c.decay, c.lr, c.gamma) == (0.85, 1.3, 0.95, 1e-4, 0.99)
    assert parse("--agent ptq-iht").num_bins == 65_536


@pytest.mark.parametrize("text", ["1e6", "1_000_000", "1M", "1000k", "0.001B", "1000000.0"])
def test_counts(text):
    assert parse(f"--steps {text} --checkpoint_every={text}").checkpoint_every == 1_000_000


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_flags_beat_the_file_which_beats_the_preset(encoding, tmp_path):
    text = 'preset = "quick"\r\nsteps = 1e3\r\nnum-bins = "2k"\r\nrho = 1\r\nwidth = 8\r\n'
    (tmp_path / "a.toml").write_bytes(text.encode(encoding))
    c = parse("--config a.toml --width 1024")
    assert (c.steps, c.num_bins, c.rho, c.width, c.depth) == (1000, 2000, 1.0, 1024, 2)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("--rho nan", "--rho"),
        ("--rho 1.5", "--rho"),
        ("--rho -0.1", "--rho"),
        ("--lr inf", "--lr"),
        ("--lr -1e-4", "--lr"),
        ("--steps 0", "--steps"),
        ("--steps -5", "--steps"),
        ("--steps 1.5", "--steps"),
        ("--steps 1e999999999", "--steps"),
        ("--steps", "--steps"),
        ("--seed -1", "--seed"),
        ("--minibatches 7", "--minibatches (7) must divide"),
        ("--crop 4", "crop 4"),
        ("--num-bins 2e9", "too large for memory"),
        ("--num-bins 2e9 --num-slots 2e9 --num-tables 2e9", "too large for memory"),
        ("--width 1e6", "too large for memory"),
        ("--preset small --num-envs 1e8", "too large for memory"),
        ("--preset quick --period 2e9", "too large for memory"),
        ("--agent dqn --q-lambda 0.5", "--q-lambda is for ptq-memory"),
        ("--stretches 4", "--stretches needs --q-lambda"),
        ("--cost-weight 0.5", "--cost-weight needs --q-lambda"),
        ("--preset best --stretches 1 --minibatches 32", "--stretch-length = 144 steps"),
        ("--agent stream-q --num-envs 2", "one environment"),
        ("--history", "cannot have --view grid"),
        ("--preset quick --num-devices 3", "num_devices is 3"),
        ("--preset quick --init-from nowhere", "nowhere"),
        ("--seed 4294967295 --num-seeds 2", "--num-seeds"),
        ("--loggers tensorbored", "tensorboard, wandb"),
        ("--coordinator somewhere", "HOST:PORT"),
        ("--agent sarsa", "ptq-memory"),
        ("--preset fast", "paper, small, tuned, quick, best"),
        ("--rhoo 1", "did you mean --rho?"),
        ("quick", "quick"),
        ("--resume", "needs --out"),
        ("--config missing.toml", "missing.toml"),
        (f"--out {__file__}/run", "cannot write"),
    ],
)
def test_bad_flags_get_one_line_and_write_nothing(line, cause, capsys, tmp_path):
    assert cause in refusal(craftax_online.main, line, capsys)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.toml", "gama = 0.9", "unknown setting 'gama'; did you mean gamma?"),
        ("a.toml", "rho = nan", "rho"),
        ("a.toml", "width = true", "width"),
        ("a.toml", "width = [1]", "width"),
        ("a.toml", "resume = 1", "true or false"),
        ("a.toml", "num-bins = 1\nnum_bins = 2", "set twice"),
        ("a.toml", "rho = 0,5", "line 1"),
        ("a.json", '{"rho": 1, "rho": 0}', "set twice"),
        ("a.json", "[]", "named settings"),
        ("a.json", '{"recipe": "other"}', "recipe other"),
    ],
)
def test_bad_files_get_one_line(name, text, cause, capsys, tmp_path):
    (tmp_path / name).write_text(text)
    assert cause in refusal(craftax_online.main, f"--config {name}", capsys)


def test_resume_uses_the_stored_config_and_ignores_no_flag(capsys, tmp_path):
    toys.main(["--out", "a", "--steps", "64", "--alpha", "0.25", "--seed", "3"])
    before = toys.contents(tmp_path)
    assert "--resume" in refusal(toys.main, "--out a", capsys)
    assert "--width was 16 and is now 8" in refusal(toys.main, "--out a --resume --width 8", capsys)
    assert "--alpha was 0.25" in refusal(toys.main, "--out a --resume --alpha 0.5", capsys)
    assert "not a run of" in refusal(craftax_online.main, "--out a --resume", capsys)
    assert toys.contents(tmp_path) == before

    resumed = toys.main(["--out", "a", "--resume", "--steps", "128"])
    assert json.loads((tmp_path / "a/config.json").read_text())["config"]["steps"] == 128
    repeated = toys.main(["--config", "a/config.json"])
    assert repeated.out.parent.name == "runs"
    assert repeated.summary["state_digest"] == resumed.summary["state_digest"]
    other = toys.main(["--config", "a/config.json", "--seed", "4"])
    assert other.summary["state_digest"] != resumed.summary["state_digest"]


@pytest.mark.parametrize("terminal", [True, False])
def test_progress_is_a_bar_only_in_a_terminal(terminal, monkeypatch):
    screen = io.StringIO()
    screen.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", screen)
    progress = Progress(0, 100, visible=True)
    progress.update(100, "return", 1.5)
    progress.close()
    assert all(part in screen.getvalue() for part in ("100/100", "steps/s", "left", "return 1.50"))
    assert ("\r" in screen.getvalue()) == terminal
