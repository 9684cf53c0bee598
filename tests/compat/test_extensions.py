"""Released runs of the later parts open, resume and report, and every class id is in some run."""

import json
import re
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest

import ptq
from ptq._core.arrays import digest, named_arrays
from ptq.store import names
from ptq.store.identity import function_paths
from ptq.store.migrations import with_defaults
from ptq.store.stored import StoredRun
from tests.compat import extensions, record
from tests.compat.stored import STORED
from tests.toys import assert_close, without_functions

pytestmark = pytest.mark.slow

HERE = Path(__file__).parent
ARCHIVES = sorted(HERE.glob("release_*/*.tar.xz"))
# Each compiles Craftax's step once more. They always open, and resume with --exhaustive.
SLOW_TO_RESUME = {f"craftax-{name}" for name in ("controls", "full", "looks", "mosaic", "patches")}


def test_every_class_id_is_in_a_stored_run():
    blueprints = [path.read_text() for path in STORED.glob("*/blueprint.json")]
    for archive in ARCHIVES:
        with tarfile.open(archive) as packed:
            blueprints.append(packed.extractfile("./run/blueprint.json").read().decode())
    stored = set(re.findall(r'"class": "([^"]+)"', "".join(blueprints)))
    assert names.LOCATIONS.keys() - stored == set()


@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda path: path.name.partition(".")[0])
def test_a_stored_run_opens_whole_resumes_and_reports(archive, tmp_path, monkeypatch, request):
    shutil.unpack_archive(archive, tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    expected = json.loads(Path("expected.json").read_text())

    def assert_values(when):
        values = record.values(ptq.load("run"), expected["obs_size"])
        np.testing.assert_allclose(values, expected[when], rtol=1e-3, atol=1e-4)

    assert_values("stored")
    as_script = shutil.copytree("run", Path("script"))
    config = json.loads((as_script / "config.json").read_text())
    config["config"]["recipe"] = "a script"  # So that it is rebuilt from its blueprint.
    (as_script / "config.json").write_text(json.dumps(config))
    arrays = StoredRun("run").arrays(0)
    own = {path: array for path, array in arrays.items() if path.startswith("agent.")}
    assert digest(named_arrays({"agent": ptq.load(as_script)})) == digest(own)

    name = archive.name.partition(".")[0]
    is_resumed = name not in SLOW_TO_RESUME or request.config.getoption("--exhaustive")
    if is_resumed:
        extensions.resume(name, "run")
        assert_values("resumed")
    if config["task"]["episodic"] and len(Path("run/episodes.csv").read_text().splitlines()) == 1:
        with pytest.raises(ptq.ConfigError, match="no episode has ended"), pytest.warns():
            ptq.analysis.load_results("run")
    else:
        steps = record.RESUMED if is_resumed else record.STEPS
        assert ptq.analysis.load_results("run")["steps"].tolist() == [steps]


def test_a_run_of_format_1_is_the_same_method_as_one_of_format_2_and_forks(tmp_path):
    for release in ("88a5d56", "next"):
        archive = HERE / f"release_{release}" / "script-shaped.tar.xz"
        shutil.unpack_archive(archive, tmp_path / release, filter="data")
    old, new = tmp_path / "88a5d56" / "run", tmp_path / "next" / "run"
    before, after = StoredRun(old), StoredRun(new)
    assert (before.stored["format_version"], after.stored["format_version"]) == (1, 2)
    known = [before.stored["defaults"], after.stored["defaults"]]  # As a report pools them.
    old_parts, new_parts = (with_defaults(run.stored, known)["parts"] for run in (before, after))
    functions = function_paths(new_parts)  # The older release did not describe them.
    assert old_parts == {path: text for path, text in new_parts.items() if path not in functions}
    assert_close(before.all_arrays(), after.all_arrays())
    assert without_functions(ptq.load(old)) == without_functions(ptq.load(new))

    # A resume writes format 2, and the checkpoint of format 1 stays readable beside the new one.
    extensions.resume("script-shaped", old)
    assert StoredRun(old).stored["format_version"] == 2
    assert digest(StoredRun(old, record.STEPS).all_arrays()) == digest(before.all_arrays())
    options = {"steps": record.RESUMED, "out": tmp_path / "fork", "progress": False}
    fork = ptq.train(*extensions.shaped(), fork=f"{old}@{record.STEPS}", **options)
    assert fork.summary["state_digest"] == digest(StoredRun(old).all_arrays())
