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
from typing import Any, Literal

import tyro

ROOT = Path(__file__).absolute().parents[1]
TESTS = "compat", "analysis", "data", "envs/test_adapters.py", "recipes/test_examples.py"


def call(*words: Any, **options: Any) -> None:
    subprocess.run([*map(str, words)], check=True, **options)


def install(way: str, folder: Path, python: str) -> Path:
    """Returns the new environment's Python."""
    call("git", "clone", "-q", ROOT, clone := folder / "clone")
    call(python, "-m", "venv", folder / "venv")
    own = folder / "venv/bin/python"
    if way == "wheel":
        call(own, "-m", "pip", "wheel", "-q", "--no-deps", "-w", folder, clone)
        call(own, "-m", "pip", "install", "-q", *folder.glob("*.whl"))
    elif way == "git":
        call(own, "-m", "pip", "install", "-q", f"git+{clone.as_uri()}")
    else:
        resolution = "lowest-direct" if way == "lowest" else "highest"
        options = "-q", "--compile-bytecode", "--link-mode=copy", f"--resolution={resolution}"
        call("uv", "pip", "install", "-p", own, *options, f"{clone}[test]")
    return own


def stamps(folder: Path) -> dict[Path, int]:
    files = [path for path in folder.rglob("*") if "__pycache__" not in path.parts]
    return {path: path.stat().st_size for path in files if path.is_file()}


def check(way: str, folder: Path, python: str) -> None:
    own, packages = install(way, folder, python), folder / "venv/lib"
    before = stamps(packages)
    assert any(path.parts[-2:] == ("ptq", "py.typed") for path in before)
    call("chmod", "-R", "a-w", packages)
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "1", "PYTHONPATH": ""}
    options = {"cwd": folder, "env": environment, "stdout": subprocess.DEVNULL}
    recipe, began = (own, "-m", "ptq.recipes.craftax_online"), time.monotonic()
    call(*recipe, "--help", **options)
    seconds = time.monotonic() - began
    call(*recipe, "--preset=quick", "--steps=5000", "--out=run", **options)
    call(*recipe, "--resume", "--steps=10000", "--out=run", **options)
    call(own, "-m", "ptq.recipes.evaluate", "run", "--episodes=1", "--gif=a.gif", **options)
    if changed := {str(path) for path, _ in stamps(packages).items() ^ before.items()}:
        raise SystemExit(f"{way}: running changed the installation: {sorted(changed)}")
    if way in ("lowest", "newest"):
        call(own, "-m", "pytest", "-q", "-n0", *(f"tests/{x}" for x in TESTS), cwd=folder / "clone")
    versions = json.loads((folder / "run/config.json").read_text())["versions"]
    print(f"{way} works, and --help takes {seconds:.1f} s: {versions}", flush=True)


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
