import os

import hypothesis
import pytest

from ptq.run import machine

hypothesis.settings.register_profile("ptq", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("ptq")
machine.tune_xla()


@pytest.fixture(scope="session", autouse=True)
def compilation_cache(tmp_path_factory):
    """One cache for the tests and their subprocesses, apart from the user's own."""
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))
    machine.use_compilation_cache()
