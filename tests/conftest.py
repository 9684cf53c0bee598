import os
import subprocess
import sys
from pathlib import Path

import hypothesis
import pytest

from ptq.run import machine

ROOT = Path(__file__).parents[1]
hypothesis.settings.register_profile("ptq", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("ptq")
machine.tune_xla()
# Tests spend their time compiling, much of it in LLVM's optimiser. XLA's own passes still run.
os.environ["XLA_FLAGS"] += " --xla_backend_optimization_level=0"


@pytest.fixture(scope="session", autouse=True)
def compilation_cache(tmp_path_factory):
    """One cache for the tests and their subprocesses, apart from the user's own."""
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))
    machine.use_compilation_cache()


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
