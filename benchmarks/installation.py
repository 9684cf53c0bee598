"""Install ptq into clean environments, and run the main job from another folder. Needs `uv`.

    python benchmarks/installation.py wheel git lowest newest --newest-python python3.13

`wheel` and `git` install with pip, from the last commit. `lowest` has the oldest versions of the
direct dependencies that ptq allows, and `newest` has another Python. Those two also run some tests.
Packages are made read-only, and since that does not stop root, they are also checked for changes.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Literal

import tyro

ROOT = Path(__file__).absolute().parents[1]
TESTS = "compat", "analysis", "data", "envs/test_adapters.py", "recipes/test_examples.py"


def call(words: list[str | Path], folder: Path | None = None) -> None:
    subprocess.run(words, check=True, cwd=folder)


def install(way: str, folder: Path, base_python: str) -> Path:
    """Returns the new environment's Python."""
    clone = folder / "clone"
    call(["git", "clone", "-q", ROOT, clone])
    call([base_python, "-m", "venv", folder / "venv"])
    python = folder / "venv/bin/python"
    if way == "wheel":
        call([python, "-m", "pip", "wheel", "-q", "--no-deps", "-w", folder, clone])
        (wheel,) = folder.glob("*.whl")
        call([python, "-m", "pip", "install", "-q", wheel])
    elif way == "git":
        call([python, "-m", "pip", "install", "-q", f"git+{clone.as_uri()}"])
    else:
        resolution = "lowest-direct" if way == "lowest" else "highest"
        # Copies and not links into uv's cache, since the files are about to be made read-only.
        options = ["-q", "--compile-bytecode", "--link-mode=copy", f"--resolution={resolution}"]
        call(["uv", "pip", "install", "-p", python, *options, f"{clone}[test]"])
    return python


def file_sizes(folder: Path) -> dict[Path, int]:
    paths = [path for path in folder.rglob("*") if "__pycache__" not in path.parts]
    return {path: path.stat().st_size for path in paths if path.is_file()}


def check(way: str, folder: Path, base_python: str) -> None:
    python = install(way, folder, base_python)
    packages = folder / "venv/lib"
    before = file_sizes(packages)
    assert any(path.parts[-2:] == ("ptq", "py.typed") for path in before)
    call(["chmod", "-R", "a-w", packages])

    def run_recipe(command: str) -> None:
        subprocess.run(
            [python, "-m", *f"ptq.recipes.{command}".split()],
            check=True,
            cwd=folder,
            env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1", "PYTHONPATH": ""},
            stdout=subprocess.DEVNULL,
        )

    began = time.monotonic()
    run_recipe("craftax_online --help")
    help_seconds = time.monotonic() - began
    run_recipe("craftax_online --preset=quick --steps=5000 --out=run")
    run_recipe("craftax_online --resume --steps=10000 --out=run")
    run_recipe("evaluate run --episodes=1 --gif=a.gif")

    differences = file_sizes(packages).items() ^ before.items()
    if differences:
        changed = sorted({str(path) for path, _ in differences})
        raise SystemExit(f"{way}: running changed the installation: {changed}")
    if way in ("lowest", "newest"):
        tests = [f"tests/{name}" for name in TESTS]
        call([python, "-m", "pytest", "-q", "-n0", *tests], folder / "clone")
    versions = json.loads((folder / "run/config.json").read_text())["versions"]
    print(f"{way} works, and --help takes {help_seconds:.1f} s: {versions}", flush=True)


def main(
    ways: list[Literal["wheel", "git", "lowest", "newest"]], /, newest_python: str = sys.executable
) -> None:
    """Check.

    Args:
        ways: Which installations.
        newest_python: The interpreter for `newest`. The others use this script's.
    """
    for way in ways:
        with tempfile.TemporaryDirectory() as folder:
            check(way, Path(folder), newest_python if way == "newest" else sys.executable)


if __name__ == "__main__":
    tyro.cli(main)
