"""Steps per second on Craftax-Classic by the number of environments, on a CPU or a GPU.

    python benchmarks/scaling.py --json scaling.json

On a GPU it also times the paper's two experiments at their real size, and sets the time that each
would take beside its target for one H100.
"""

import dataclasses
import json
from pathlib import Path

import jax
import tyro
from contenders import Contender, literal, measure, ours, summarise

from ptq.recipes import craftax_benchmark, craftax_online
from ptq.system import machine

RATIOS = {
    "memory_vs_pqn": ("memory_1024", "pqn_1024", 0.85),
    "memory_vs_literal": ("memory_1024", "literal_1024", 1.5),
}
# Name: (configuration, target in hours).
EXPERIMENTS = {
    "paper_online": (craftax_online.Config(), 2.0),
    "paper_benchmark": (craftax_benchmark.Config(), 0.5),
}


@dataclasses.dataclass
class Flags:
    """Measure steps per second with a 2x256 network, by the number of environments."""

    json: Path | None = None
    """Where to write the results."""
    num_envs: tuple[int, ...] = (1, 2, 16, 128, 1024)
    """Up to 16 take 8 gradient steps per rollout, as online. More take 32, as in the benchmark."""
    rounds: int = 5
    """Turns that each contender takes."""
    seconds: float = 1.5
    """About how long a turn lasts."""
    paper: bool | None = None
    """Time the paper's experiments too. By default, only on an accelerator."""


def main(flags: Flags) -> None:
    machine.tune_xla()
    contenders: dict[str, Contender] = {}
    for count in flags.num_envs:
        minibatches = 8 if count <= 16 else 32
        config = craftax_online.Config(num_envs=count, minibatches=minibatches, width=256, depth=2)
        contenders[f"memory_{count}"] = ours, config
        contenders[f"pqn_{count}"] = ours, dataclasses.replace(config, agent="pqn")
        if count == 1024:
            contenders["literal_1024"] = literal, config
    at_real_size = jax.default_backend() != "cpu" if flags.paper is None else flags.paper
    experiments = EXPERIMENTS if at_real_size else {}
    contenders |= {name: (ours, config) for name, (config, _) in experiments.items()}

    results = summarise(measure(contenders, flags.rounds, flags.seconds), RATIOS)
    for name, (config, target) in experiments.items():
        hours = results[f"{name}_hours"] = config.steps / results["steps_per_second"][name] / 3600
        print(f"{name:<22}{hours:8.2f} hours at that rate; the target on one H100 is {target}")
    if flags.json:
        flags.json.write_text(json.dumps(results, indent=2) + "\n")


if __name__ == "__main__":
    main(tyro.cli(Flags))
