"""Kept checkpoints, forks, and what can be taken out of a run."""

import json
import shutil
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ptq
from ptq._core.arrays import named_arrays
from ptq.recipes import evaluate
from ptq.store.weights import with_weights
from tests import toys
from tests.toys import Aim, Walk, assert_close, contents, make_agent, refusal, switching

pytestmark = pytest.mark.slow


def train(out, steps=480, agent=None, env=None, **options):
    agent = make_agent("custom", Walk()) if agent is None else agent
    defaults = {"num_envs": 2, "log_every": 80, "checkpoint_every": 80, "eval_every": 80}
    return ptq.train(agent, env or switching(80), steps=steps, out=out, **defaults | options)


def logs(out):
    return {path.name: path.read_text() for path in out.glob("*.csv")}


def checkpoints(out):
    return sorted(int(path.name) for path in (out / "checkpoints").iterdir())


@pytest.fixture(scope="module")
def parent(tmp_path_factory):
    return train(tmp_path_factory.mktemp("a@b"), keep_at=[100], keep_checkpoints=1)


def test_a_kept_checkpoint_outlives_a_resume_that_does_not_name_it(parent, tmp_path):
    assert checkpoints(parent.out) == [112, 480]
    out = shutil.copytree(parent.out, tmp_path / "run")
    train(out, 560, resume=True, keep_checkpoints=1)
    assert checkpoints(out) == [112, 560]
    for agent in (ptq.load(out, step=100), ptq.load(out, step=112), ptq.load(f"{out}@0.1k")):
        assert agent.steps.to_float() == 112
    with pytest.raises(ptq.ConfigError, match="no sound checkpoint of step 96; it has 112, 560"):
        ptq.load(out, step=96)
    (out / "checkpoints/112/manifest.json").write_text("{}")
    with pytest.raises(ptq.ConfigError, match="is damaged"):
        ptq.load(out, step=112)


def test_a_fork_with_no_change_equals_its_parent(parent, tmp_path):
    before = contents(parent.out)
    source = shutil.copytree(parent.out, tmp_path / "source")
    train(tmp_path / "fork", 240, fork=f"{source}@100")
    assert contents(source) == before
    shutil.rmtree(source)  # Once it has begun, it needs its parent no more.
    fork = train(tmp_path / "fork", fork=f"{source}@100", resume=True)
    assert fork.summary["state_digest"] == parent.summary["state_digest"]
    assert logs(fork.out) == logs(parent.out)


def test_a_fork_changes_its_rates_and_nothing_else(parent, tmp_path, capsys):
    agent = make_agent("custom", Walk(), lr=0.0, alpha=0.25)
    at_once = train(tmp_path, 112, agent, fork=f"{parent.out}@112").agent
    assert "agent.transient_lr from 0.5 to 0.25" in capsys.readouterr().err
    ours = named_arrays(at_once)
    theirs = named_arrays(ptq.load(parent.out, step=112, like=agent))
    changed = {name for name in ours if not np.array_equal(ours[name], theirs[name])}
    lr = "consolidation.optimizer.lr"
    assert changed == {"transient_lr", f"{lr}.start", f"{lr}.end"}

    later = train(tmp_path, 240, agent, fork=f"{parent.out}@112", resume=True).agent
    assert np.array_equal(later.permanent.head.weight, at_once.permanent.head.weight)
    assert not np.array_equal(later.transient.values, at_once.transient.values)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"agent": make_agent("custom", Walk(), width=8)}, "real-valued"),
        ({"env": switching(40)}, "steps_per_task was 80 and is now 40"),
        ({"seed": 1}, "seed was 0 and is now 1"),
        ({"steps": 160}, "steps is 160, but the run is at step 480"),
        ({"init_from": "elsewhere"}, "not both"),
    ],
)
def test_a_fork_that_cannot_be_leaves_no_folder(parent, tmp_path, options, cause):
    with pytest.raises(ptq.ConfigError, match=cause):
        train(tmp_path / "fork", fork=parent.out, **options)
    assert not (tmp_path / "fork").exists()


