"""The code that an accelerator runs, traced and run on whatever device there is."""

import collections
import importlib
import json
import shutil
import subprocess
from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend.core import jaxprs_in_params

import ptq
from ptq._core.arrays import from_named_arrays, named_arrays
from ptq._core.branches import as_on_accelerator, on_cpu, only_if, seldom
from ptq._core.compiler import compiler_options
from ptq._core.unroll import unrolled
from ptq.cli import device_checks
from ptq.envs import spares
from ptq.recipes import selfcheck
from ptq.run import loop
from ptq.run.program import Program, Start
from ptq.system import gpus
from tests import toys
from tests.toys import Walk, assert_close, make_agent, refusal

pytestmark = pytest.mark.slow

KEY = jax.random.key(0)
needs_cpu = pytest.mark.skipif(not on_cpu(), reason="compares with a CPU's code")


class CheapWalk(Walk):
    cheap_reset: ClassVar[bool] = True


def traced(agent, env, num_envs=2, seeds=None):
    """A rollout's jaxpr, for one seed or under `vmap`."""
    like = eqx.filter_eval_shape(loop.initial_state, agent, env, num_envs, KEY)

    def rollout(arrays):
        return named_arrays(loop.rollout(from_named_arrays(like, arrays), env)[0])

    shapes = named_arrays(like)
    if seeds is None:
        return jax.make_jaxpr(rollout)(shapes).jaxpr
    shapes = {name: jax.ShapeDtypeStruct((seeds, *s.shape), s.dtype) for name, s in shapes.items()}
    return jax.make_jaxpr(jax.vmap(rollout))(shapes).jaxpr


def always_run(jaxpr, times=1):
    """How often each primitive runs, apart from what is within a branch or a `while` loop."""
    counts = collections.Counter()
    for equation in jaxpr.eqns:
        name = equation.primitive.name
        if equation.params.get("branches_platforms"):  # The compiler chooses that branch.
            continue
        counts[name] += times
        if name not in ("cond", "while"):
            for inner in jaxprs_in_params(equation.params):
                repeats = equation.params["length"] if name == "scan" else 1
                counts += always_run(inner, times * repeats)
    return counts


def waits(jaxpr):
    """How often the host must fetch a value to know what to send next."""
    counts = always_run(jaxpr)
    return counts["cond"] + counts["while"]


@pytest.mark.parametrize(
    "command", ["craftax_online", "craftax_online --preset best", "craftax_continual"]
)
def test_no_step_of_a_craftax_recipe_waits_for_the_host(command):
    name, *flags = command.split()
    recipe = importlib.import_module(f"ptq.recipes.{name}")
    c = ptq.recipes.parse(recipe.Config, [*flags, "--width", "8", "--depth", "1"])
    agent, env = recipe.build(c, KEY)
    with as_on_accelerator():
        assert waits(traced(agent, env, c.num_envs)) <= 1  # The decay, once in a rollout.


def equations(jaxpr):
    for equation in jaxpr.eqns:
        yield equation
        for inner in jaxprs_in_params(equation.params):
            yield from equations(inner)


def test_a_step_of_craftax_has_no_loop_when_lowered_for_cuda():
    env = ptq.envs.CraftaxClassic()
    state, _ = jax.eval_shape(env.reset, KEY)
    with as_on_accelerator():
        step = jax.jit(lambda state, action: env.step(state, action, KEY)).trace(state, 0)
    assert "stablehlo.while" not in step.lower(lowering_platforms=("cuda",)).as_text()


def test_unrolling_changes_no_result_and_leaves_long_loops():
    def sums(rows):
        def add(total, row):
            return total + jax.lax.scan(lambda s, x: (2 * s + x, None), 0, row)[0], total

        return {"scanned": jax.jit(lambda: jax.lax.scan(add, 0, rows))()}

    rows = jnp.arange(300).reshape(100, 3)
    assert eqx.tree_equal(unrolled(sums)(rows), sums(rows))
    assert jax.jit(unrolled(sums)).lower(rows).as_text().count("stablehlo.while") == 1


@pytest.mark.parametrize("kind", ["slots", "iht", "pt-dqn"])
def test_writes_for_many_environments_are_marked_as_distinct(kind):
    """A deterministic GPU makes any other scatter's writes one after another."""
    agent = make_agent(kind, Walk(), num_envs=32)
    with as_on_accelerator():
        jaxpr = traced(agent, Walk(), num_envs=32)
    scatters = [one for one in equations(jaxpr) if one.primitive.name.startswith("scatter")]
    wide = [one for one in scatters if np.prod(one.invars[1].aval.shape[:-1]) >= 32]
    assert wide and all(one.params["unique_indices"] for one in wide)


