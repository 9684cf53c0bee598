import ctypes
import gc
import os
import platform
import subprocess
import sys
from pathlib import Path

import equinox as eqx
import hypothesis
import jax
import psutil
import pytest

from ptq.system import caches, machine

ROOT = Path(__file__).parents[1]
GROWTH = 900 * 2**20  # Bytes by which a worker may grow between two clearings.
next_clearing = GROWTH
hypothesis.settings.register_profile("ptq", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("ptq")
# Tracing makes millions of objects, and by default Python would walk them all again and again.
gc.set_threshold(100_000, 50, 100)
machine.tune_xla()
# Workers and their subprocesses share a GPU, so each takes its memory only as it needs it.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
# Tests spend their time compiling, mostly in LLVM. XLA's own passes still run. An unknown flag
# aborts, hence the version. Set --xla_backend_optimization_level=3 to test the code that users get.
if "xla_backend_optimization_level" not in os.environ["XLA_FLAGS"]:
    os.environ["XLA_FLAGS"] += " --xla_backend_optimization_level=0"
    if jax.__version_info__[:2] == (0, 10):
        os.environ["XLA_FLAGS"] += (
            " --xla_cpu_use_fusion_emitters=false --xla_llvm_disable_expensive_passes=true"
            " --xla_cpu_parallel_codegen_split_count=1"
        )


@pytest.fixture(scope="session", autouse=True)
def compilation_cache(tmp_path_factory, pytestconfig):
    """One cache for the tests and their subprocesses, apart from the user's own."""
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))
    # JAX finds a compiled program by its whole text, so workers and later test runs can share it.
    # ptq's own caches are under test, and start empty.
    (caches.cache_folder() / "xla").symlink_to(pytestconfig.cache.mkdir("xla"))
    # XLA's GPU caches would put the link's path, which is new each time, into every key.
    os.environ["JAX_PERSISTENT_CACHE_ENABLE_XLA_CACHES"] = "none"
    jax.config.update("jax_persistent_cache_enable_xla_caches", "none")
    caches.use_compilation_cache()


@pytest.fixture(autouse=True)
def little_memory():
    """Drop traces and compiled programs whenever they have grown large."""
    global next_clearing
    yield
    process = psutil.Process()
    if process.memory_info().rss > next_clearing:
        clear_caches()
        next_clearing = process.memory_info().rss + GROWTH


@pytest.fixture(scope="module", autouse=True)
def few_programs():
    """Each compiled program holds hundreds of memory maps, of which Linux allows 65,530."""
    yield
    if sys.platform == "linux" and Path("/proc/self/maps").read_text().count("\n") > 20_000:
        clear_caches()


def clear_caches():
    jax.clear_caches()
    eqx.clear_caches()
    gc.collect()
    if platform.libc_ver()[0] == "glibc":  # It would otherwise keep what XLA's threads have freed.
        ctypes.CDLL(None).malloc_trim(0)


@pytest.fixture
def launch():
    processes = []

    def launch(*args, **env):
        command = [sys.executable, *map(str, args)]
        process = subprocess.Popen(
            command, cwd=ROOT, env=os.environ | env, stderr=subprocess.PIPE, text=True
        )
        processes.append(process)
        return process

    yield launch
    for process in processes:
        process.kill()
        process.wait()
        process.stderr.close()


def pytest_addoption(parser):
    parser.addoption("--exhaustive", action="store_true", help="also run the tests so marked")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--exhaustive"):
        items[:] = [item for item in items if not item.get_closest_marker("exhaustive")]