def test_a_fork_on_the_command_line_takes_its_parents_settings(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    line = "--steps 64 --width 8 --num-seeds 2 --num-devices 1 --seed 3 --keep-at 32 --out seed-3"
    toys.main(line.split())
    fork = "--fork seed-{seed}@32 --seed 3 --alpha 0.125 --num-devices 1 --out b"
    assert [agent.transient_lr for agent in toys.main(fork.split()).agents] == [0.125] * 2
    assert "'soon' is not a step" in refusal(toys.main, "--fork seed-3@soon", capsys)
    assert "real-valued" in refusal(toys.main, "--fork seed-3 --num-devices 1 --width 4", capsys)

    with pytest.raises(SystemExit) as stop:
        toys.main(
            [
                "--fork",
                "seed-3",
                "--num-devices",
                "1",
                "--alpha",
                "0.25",
                "--out",
                "c",
                "--print-config",
            ]
        )
    printed = capsys.readouterr().out
    assert stop.value.code == 0 and not (tmp_path / "c").exists()
    assert (json.loads(printed)["width"], json.loads(printed)["alpha"]) == (8, 0.25)
    (tmp_path / "c.json").write_text(printed)
    assert ptq.recipes.parse(toys.Config, ["--config", "c.json"]).width == 8

    evaluate.main(["seed-3@32", "--episodes", "1", "--memory", "m.csv", "--export", "p.bin"])
    assert "at step 32" in capsys.readouterr().out
    assert (tmp_path / "m.csv").read_text().startswith("table,bin,slot,tag,age,value_0,value_1\n")
    assert jax.export.deserialize(bytearray((tmp_path / "p.bin").read_bytes())).in_avals


def test_a_flag_that_is_worked_into_an_array_cannot_change_in_a_fork(tmp_path, capsys):
    def build(c, key):
        agent = make_agent("custom", Walk())
        table = ptq.replace(agent.transient, values=agent.transient.values + c.alpha)
        return ptq.replace(agent, transient=table), Walk()

    def main(args):
        ptq.recipes.launch("mine", toys.Config, build, args)

    main(["--steps", "16", "--out", str(tmp_path / "a")])
    line = f"--fork {tmp_path}/a --alpha 0.1 --out {tmp_path}/b"
    assert "another agent.transient.values" in refusal(main, line, capsys)


@pytest.mark.parametrize("kind", ["td3", "gem-discrete", "gem-tabular"])
def test_gem_and_td3_start_from_stored_weights(tmp_path, kind):
    env = Aim() if kind in toys.CONTINUOUS else Walk()
    trained = ptq.train(make_agent(kind, env), env, steps=64, num_envs=2, out=tmp_path).agent
    fresh = make_agent(kind, env, key=jax.random.key(5))
    (started,) = with_weights([fresh], tmp_path, seed=0)
    _, obs = env.reset(jax.random.key(0))
    assert not np.array_equal(fresh.values(obs), trained.values(obs))
    assert np.array_equal(started.values(obs), trained.values(obs))
    assert started.steps.to_float() == 0
    if kind == "gem-discrete":
        assert_close(started.targets, trained.twins)
    elif kind in toys.CONTINUOUS:
        assert_close(started.networks.target_critics, trained.networks.critics)
        assert_close(started.networks.actor_optimizer, fresh.networks.actor_optimizer)


def test_an_exported_policy_remembers_its_episode_and_needs_no_ptq(tmp_path):
    env = Walk()
    permanent = ptq.PermanentGRU(env.obs_size, 5, 8, 1, carry_size=4, key=jax.random.key(0))
    rng = np.random.default_rng(0)
    permanent = jax.tree.map(
        lambda w: jnp.float32(rng.normal(size=w.shape)) if w.ndim == 2 else w, permanent
    )
    rule = ptq.DecayOnly(period=8, decay=1.0)
    agent = ptq.PTQ(permanent, ptq.ZeroTransient(5), rule, transient_lr=0.0)
    ptq.export_policy(agent, env, tmp_path / "policy.bin", epsilon=0.0)

    places = [0, 3, 3, 3, 5, 1, 3, 3, 6, 2, 3, 0] * 2
    expected = []
    for step, place in enumerate(places):
        if step % 8 == 0:
            carry = permanent.initial_carry()
        carry, values = permanent.advance(carry, jax.nn.one_hot(place, 7))
        expected.append(int(jnp.argmax(values)))
    assert len({action for action, place in zip(expected, places, strict=True) if place == 3}) > 1

    program = f"""
import sys, jax, numpy as np
policy = jax.export.deserialize(bytearray(open("policy.bin", "rb").read()))
memory = tuple(np.zeros(like.shape, like.dtype) for like in policy.in_avals[:-3])
for step, place in enumerate({places}):
    obs = np.eye(7, dtype=np.float32)[place]
    memory, action = policy.call(memory, obs, np.float32(0), step % 8 == 0)
    print(action)
assert "ptq" not in sys.modules and "equinox" not in sys.modules
"""
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)
    assert [int(word) for word in printed.split()] == expected


def test_the_memorys_table_holds_true_values():
    tables = ptq.SlotTables(2, 4, 2, 2, rho=0.75)
    first = ptq.Address(bins=[1, 3], tag=7)
    second = ptq.Address(bins=[1, 0], tag=9)
    tables = tables.put(first).update(first, action=1, step=4.0).put(second).decay(0.5)
    assert ptq.analysis.memory_table(tables).to_numpy().tolist() == [
        [0, 1, 0, 7, 1, 0, 1],
        [0, 1, 1, 9, 0, 0, 1],  # A new slot starts at its neighbours' mean.
        [1, 0, 0, 9, 0, 0, 0],
        [1, 3, 0, 7, 0, 0, 1],
    ]
    plain = ptq.IndexHashTable(2, 4, 2).update(first, action=0, step=4.0).decay(0.25)
    assert ptq.analysis.memory_table(plain).to_numpy().tolist() == [[0, 1, 0.5, 0], [1, 3, 0.5, 0]]
    with pytest.raises(ptq.ConfigError, match="this PQN has 0"):
        ptq.analysis.memory_table(make_agent("pqn", Walk()))


def test_a_sweep_of_steps_follows_the_course_of_training():
    def make(alpha):
        return make_agent("custom", Walk(), alpha=alpha)

    def measure(agent):
        return {"seen": agent.steps.to_float()}

    result = ptq.sweep(
        make, Walk(), {"alpha": [0.0, 0.5]}, seeds=[4], steps=75, windows=3, measure=measure
    )
    windows = {name: values[1, 0] for name, values in result.windows.items()}
    assert windows["step"].tolist() == windows["seen"].tolist() == [24, 48, 80]
    played = ptq.Stepper(make(0.5), Walk(), key=jax.random.key(4)).advance(10)
    for window, rollouts in enumerate([slice(0, 3), slice(3, 6), slice(6, 10)]):
        returns = played["return"][rollouts][played["done"][rollouts]]
        assert windows["episodes"][window] == len(returns)
        assert windows["return"][window] == pytest.approx(returns.mean())
        assert windows["reward"][window] == pytest.approx(played["reward"][rollouts].mean())
    with pytest.raises(ptq.ConfigError, match="either episodes or steps"):
        ptq.sweep(make, Walk(), {"alpha": [0.5]}, seeds=[0])
