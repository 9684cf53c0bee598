"""Every legal place holds a run, and a place that cannot is found out at once."""

import errno
import os
import shutil
from pathlib import Path

import equinox as eqx
import numpy as np
import pytest

import ptq
from ptq.recipes import gem_tabular
from ptq.store import checkpoints, orbax_io
from ptq.system import caches
from tests.toys import Walk, refusal

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(os.name == "nt", reason="uses links and POSIX names"),
]


def train(out, steps=64, **options):
    agent = ptq.QLearning(ptq.QTables(7, 2, 0.5, 1), 8)
    return ptq.train(agent, Walk(), steps=steps, out=out, progress=False, **options)


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return train(tmp_path_factory.mktemp("plain"))


@pytest.mark.parametrize(
    "name", ["a [1] *?/x/gs:/b\\c|%20\n.__lock/\udcff", "link/../run", "to odd/run", "~draft"]
)
def test_a_run_at_any_path_resumes_and_loads(name, plain, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for link, target in (("link", "real/deep"), ("to odd", "real/[odd]")):
        Path(target).mkdir(parents=True)
        Path(link).symlink_to(target)
    train(name, 32)
    assert train(name, resume=True).summary["state_digest"] == plain.summary["state_digest"]
    assert eqx.tree_equal(ptq.load(name), plain.agent)
    assert not Path("run").exists()


def without_index(plain, run):
    """A checkpoint as Orbax leaves it under a path that misleads it."""
    state = shutil.copytree(plain.out, run) / "checkpoints" / "64" / "state"
    (state / "manifest.ocdbt").unlink()
    shutil.rmtree(state / "d")
    return state


def seal_again(checkpoint):
    (checkpoint / "SHA256SUMS").unlink()
    checkpoints._seal(checkpoint)


def test_arrays_that_were_never_indexed_are_loaded(plain, tmp_path):
    seal_again(without_index(plain, tmp_path / "[a]").parent)
    assert eqx.tree_equal(ptq.load(tmp_path / "[a]"), plain.agent)


def test_arrays_in_a_stray_folder_are_loaded_while_they_exist(plain, tmp_path, capsys):
    state = without_index(plain, tmp_path / "real" / "run")
    stray = tmp_path / "run/checkpoints/.partial/64.orbax-checkpoint-tmp/state"
    stray.mkdir(parents=True)
    shutil.move(state / "ocdbt.process_0", stray)
    given = tmp_path / "link/../run/checkpoints/.partial/64"
    (state.parent / "commit_success.txt").write_text(f"Checkpoint commit was successful to {given}")
    seal_again(state.parent)
    assert eqx.tree_equal(ptq.load(tmp_path / "real" / "run"), plain.agent)
    assert "no checksum covers them" in capsys.readouterr().err
    shutil.rmtree(stray)
    with pytest.raises(ptq.ConfigError, match="which is gone"):
        ptq.load(tmp_path / "real" / "run")


def test_a_first_checkpoint_that_reads_back_wrongly_stops_the_run(tmp_path, monkeypatch):
    write = orbax_io.write

    def lossy(path, arrays):
        write(path, {name: np.zeros_like(array) for name, array in arrays.items()})

    monkeypatch.setattr(orbax_io, "write", lossy)
    with pytest.raises(ptq.RunError, match=r"could not save step 0 .* other arrays were read back"):
        train(tmp_path)
    assert not list(tmp_path.glob("checkpoints/*"))


@pytest.mark.parametrize("url", ["gs://bucket/run", "s3://bucket", "https://host/run"])
def test_a_url_is_refused_by_name(url, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert "is a URL" in refusal(gem_tabular.main, f"--out {url}", capsys)
    with pytest.raises(ptq.ConfigError, match="is a URL"):
        train(url)
    assert not list(tmp_path.iterdir())


def failing(number):
    def call(*args):
        raise OSError(number, os.strerror(number))

    return call


@pytest.mark.parametrize(
    ("call", "number", "subject"),
    [
        ("fcntl.flock", errno.ENOLCK, "locks"),
        ("fcntl.flock", errno.ENOSYS, "locks"),
        ("os.fsync", errno.EINVAL, "fsync"),
    ],
)
def test_a_run_goes_on_without_what_is_refused(call, number, subject, plain, tmp_path, monkeypatch):
    monkeypatch.setattr(call, failing(number))
    with pytest.warns(UserWarning, match=f"refuses {subject}"):
        result = train(tmp_path)
    assert result.summary["state_digest"] == plain.summary["state_digest"]


def test_a_failed_fsync_is_no_refusal(tmp_path, monkeypatch):
    monkeypatch.setattr("os.fsync", failing(errno.EIO))
    with pytest.raises(ptq.ConfigError, match="Input/output error"):
        train(tmp_path)


def test_errors_name_arguments_as_their_caller_spells_them(plain, capsys):
    with pytest.raises(ptq.ConfigError, match=r"pass `resume=True` to continue it, or .* `out`"):
        train(plain.out)
    message = refusal(gem_tabular.main, f"--out {plain.out}", capsys)
    assert message.endswith("pass --resume to continue it, or choose another --out")


def test_each_cache_drops_what_was_used_longest_ago(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(caches, "LIMITS", dict.fromkeys(caches.LIMITS, 25))
    used, stale, new = (digit * 32 for digit in "abc")
    entries = [(used, 9, 1), (stale, 2, 2), (new, 3, 3), ("notes.txt", 1, 1)]
    for kind in caches.LIMITS:
        (tmp_path / "ptq" / kind).mkdir(parents=True)
        for name, read, written in entries:
            (tmp_path / "ptq" / kind / name).write_bytes(bytes(10))
            os.utime(tmp_path / "ptq" / kind / name, (read, written))
    folder = caches.cache_folder()
    for kind in ("xla", "classifiers"):
        assert sorted(path.name for path in (folder / kind).iterdir()) == [used, new, "notes.txt"]
