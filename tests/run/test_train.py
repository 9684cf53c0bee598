"""The run folder, and resuming it, within one process."""

import json
import os
import random
import shutil
import subprocess
import sys

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from orbax.checkpoint import v1 as ocp

import ptq
from ptq._core.arrays import named_arrays
from ptq.store.checkpoints import Checkpoints
from tests.toys import Probe, Walk, contents, make_agent, rows

pytestmark = pytest.mark.slow


def train(out, steps=480, agent=None, env=None, **options):
    agent = make_agent("slots", Walk(), bins=2) if agent is None else agent
    options = {"num_envs": 2, "checkpoint_every": 160, "log_every": 100} | options
    return ptq.train(agent, env or Walk(), steps=steps, out=out, **options)


def results(out):
    digest = json.loads((out / "summary.json").read_text())["state_digest"]
    return digest, (out / "episodes.csv").read_text(), (out / "metrics.csv").read_text()


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    return train(tmp_path_factory.mktemp("finished")).out


@pytest.fixture
def out(finished, tmp_path):
    """A finished run, in another place than it was made."""
    return shutil.copytree(finished, tmp_path / "moved run é")


def test_the_run_folder(finished):
    summary = json.loads((finished / "summary.json").read_text())
    episodes, metrics = rows(finished / "episodes.csv"), rows(finished / "metrics.csv")
    assert list(episodes[0]) == ["seed", "step", "env", "return", "length", "won"]
    for env in range(2):
        own = [row for row in episodes if row["env"] == env]
        assert [row["step"] for row in own] == list(2 * np.cumsum([row["length"] for row in own]))
    assert all(row["return"] == row["won"] - row["length"] / 8 for row in episodes)
    assert (summary["steps"], summary["episodes"]) == (480, len(episodes))
    late = [row["return"] for row in episodes if row["step"] > 432]
    assert summary["mean_return"] == pytest.approx(np.mean(late))
    assert [row["step"] for row in metrics] == [112, 224, 336, 448, 480]
    assert all(0 < metrics[-1][name] <= 1 for name in ("hit_rate", "occupancy", "eviction_rate"))
    assert sorted(p.name for p in (finished / "checkpoints").iterdir()) == ["160", "320", "480"]
    assert json.loads((finished / "config.json").read_text())["format_version"] == 2
    saved = ocp.load(finished / "checkpoints" / "480")
    assert saved["agent.transient.tables.values"].shape == (2, 2, 2, 2)


def test_rewards_are_averaged_over_steps_and_not_over_rows(tmp_path):
    # Rewards of 0, then 1 from each environment's 150th step of 240.
    env = ptq.envs.TaskSequence(
        [Probe([[0, 0], [0, 0]], jnp.full((2, 2), reward)) for reward in (0.0, 1.0)], 150
    )
    summary = train(tmp_path, agent=make_agent("custom", env), env=env).summary
    assert summary["lifetime_reward"] == pytest.approx(90 / 240)
    assert summary["final_reward"] == pytest.approx(1)


def test_resuming_a_finished_run_changes_no_result(out, finished):
    train(out, resume=True)
    assert results(out) == results(finished)


def largest_file(checkpoint):
    return max((p for p in checkpoint.glob("state/**/d/*")), key=lambda p: p.stat().st_size)


def flip_bit(path, where=0.5):
    data = bytearray(path.read_bytes())
    data[int(len(data) * where)] ^= 4
    path.write_bytes(data)