def test_seeds_are_built_on_the_devices_that_train_them(launch):
    script = """
import sys
from ptq._core.branches import as_on_accelerator
from ptq.cli import configured
from ptq.run.program import Program
from tests import toys
with as_on_accelerator():
    starts = configured.build_seeds(toys.Config(num_seeds=4), toys.build)
    program = Program(starts, num_envs=2)
    trained = program.agents(program.advance(program.start(), 1)[0])
for agents in ([start.agent for start in starts], trained):
    print(*[agent.permanent.head.bias.device.id for agent in agents], file=sys.stderr)
"""
    process = launch("-c", script, JAX_NUM_CPU_DEVICES="2", JAX_PLATFORMS="cpu")
    assert process.communicate()[1].splitlines() == ["0 0 1 1"] * 2


@needs_cpu
def test_a_cpu_keeps_its_branches():
    agent = make_agent("slots", Walk())
    assert waits(traced(agent, Walk())) > agent.period


@pytest.mark.parametrize("kind", ["slots", "pt-dqn", "nec", "gem-discrete", "linear+reset"])
def test_seeds_under_vmap_do_no_work_that_one_seed_would_skip(kind):
    agent = make_agent(kind, CheapWalk())
    with as_on_accelerator():
        alone = traced(agent, CheapWalk())
        together = traced(agent, CheapWalk(), seeds=64)
    assert waits(together) == waits(alone) <= 3 < agent.period
    assert always_run(together)["dot_general"] == always_run(alone)["dot_general"] > 0


@pytest.mark.parametrize("kind", ["pt-dqn", "gem-tabular", "returns"])
def test_seeds_under_vmap_learn_what_each_does_on_a_cpu(kind):
    env = toys.switching(20, order="random", key=KEY)
    starts = [Start(make_agent(kind, env), env, key) for key in jax.random.split(KEY, 2)]

    def learned(vectorized):
        program = Program(starts, num_envs=2, num_devices=1, float32_matmul=True)
        assert program.placement.vectorized == vectorized
        return program.agents(program.advance(program.start(), 6)[0])

    expected = learned(vectorized=not on_cpu())
    with as_on_accelerator():
        assert_close(learned(vectorized=True), expected, 1e-4)


def test_heavy_work_runs_only_if_some_row_needs_it_and_changes_only_those():
    calls = []

    def double(value):
        jax.debug.callback(lambda: calls.append(1))
        return 2 * value

    def change(needed, value):
        return seldom(needed, double, value)

    def replace(needed, value):
        return only_if(needed, lambda: double(value), known=value)

    values = jnp.array([[1, 2], [3, 4]])
    with as_on_accelerator():
        changed = jax.jit(jax.vmap(jax.vmap(change)))
        np.testing.assert_array_equal(changed(values == 0, values), values)
        assert not calls
        np.testing.assert_array_equal(changed(values == 3, values), [[1, 2], [6, 4]])
        assert calls
        np.testing.assert_array_equal(jax.vmap(replace)(values[0] == 2, values[0]), [1, 4])


def test_products_are_traced_in_float32_only_if_asked():
    def text(**options):
        start = Start(make_agent("pqn", Walk()), Walk(), KEY)
        program = Program([start], num_envs=2, **options)
        return str(program._loop.trace(program.state, program._env_arrays, np.int32(0)).jaxpr)

    assert "HIGHEST" in text(float32_matmul=True)
    assert "HIGHEST" not in text()


@needs_cpu
def test_a_cpu_leaves_products_to_its_library_but_not_sums():
    def uses_library(function):
        lowered = jax.jit(function).lower(jnp.zeros((4096, 8)))
        return "ynn" in lowered.compile(compiler_options()).as_text()

    assert uses_library(lambda rows: rows @ rows.T)
    assert not uses_library(lambda rows: rows.sum(axis=1))


def test_kernels_run_concurrently_only_on_gpus_that_do_not_communicate(monkeypatch):
    concurrent = {"xla_gpu_command_buffer_scheduling_mode": "CONCURRENT"}
    lowered = jax.jit(jnp.negative).lower(1.0)
    assert lowered.compile(concurrent)(1.0) == -1  # XLA refuses an option that it does not know.
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(jax, "__version_info__", (0, 11, 2))
    assert compiler_options() == concurrent
    assert compiler_options(devices_communicate=True) == {}
    monkeypatch.setattr(jax, "__version_info__", (9, 0, 0))
    assert compiler_options(deterministic=True) == {"xla_gpu_deterministic_ops": True}


