"""Kills, signals, locks and devices, with real processes."""

import json
import os
import random
import signal
import time

import pytest

from tests import toys

pytestmark = [pytest.mark.slow, pytest.mark.skipif(os.name == "nt", reason="uses POSIX signals")]


def wait_for(condition, process):
    deadline = time.monotonic() + 300
    while not condition():
        assert process.poll() is None, process.stderr.read()
        assert time.monotonic() < deadline
        time.sleep(0.001)


def newest(out):
    return max((int(p.name) for p in out.glob("checkpoints/[0-9]*")), default=-1)


def results(out):
    digest = json.loads((out / "summary.json").read_text())["state_digest"]
    return digest, (out / "episodes.csv").read_bytes(), (out / "metrics.csv").read_bytes()


def test_a_run_that_is_killed_and_signalled_equals_one_left_alone(launch, tmp_path, capsys):
    out, rng = tmp_path / "killed", random.Random(0)
    command = f"-m tests.toys --resume --steps 1e9 --checkpoint-every 1k --out {out}".split()

    def under_way():
        before, process = newest(out), launch(*command)
        wait_for(lambda: newest(out) > max(before, 0), process)
        return process

    process = launch(*command)
    wait_for((out / "config.json").exists, process)  # Before the first checkpoint.
    process.kill()
    process.wait()

    process = under_way()
    with pytest.raises(SystemExit, match="2"):
        toys.main(["--resume", "--out", str(out)])
    assert "another process" in capsys.readouterr().err
    wait_for(lambda: any(out.glob("checkpoints/.partial/[0-9]*")), process)  # In a save.
    process.kill()
    process.wait()

    process = under_way()
    time.sleep(rng.uniform(0, 0.5))
    process.kill()
    process.wait()

    for number in (signal.SIGINT, signal.SIGTERM):
        command[command.index("--checkpoint-every") + 1] = "1e8"
        process = launch(*command)
        assert any("steps/s" in line for line in process.stderr)
        before = newest(out)
        process.send_signal(number)
        errors = process.stderr.read()
        assert process.wait() == 128 + number
        assert newest(out) > before
        assert f"saved step {newest(out):,}" in errors and "Traceback" not in errors

    steps = str(newest(out) + 500)
    toys.main(["--resume", "--out", str(out), "--steps", steps])
    toys.main(["--out", str(tmp_path / "alone"), "--steps", steps])
    assert results(out) == results(tmp_path / "alone")


def test_a_run_stays_on_its_agents_device_and_resumes_on_another(launch, tmp_path):
    script = f"""
import jax, ptq
from tests.toys import Walk, make_agent
for steps, device in zip((64, 128), reversed(jax.devices())):
    agent = jax.device_put(make_agent("slots", Walk()), device)
    result = ptq.train(agent, Walk(), steps=steps, out={str(tmp_path)!r}, resume=True)
    assert all(leaf.devices() == {{device}} for leaf in jax.tree.leaves(result.agent))
"""
    process = launch("-c", script, JAX_NUM_CPU_DEVICES="2", JAX_PLATFORMS="cpu")
    errors = process.communicate()[1]
    assert process.returncode == 0, errors
    assert "Resuming at step 64" in errors


def test_a_recipe_may_import_and_build_foragax_in_its_build(launch, tmp_path):
    script = f"""
import optax, ptq
def build(c, key):
    from foragax import registry
    env = ptq.envs.Gymnax(registry.make("ForagaxNeverEndingRelearning-v1", aperture_size=3))
    assert env.layout.rows == 3
    return ptq.PQN(ptq.LinearPermanent(ptq.ColumnFeatures([0]), 4), optax.sgd(0.1), 4, 1), env
flags = ["--steps", "4", "--out", {str(tmp_path)!r}]
ptq.recipes.launch("mine", ptq.recipes.RunConfig, build, flags)
"""
    process = launch("-c", script)
    errors = process.communicate()[1]
    assert process.returncode == 0, errors


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_a_command_that_is_stuck_in_compiled_code(number, launch):
    script = """
import hashlib, signal, sys
from ptq.cli import cli
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits none.
with cli.exit_on_error():
    print("begun", file=sys.stderr, flush=True)
    hashlib.pbkdf2_hmac("sha512", b"", b"", 2**31 - 1)  # Minutes, with no return to Python.
"""
    process = launch("-c", script)
    assert process.stderr.readline() == "begun\n"
    time.sleep(0.1)
    process.send_signal(number)
    assert process.wait(timeout=60) == -number