DAMAGE = {
    "flipped bit": lambda c: flip_bit(largest_file(c)),
    "cut file": lambda c: largest_file(c).write_bytes(largest_file(c).read_bytes()[:-1]),
    "empty folder": lambda c: (shutil.rmtree(c), c.mkdir()),
    "another step": lambda c: (shutil.rmtree(c), shutil.copytree(c.with_name("160"), c)),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_checkpoint_is_set_aside(damage, out, finished, capsys):
    DAMAGE[damage](out / "checkpoints" / "480")
    damaged = contents(out / "checkpoints" / "480")
    train(out, resume=True)
    assert "Checkpoint 480 is damaged" in capsys.readouterr().err
    assert (out / "damaged" / "480").is_dir() and contents(out / "damaged" / "480") == damaged
    assert results(out) == results(finished)


def test_damage_to_any_file_is_noticed(out):
    rng = random.Random(0)
    for name, data in contents(out / "checkpoints" / "480").items():
        path = out / "checkpoints" / "480" / name
        harms = [lambda p: p.unlink()]
        if data:
            harms.append(lambda p: flip_bit(p, rng.random()))
            harms.append(lambda p: p.write_bytes(b"".join(p.read_bytes().splitlines(True)[:-1])))
        for harm in harms:
            harm(path)
            assert Checkpoints(out / "checkpoints").newest_sound()[0].step == 320, name
            path.write_bytes(data)
    assert Checkpoints(out / "checkpoints").newest_sound()[0].step == 480


def assert_refused(out, message, **options):
    before = contents(out)
    with pytest.raises(ptq.ConfigError, match=message):
        train(out, **options)
    assert contents(out) == before


def test_with_no_sound_checkpoint_nothing_is_changed(out):
    for checkpoint in (out / "checkpoints").iterdir():
        flip_bit(largest_file(checkpoint))
    assert_refused(out, "every checkpoint .* is damaged", resume=True)
    shutil.rmtree(out / "checkpoints")
    assert_refused(out, "logs but no checkpoint", resume=True)


def test_refusals_name_their_cause(out):
    assert_refused(out, "already holds a run")
    assert_refused(out, "run is at step 480", resume=True, steps=100)
    assert_refused(out, "num_envs was 2 and is now 4", resume=True, num_envs=4)
    assert_refused(out, "key was", resume=True, key=jax.random.key(5))
    wider = make_agent("slots", Walk(), bins=2, width=8)
    assert_refused(out, r"weight was float32\[7,16\] .* float32\[7,8\]", resume=True, agent=wider)
    faster = make_agent("slots", Walk(), bins=2, alpha=0.75)
    assert_refused(out, "transient_lr was 0.5 and is now 0.75", resume=True, agent=faster)
    config = json.loads((out / "config.json").read_text())
    (out / "config.json").write_text(json.dumps(config | {"format_version": 3}))
    assert_refused(out, "upgrade ptq", resume=True)


@pytest.mark.parametrize("other", [jnp.zeros(4), jnp.zeros(3, int), None])
def test_a_checkpoint_loads_only_into_the_same_arrays(other, tmp_path):
    Checkpoints(tmp_path).save(1, {"a": jnp.ones(1), "b": jnp.zeros(3)}, [], {})
    with pytest.raises(ptq.ConfigError, match=r"b is float32\[3\]"):
        Checkpoints(tmp_path).newest_sound()[0].load(named_arrays({"a": jnp.ones(1), "b": other}))


def test_lost_and_edited_logs_come_back_and_the_edit_is_kept(out, finished):
    (out / "metrics.csv").unlink()
    (out / "episodes.csv").write_text("my notes")
    train(out, resume=True)
    assert results(out) == results(finished)
    assert (out / "damaged" / "episodes.csv").read_text() == "my notes"


def test_a_failed_save_is_an_error_and_the_run_can_resume(out, tmp_path, monkeypatch):
    def full_disk(path, state):
        os.mkdir(path)
        raise ValueError("No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(ocp, "save", full_disk)
        with pytest.raises(ptq.RunError, match=r"could not save step 640.*No space"):
            train(out, 800, resume=True)
    assert not (out / "summary.json").exists()
    assert results(train(out, 800, resume=True).out) == results(train(tmp_path / "b", 800).out)


NO_ROOM = """
import pathlib, resource, sys, numpy, ptq
from ptq.store.checkpoints import Checkpoints
arrays = {f"a{i}": numpy.random.default_rng(i).random(10_000) for i in range(40)}
resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
try:
    Checkpoints(pathlib.Path(sys.argv[1])).save(0, arrays, [], {})
except ptq.RunError as error:
    print(error)
"""


def test_a_write_that_the_system_refuses_is_told_once(tmp_path):
    words = [sys.executable, "-B", "-c", NO_ROOM, tmp_path]
    said = subprocess.run(words, capture_output=True, text=True, check=True)
    assert said.stdout == f"could not save step 0 in {tmp_path}: File too large\n"
    assert "Traceback" not in said.stderr
    assert not list(tmp_path.iterdir())


class Poisoned(Probe):
    def step(self, state, action, key):
        state, outcome = super().step(state, action, key)
        return state, eqx.tree_at(lambda o: o.reward, outcome, jnp.where(state[1] > 99, jnp.nan, 0))


@pytest.mark.parametrize("kind", ["slots", "pqn"])
def test_non_finite_values_stop_the_run_at_their_rollout(kind, tmp_path):
    env = Poisoned([[0, 0], [0, 0]], [[0.0, 0.0], [0.0, 0.0]])
    with pytest.raises(ptq.RunError, match=r"non-finite .* step 208; checkpoint 160 is sound"):
        train(tmp_path, agent=make_agent(kind, env), env=env)
    assert Checkpoints(tmp_path / "checkpoints").newest_sound()[0].step == 160


def test_a_non_finite_agent_is_never_saved(tmp_path):
    agent = make_agent("slots", Walk(), bins=2)
    agent = eqx.tree_at(lambda a: a.permanent.head.bias, agent, jnp.array([0, jnp.inf]))
    with pytest.raises(ptq.RunError, match=r"agent\.permanent\.head\.bias"):
        train(tmp_path, agent=agent)
    assert not (tmp_path / "checkpoints").exists()


def test_steps_pass_32_bits_in_the_logs_and_checkpoints(out):
    late = 2**32 - 16
    checkpoints = Checkpoints(out / "checkpoints")
    last = checkpoints.newest_sound()[0]
    checkpoints.save(late, ocp.load(last.path), last.path.glob("*.csv"), last.notes)
    assert train(out, late + 64, resume=True).summary["steps"] == late + 64
    assert rows(out / "episodes.csv")[-1]["step"] > 2**32
    assert checkpoints.newest_sound()[0].step == late + 64