def test_spare_worlds_are_used_only_where_they_change_nothing_that_the_user_chose():
    game = ptq.envs.CraftaxClassic()

    class Own(ptq.envs.CraftaxClassic):
        pass

    with as_on_accelerator():
        assert spares.steps_per_spare(ptq.envs.StickyActions(game, 0.1), period=128) == 16
        assert spares.steps_per_spare(game, period=20) == 10
        assert spares.steps_per_spare(game, period=1) is None
        assert spares.steps_per_spare(ptq.envs.CraftaxClassic(reset_pool=2), period=32) is None
        assert spares.steps_per_spare(Own(), period=32) is None


def test_episodes_that_start_in_spare_worlds_each_have_a_new_one():
    class Watcher(ptq.AbstractAgent):
        """Stands still, and keeps what it saw after each step of the last rollout."""

        seen: jax.Array
        period: int = eqx.field(static=True, default=64)

        def start(self, obs):
            return self, obs

        def values(self, obs):
            return jnp.zeros(17)

        def act(self, view, key):
            return jnp.zeros(len(view), jnp.int32)

        def learn(self, view, transition):
            return self, transition.next_obs, transition.next_obs

        def end_rollout(self, view, records, key):
            return ptq.replace(self, seen=records), view, {}

    env = ptq.envs.StickyActions(ptq.envs.CraftaxClassic(time_limit=16), 0.1)
    with as_on_accelerator():
        stepper = ptq.Stepper(Watcher(jnp.zeros((64, 2, env.obs_size))), env, num_envs=2, key=KEY)
        played = stepper.advance(1)
    assert played["length"][played["done"]].tolist() == [16] * 8
    first_views = np.asarray(stepper.agent.seen)[played["done"][0]]
    assert len(np.unique(first_views, axis=0)) == 8


@pytest.mark.parametrize(
    ("visible", "jobs", "expected"),
    [
        ("", 2, [(None, None), (None, None)]),
        ("0,1", 1, [(None, None)]),
        ("4,5,6,7", 2, [("4,6", None), ("5,7", None)]),
        ("0,1", 3, [("0", "0.375"), ("1", "0.750"), ("0", "0.375")]),
    ],
)
def test_jobs_get_gpus_of_their_own_or_shares_of_memory(visible, jobs, expected, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    monkeypatch.delenv("XLA_PYTHON_CLIENT_PREALLOCATE")
    shares = gpus.share_gpus(jobs)
    names = "CUDA_VISIBLE_DEVICES", "XLA_PYTHON_CLIENT_MEM_FRACTION"
    assert [tuple(map(share.get, names)) for share in shares] == expected


def test_without_a_list_the_driver_is_asked_and_a_users_memory_setting_stands(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(shutil, "which", lambda name: name)
    listing = subprocess.CompletedProcess([], 0, stdout="GPU-a\n")
    monkeypatch.setattr(subprocess, "run", lambda *args, **kwargs: listing)
    assert gpus.share_gpus(2) == [{"CUDA_VISIBLE_DEVICES": "GPU-a"}] * 2


def test_the_self_check_passes_and_notices_a_wrong_branch(tmp_path, monkeypatch, capsys):
    selfcheck.main(["--only", "agreement", "--json", str(tmp_path / "check.json")])
    assert json.loads((tmp_path / "check.json").read_text())["passed"] == {"agreement": True}
    assert "it is a folder" in refusal(selfcheck.main, f"--json {tmp_path}", capsys)

    monkeypatch.setattr(device_checks, "gap_to_cpu", lambda config, build: float("nan"))
    with pytest.raises(SystemExit, match="1"):
        selfcheck.main(["--only", "agreement"])
    assert "FAILED" in capsys.readouterr().out


@needs_cpu
def test_the_trials_tell_a_faulty_device_from_a_sound_one():
    c = toys.Config(steps=64)
    assert device_checks.resumes_exactly(c, toys.build)
    assert device_checks.steps_per_second(c, toys.build, seconds=0.05) > 0

    def faulty(config, key):
        return make_agent("linear", Walk(), alpha=0.5 if on_cpu() else 0.51), Walk()

    assert device_checks.gap_to_cpu(c, faulty) > 0.01


def test_the_self_check_times_a_save_and_notices_a_lost_write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert min(device_checks.seconds_to_save(2**16)) > 0
    assert not list(tmp_path.iterdir())
    assert device_checks.replay_is_sound_past(2**16)
    monkeypatch.setattr(ptq.Replay, "add", lambda replay, step, truncated: replay)
    assert not device_checks.replay_is_sound_past(2**16)
