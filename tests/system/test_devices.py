"""Seeds side by side, and runs over several devices and processes."""

import json
import os
import signal
import socket

import jax
import numpy as np
import pytest
from orbax.checkpoint import v1 as ocp

import ptq
from ptq._core.branches import as_on_accelerator
from tests import toys
from tests.toys import Walk, assert_close, make_agent, rows

pytestmark = pytest.mark.slow

TWO_DEVICES = {"JAX_NUM_CPU_DEVICES": "2", "JAX_PLATFORMS": "cpu"}
needs_gpu = pytest.mark.skipif(jax.default_backend() != "gpu", reason="needs a GPU")


def flags(out, line="", steps=640):
    common = "--resume --num-envs 4 --log-every 160 --float32-matmul"  # So a GPU rounds as a CPU.
    return f"--out {out} {common} --steps {steps} {line}".split()


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    """Seeds 5 and 6, each in a run of its own on one device."""
    return {s: toys.main(flags(tmp_path_factory.mktemp("alone"), f"--seed {s}")) for s in (5, 6)}


def assert_same_learning(out, alone, seeds):
    for seed in seeds:
        for log in ("episodes.csv", "metrics.csv"):
            own = [row for row in rows(out / log) if row["seed"] == seed]
            assert own == [pytest.approx(row, abs=1e-4) for row in rows(alone[seed].out / log)]
        assert_close(ptq.load(out, seed, like=alone[seed].agent), alone[seed].agent, 1e-3)


def finish(process):
    errors = process.communicate(timeout=300)[1]
    assert process.returncode == 0, errors
    return errors


def read_until(process, text):
    lines = []
    for line in process.stderr:
        if text in line:
            return
        lines.append(line)
    pytest.fail(f"the process ended without printing {text}:\n{''.join(lines)}")


def test_seeds_side_by_side_learn_as_alone_and_resume_exactly(alone, tmp_path):
    result = toys.main(flags(tmp_path / "a", "--seed 5 --num-seeds 2"))
    assert_same_learning(result.out, alone, (5, 6))
    assert_close(result.agents[1], alone[6].agent, 1e-3)
    for name, combine in (("mean_return", np.mean), ("episodes", sum)):
        each = [run.summary[name] for run in alone.values()]
        assert [own[name] for own in result.summary["seeds"].values()] == pytest.approx(each)
        assert result.summary[name] == pytest.approx(combine(each))

    toys.main(flags(tmp_path / "b", "--seed 5 --num-seeds 2", steps=96))
    resumed = toys.main(flags(tmp_path / "b"))
    assert resumed.summary["state_digest"] == result.summary["state_digest"]
    for log in ("episodes.csv", "metrics.csv"):
        assert (resumed.out / log).read_bytes() == (result.out / log).read_bytes()


def test_seeds_under_vmap_as_on_an_accelerator_learn_as_alone(alone, tmp_path):
    with as_on_accelerator():  # Where a study asks for more devices than there are, it runs too.
        result = toys.main(flags(tmp_path, "--seed 5 --num-seeds 2 --num-devices 2"))
    assert_same_learning(result.out, alone, (5, 6))


def test_the_flags_for_a_gpu_are_stored_and_may_change_on_resume(alone, tmp_path):
    toys.main(flags(tmp_path, "--seed 5 --deterministic-ops", steps=320))
    stored = json.loads((tmp_path / "config.json").read_text())["config"]
    assert stored["deterministic_ops"] is stored["float32_matmul"] is True
    assert_same_learning(toys.main(flags(tmp_path, "--no-deterministic-ops")).out, alone, (5,))
    toys.main(f"--out {tmp_path} --resume --steps 800 --no-float32-matmul".split())
    stored = json.loads((tmp_path / "config.json").read_text())["config"]
    assert stored["deterministic_ops"] is stored["float32_matmul"] is False


def test_seeds_must_be_built_alike(tmp_path):
    agents = [make_agent("slots", Walk(), width=width) for width in (16, 8)]
    with pytest.raises(ptq.ConfigError, match=r"built alike.*float32\[7,16\]"):
        ptq.train(agents, Walk(), steps=8, out=tmp_path)
    with pytest.raises(ptq.ConfigError, match="2 entries for 3 seeds"):
        ptq.train(agents, Walk(), steps=8, num_seeds=3, out=tmp_path)


