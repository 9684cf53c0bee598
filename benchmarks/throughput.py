"""Steps per second on Craftax-Classic, for ptq and its baselines side by side.

    python benchmarks/throughput.py --json throughput.json

The peer needs the `bench` extra.
"""

import dataclasses
import importlib.util
import json
import sys
from pathlib import Path

import tyro
from contenders import bare, literal, measure, ours, rejax_pqn, summarise

from ptq.recipes.craftax_online import Config

# Key: (numerator, denominator, target).
RATIOS = {
    "small_vs_literal": ("memory", "literal", 4),
    "paper_vs_literal": ("memory_paper", "literal_paper", 2),
    "memory_vs_pqn": ("memory", "pqn", 0.85),
    "large_vs_small_table": ("memory_65536_bins", "memory", 0.8),
    "pqn_vs_peer": ("pqn", "rejax_pqn", 2),
}


def main(json_file: Path | None, num_envs: int, rounds: int, seconds: float) -> None:
    paper = Config(num_envs=num_envs)
    small = dataclasses.replace(paper, width=256, depth=2)
    contenders = {
        "environment": (bare, small),
        "memory": (ours, small),
        "memory_65536_bins": (ours, dataclasses.replace(small, num_bins=65_536)),
        "pqn": (ours, dataclasses.replace(small, agent="pqn")),
        "literal": (literal, small),
        "memory_paper": (ours, paper),
        "literal_paper": (literal, paper),
    }
    if importlib.util.find_spec("rejax"):
        contenders["rejax_pqn"] = rejax_pqn, small
    else:
        print("rejax is not measured: pip install '.[bench]'", file=sys.stderr)
    results = summarise(measure(contenders, rounds, seconds), RATIOS)
    results["setup"]["num_envs"] = num_envs
    if json_file:
        json_file.write_text(json.dumps(results, indent=2) + "\n")


@dataclasses.dataclass
class Flags:
    """Measure steps per second on Craftax-Classic."""

    json: Path | None = None
    """Where to write the results."""
    num_envs: int = 2
    """Parallel environments."""
    rounds: int = 9
    """Turns that each contender takes."""
    seconds: float = 1.5
    """About how long a turn lasts."""


if __name__ == "__main__":
    main(*dataclasses.astuple(tyro.cli(Flags)))
