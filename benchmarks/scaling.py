"""Steps per second on Craftax-Classic by the number of environments, on a CPU or a GPU.

    python benchmarks/scaling.py --json scaling.json

On a GPU it also times the paper's two experiments at their real size, and sets the time that each
would take beside its target for one H100.
"""

import dataclasses
import json
from pathlib import Path

import jax
import runtime
import tyro
from contenders import Contender, Ratio, literal, measure, ours, summarise

from ptq.recipes import craftax_benchmark, craftax_online

RATIOS = {
    "memory_vs_pqn": Ratio("memory_1024", "pqn_1024", target=0.95),
    "memory_vs_literal": Ratio("memory_1024", "literal_1024", target=1.5),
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
    runtime.tune_xla()
    contenders: dict[str, Contender] = {}
    for count in flags.num_envs:
        minibatches = 8 if count <= 16 else 32
        config = craftax_online.Config(num_envs=count, minibatches=minibatches, width=256, depth=2)
        contenders[f"memory_{count}"] = Contender(ours, config)
        contenders[f"pqn_{count}"] = Contender(ours, dataclasses.replace(config, agent="pqn"))
        if count == 1024:
            contenders["literal_1024"] = Contender(literal, config)

    at_real_size = flags.paper
    if at_real_size is None:
        at_real_size = jax.default_backend() != "cpu"
    experiments = EXPERIMENTS if at_real_size else {}
    for name, (config, _) in experiments.items():
        contenders[name] = Contender(ours, config)

    rates = measure(contenders, rounds=flags.rounds, seconds=flags.seconds)
    results = summarise(rates, RATIOS)
    for name, (config, target) in experiments.items():
        hours = config.steps / results["steps_per_second"][name] / 3600
        results[f"{name}_hours"] = hours
        print(f"{name:<22}{hours:8.2f} hours at that rate; the target on one H100 is {target}")
    if flags.json:
        flags.json.write_text(json.dumps(results, indent=2) + "\n")


if __name__ == "__main__":
    main(tyro.cli(Flags))
