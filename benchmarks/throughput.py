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
from contenders import (
    Contender,
    Ratio,
    bare,
    literal,
    measure,
    memory_bound,
    ours,
    own_step,
    package_step,
    rejax_pqn,
    summarise,
)

from ptq.recipes.craftax_online import Config

RATIOS = {
    "small_vs_literal": Ratio("memory", "literal", target=25),
    "paper_vs_literal": Ratio("memory_paper", "literal_paper", target=7),
    "paper_vs_bound": Ratio("memory_paper", "bound_paper", target=0.7),
    "memory_vs_pqn": Ratio("memory", "pqn", target=0.85),
    "large_vs_small_table": Ratio("memory_65536_bins", "memory", target=0.8),
    "pqn_vs_peer": Ratio("pqn", "rejax_pqn", target=2),
    "env_vs_package": Ratio("step", "package_step", target=2),
    "full_env_vs_package": Ratio("full_step", "full_package_step", target=2),
}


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
    only: tuple[str, ...] = ()
    """Time only these contenders, such as `step package_step`."""


def main(flags: Flags) -> None:
    paper = Config(num_envs=flags.num_envs)
    small = dataclasses.replace(paper, width=256, depth=2)
    classic = Config(num_envs=1)
    full = dataclasses.replace(classic, env="craftax")
    contenders = {
        "step": Contender(own_step, classic),
        "package_step": Contender(package_step, classic),
        "full_step": Contender(own_step, full),
        "full_package_step": Contender(package_step, full),
        "environment": Contender(bare, small),
        "memory": Contender(ours, small),
        "memory_65536_bins": Contender(ours, dataclasses.replace(small, num_bins=65_536)),
        "pqn": Contender(ours, dataclasses.replace(small, agent="pqn")),
        "literal": Contender(literal, small),
        "memory_paper": Contender(ours, paper),
        "literal_paper": Contender(literal, paper),
        "bound_paper": Contender(memory_bound, paper),
    }
    if importlib.util.find_spec("rejax"):
        contenders["rejax_pqn"] = Contender(rejax_pqn, small)
    else:
        print("rejax is not measured: pip install '.[bench]'", file=sys.stderr)

    if flags.only:
        contenders = {name: contenders[name] for name in flags.only}
    rates = measure(contenders, rounds=flags.rounds, seconds=flags.seconds)
    results = summarise(rates, RATIOS)
    results["setup"]["num_envs"] = flags.num_envs
    if flags.json:
        flags.json.write_text(json.dumps(results, indent=2) + "\n")


if __name__ == "__main__":
    main(tyro.cli(Flags))
