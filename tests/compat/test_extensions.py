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
from ptq.store.stored import StoredRun
from tests.compat import extensions, record

HERE = Path(__file__).parent
ARCHIVES = sorted(HERE.glob("release_*/*.tar.xz"))


def test_every_class_id_is_in_a_stored_run():
    blueprints = [path.read_text() for path in HERE.glob("format_1/*/blueprint.json")]
    for archive in ARCHIVES:
        with tarfile.open(archive) as packed:
            blueprints.append(packed.extractfile("./run/blueprint.json").read().decode())
    stored = set(re.findall(r'"class": "([^"]+)"', "".join(blueprints)))
    assert names.CLASSES.keys() - stored == set()


@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda path: path.name.partition(".")[0])
def test_a_stored_run_opens_whole_resumes_and_reports(archive, tmp_path, monkeypatch):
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

    extensions.resume(archive.name.partition(".")[0], "run")
    assert_values("resumed")
    if config["task"]["episodic"] and len(Path("run/episodes.csv").read_text().splitlines()) == 1:
        with pytest.raises(ptq.ConfigError, match="no episode has ended"), pytest.warns():
            ptq.analysis.load_results("run")
    else:
        assert ptq.analysis.load_results("run")["steps"].tolist() == [record.RESUMED]