def test_two_devices_learn_as_one_and_their_checkpoints_resume_on_one(alone, launch, tmp_path):
    script = f"""
import re, jax, pytest
from ptq.run.program import Program, Start
from tests import toys
toys.main({flags(tmp_path / "envs", "--seed 5 --num-devices 2", steps=320)})
toys.main({flags(tmp_path / "seeds", "--seed 5 --num-seeds 2", steps=320)})
with pytest.raises(SystemExit):
    toys.main({flags(tmp_path / "odd", "--num-seeds 3 --num-devices 2")})

agent = toys.make_agent("slots", toys.Walk(), bins=4099)
program = Program([Start(agent, toys.Walk(), jax.random.key(0))], 64, num_devices=2)
assert program.start()["view.obs"].addressable_shards[1].data.shape == (32, 7)
traffic = re.findall(r"= (.*?) all-(?:reduce|gather)", program.compile().as_text())
assert traffic and not [shapes for shapes in traffic if "4099" in shapes]
"""
    errors = finish(launch("-c", script, **TWO_DEVICES))
    assert "envs over 2 devices" in errors and "seeds over 2 devices" in errors
    assert "num_seeds (3) cannot be split evenly over 2" in errors
    assert_same_learning(toys.main(flags(tmp_path / "envs")).out, alone, (5,))
    assert_same_learning(toys.main(flags(tmp_path / "seeds")).out, alone, (5, 6))


@pytest.mark.skipif(os.name == "nt", reason="uses POSIX signals")
def test_two_processes_learn_as_one_and_stop_together(alone, launch, tmp_path):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    # Only the leader's folders are ever touched, so the other is given ones that cannot exist.
    script = """
import sys, jax, pytest
from tests import toys
port, index, root, leaders_root = sys.argv[1:]
address = f"127.0.0.1:{port}"
jax.distributed.initialize(address, 2, int(index), coordinator_bind_address=address)
def run(name, line):
    toys.main(f"--out {root}/{name} --num-envs 4 --log-every 160 --seed 5 {line}".split())
run("seeds", "--num-seeds 2 --steps 320 --distributed --eval-every 320")
run("seeds", "--resume --steps 640")
with pytest.raises(SystemExit, match="2"):
    run("seeds", "")
run("first", "--steps 320")
run("envs", f"--steps 640 --fork {leaders_root}/first")
print("Endless", file=sys.stderr)
run("endless", f"--steps 1e9 --init-from {root}/envs")
"""
    environment = {"JAX_PLATFORMS": "cpu"}
    leader = launch("-c", script, port, 0, tmp_path, tmp_path, **environment)
    other = launch("-c", script, port, 1, os.devnull, tmp_path, **environment)
    read_until(leader, "Endless")
    read_until(leader, "steps/s")
    other.send_signal(signal.SIGTERM)
    assert (leader.wait(120), other.wait(120)) == (143, 143)
    assert "already holds a run" in other.stderr.read()
    assert int(ptq.load(tmp_path / "endless").steps) > 0
    assert len((tmp_path / "seeds/evaluations.csv").read_text().splitlines()) == 1 + 2 * 3
    assert_same_learning(tmp_path / "seeds", alone, (5, 6))
    assert_same_learning(tmp_path / "envs", alone, (5,))


def test_a_checkpoint_names_no_device(alone):
    arrays = ocp.load(alone[5].out / "checkpoints" / "640")
    assert arrays and all(type(array) is np.ndarray for array in arrays.values())


@needs_gpu
def test_a_gpu_repeats_itself_and_its_checkpoint_resumes_on_a_cpu(launch, tmp_path_factory):
    first = toys.main(flags(tmp_path_factory.mktemp("first"), "--seed 5 --deterministic-ops"))
    tmp_path = tmp_path_factory.mktemp("again")
    again = toys.main(flags(tmp_path, "--seed 5 --deterministic-ops"))
    assert again.summary["state_digest"] == first.summary["state_digest"]
    errors = finish(launch("-m", "tests.toys", *flags(tmp_path, steps=960), JAX_PLATFORMS="cpu"))
    assert "Resuming at step 640" in errors
    assert json.loads((tmp_path / "config.json").read_text())["device"].startswith("cpu")


@needs_gpu
def test_colliding_updates_on_a_gpu_repeat_bit_for_bit_and_match_the_cpu():
    addresses = ptq.Address(bins=np.zeros((1024, 2)), tag=np.arange(1024) % 8)
    steps = np.float32(np.random.default_rng(0).normal(size=1024))

    @jax.jit
    def learn(tables):
        tables = tables.put_batch(addresses, np.ones(1024, bool))
        return tables.update_batch(addresses, np.arange(1024) % 3, steps).values

    tables = ptq.SlotTables(2, 4, 32, 3, 0.85)
    assert len({np.asarray(learn(tables)).tobytes() for _ in range(20)}) == 1
    assert_close(learn(tables), learn(jax.device_put(tables, jax.devices("cpu")[0])), 1e-4)
