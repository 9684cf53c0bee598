"""What the inferred context costs: the general continual agent's speed over its ablation's.

python benchmarks/context_speed.py
"""

import jax
import tyro
from contenders import Contender, Ratio, Runner, measure, summarise

import ptq
from ptq.recipes.continual import Config, build

ENVS = ("Pendulum-v1", "SpaceInvaders-MinAtar")


def stepped(config: Config) -> Runner:
    agent, env = build(config, jax.random.key(0))
    return ptq.Stepper(agent, env, key=jax.random.key(1)).advance


def main(envs: tuple[str, ...] = ENVS, rounds: int = 9, seconds: float = 0.5) -> None:
    """In each environment, with shuffled actions, the two take this many turns of this length."""
    contenders = {}
    ratios = {}
    for env in envs:
        flags = ["--preset", "general", "--env", env, "--change", "actions", "--num-regimes", "2"]
        ablated = [*flags, "--ablate", "transient"]
        contenders[env] = Contender(stepped, ptq.recipes.parse(Config, flags))
        contenders[f"{env} ablation"] = Contender(stepped, ptq.recipes.parse(Config, ablated))
        ratios[f"{env} ratio"] = Ratio(env, f"{env} ablation", target=0.6)
    summarise(measure(contenders, rounds=rounds, seconds=seconds), ratios)


if __name__ == "__main__":
    tyro.cli(main)
