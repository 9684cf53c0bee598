"""The stored runs of the first release, each unpacked from its archive once for the process."""

import atexit
import shutil
import tempfile
from pathlib import Path

STORED = Path(tempfile.mkdtemp(prefix="ptq-format-1-"))
atexit.register(shutil.rmtree, STORED, ignore_errors=True)
for archive in Path(__file__).with_name("format_1").glob("*.tar.xz"):
    shutil.unpack_archive(archive, STORED, filter="data")
