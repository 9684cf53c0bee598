"""Train GEM briefly on each MuJoCo body and on Atari, and check that a resume is exact.

pip install '.[mujoco,atari]' && python benchmarks/simulators.py
"""

import json
import sys
import tempfile
from pathlib import Path
from typing import Any

from ptq.recipes import gem_continuous, gem_discrete

BODIES = ("Ant", "HalfCheetah", "Hopper", "Humanoid", "Swimmer", "Walker2d")
# The paper's networks. The buffer wraps round, and the resume comes after learning has begun.
FLAGS = ["--learn-after=100", "--minibatches=4", "--replay-capacity=350"]


def digest(recipe: Any, env: str, out: Path, steps: int) -> str:
    recipe.main([*FLAGS, f"--env={env}", f"--out={out}", f"--steps={steps}", "--resume"])
    return json.loads((out / "summary.json").read_text())["state_digest"]


def is_exact(recipe: Any, env: str) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        halfway = digest(recipe, env, Path(folder, "cut"), 300)
        resumed = digest(recipe, env, Path(folder, "cut"), 600)
        whole = digest(recipe, env, Path(folder, "whole"), 600)
    return resumed == whole and resumed != halfway


def main() -> None:
    results = {"ALE/Pong-v5": is_exact(gem_discrete, "ALE/Pong-v5")}
    for body in BODIES:
        results[f"{body}-v5"] = is_exact(gem_continuous, f"{body}-v5")
    for env, exact in results.items():
        print(f"{env}: the resumed run {'equals' if exact else 'DIFFERS from'} the whole one")
    sys.exit(0 if all(results.values()) else 1)


if __name__ == "__main__":
    main()
