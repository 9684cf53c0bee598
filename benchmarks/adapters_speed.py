"""What the adapters cost: steps per second of craftax_continual's agent and of its ablation.

python benchmarks/adapters_speed.py
"""

import jax
import tyro
from contenders import Contender, Ratio, Runner, measure, summarise

import ptq
from ptq.recipes.craftax_continual import Config, build


def stepped(config: Config) -> Runner:
    agent, env = build(config, jax.random.key(0))
    return ptq.Stepper(agent, env, key=jax.random.key(1)).advance


def main(rounds: int = 15, seconds: float = 1.0) -> None:
    """The two take this many turns, of about this length."""
    best = ptq.recipes.parse(Config)
    ablated = ptq.recipes.parse(Config, ["--ablate", "transient"])
    contenders = {"best": Contender(stepped, best), "ablation": Contender(stepped, ablated)}
    rates = measure(contenders, rounds=rounds, seconds=seconds)
    summarise(rates, {"best_vs_ablation": Ratio("best", "ablation", target=0.7)})


if __name__ == "__main__":
    tyro.cli(main)
