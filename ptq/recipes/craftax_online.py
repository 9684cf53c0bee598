"""Learn Craftax online, from two environments and without replay."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, TypeVar

import jax
import optax
from jaxtyping import PRNGKeyArray

import ptq
from ptq.analysis.curves import plot_learning_curve
from ptq.analysis.summary import format_summary
from ptq.run import cli, hosts
from ptq.run.config import Bounds, Count, Fraction, Rate, RunConfig, Steps

__all__ = ["Config", "build", "launch", "main"]

C = TypeVar("C", bound="Config")

_SMALL = {"steps": 1_000_000, "width": 256, "depth": 2, "transient_width": 256}
_QUICK = {
    **{"steps": 360_000, "width": 256, "depth": 2, "input_norm": "running", "minibatches": 4},
    **{"lr": 2e-3, "lr_end": 5e-5, "lr_horizon": 360_000, "transient_lr": 1.0, "decay": 0.7},
    **{"gamma": 0.9, "epsilon_start": 0.3, "epsilon_end": 0.02, "epsilon_horizon": 300_000},
    "transient_width": 128,
}
# Where an agent's published settings differ from PTQ-Memory's.
_AGENTS = {
    "ptq-iht": {"num_bins": 65_536, "transient_lr": 0.8, "decay": 0.85},
    "ptq-neurips": {"transient_lr": 0.003, "decay": 0.95},
}


@dataclass(frozen=True, kw_only=True)
class Config(RunConfig):
    """Learn Craftax-Classic online. The defaults shown are the paper's experiment, which takes
    about a day on a CPU. `--preset small` is the same with 2x256 networks and 1M steps.
    `--preset quick` has its own rates, and takes about five minutes on two cores."""

    presets: ClassVar[dict[str, dict[str, Any]]] = {"paper": {}, "small": _SMALL, "quick": _QUICK}

    steps: Steps = 16_000_000
    """Steps summed over environments, rounded up to whole rollouts. Takes 1e6, 16M or 200k."""
    num_envs: Count = 2
    """Parallel environments."""
    agent: Literal["ptq-memory", "ptq-iht", "tm-only", "ptq-neurips", "pqn"] = "ptq-memory"
    """ptq-iht has its own defaults: 65,536 bins, a transient rate of 0.8 and a decay of 0.85.
    ptq-neurips has a transient rate of 0.003."""
    env: Literal["craftax-classic", "craftax"] = "craftax-classic"
    """The game."""
    reset_pool: Count | None = None
    """New worlds built at a time. By default one per 16 environments, or one on a CPU."""
    gamma: Fraction = 0.99
    """The discount."""
    epsilon_start: Fraction = 0.1
    """The chance of a random action at first."""
    epsilon_end: Fraction = 0.005
    """The chance of a random action in the end."""
    epsilon_horizon: Steps = 100_000_000
    """Steps over which epsilon moves from start to end."""
    width: Count = 1024
    """Units in each hidden layer of the permanent network."""
    depth: Annotated[int, Bounds(0, 256)] = 4
    """Hidden layers of the permanent network."""
    input_norm: Literal["batch-renorm", "running", "none"] = "batch-renorm"
    """How the network normalises observations."""
    lr: Rate = 1e-4
    """The network's RAdam learning rate at first."""
    lr_end: Rate = 0.0
    """The learning rate in the end."""
    lr_horizon: Steps = 500_000_000
    """Steps over which the learning rate moves from start to end."""
    max_grad_norm: Rate = 1.0
    """Gradients are scaled down to at most this norm."""
    period: Count = 32
    """Steps per environment in a rollout. The network learns after each."""
    minibatches: Count = 8
    """Gradient steps per rollout. Must divide period x num-envs."""
    q_lambda: Fraction | None = None
    """pqn only: learn toward Q(lambda) returns, and not one-step targets."""
    transient_lr: Rate = 1.3
    """The transient's step size: alpha, shared among the tables, or its network's RAdam rate."""
    decay: Fraction = 0.95
    """What transient values are multiplied by after each consolidation."""
    rho: Fraction = 0.85
    """The weight of an observation's own slot; its bin's other slots share the rest."""
    num_tables: Count = 2
    """Hash tables in the memory."""
    band_length: Count = 128
    """MinHash values per table. With fewer, similar observations share a bin more often."""
    num_bins: Count = 2048
    """Bins in each table."""
    num_slots: Count = 32
    """Slots in each bin."""
    crop: Count = 7
    """Side of the central square of the view that is tokenized: an odd number."""
    transient_width: Count = 1024
    """ptq-neurips only: units in each hidden layer of the transient network."""
    transient_depth: Annotated[int, Bounds(0, 256)] = 2
    """ptq-neurips only: hidden layers of the transient network."""

    @classmethod
    def defaults(cls, chosen: Mapping[str, Any]) -> dict[str, Any]:
        return super().defaults(chosen) | _AGENTS.get(chosen.get("agent", ""), {})

    def check(self) -> None:
        super().check()
        if self.q_lambda is not None and self.agent != "pqn":
            raise ptq.ConfigError(f"--q-lambda is an option of pqn, not of {self.agent}")
        if self.period * self.num_envs % self.minibatches and self.agent != "tm-only":
            raise ptq.ConfigError(
                f"--minibatches ({self.minibatches}) must divide a rollout of "
                f"--period x --num-envs = {self.period * self.num_envs} steps"
            )


def build(c: Config, key: PRNGKeyArray) -> tuple[ptq.AbstractAgent, ptq.envs.AbstractEnvironment]:
    """The agent and the environment."""
    network_key, transient_key = jax.random.split(key)
    env = ptq.envs.make(c.env, reset_pool=c.reset_pool)
    sizes = env.obs_size, env.num_actions
    epsilon = ptq.LinearSchedule(c.epsilon_start, c.epsilon_end, float(c.epsilon_horizon))
    common: dict[str, Any] = {"gamma": c.gamma, "exploration": ptq.EpsilonGreedy(epsilon)}
    if c.agent == "tm-only":
        permanent, rule = ptq.ZeroPermanent(env.num_actions), ptq.DecayOnly(c.period, c.decay)
        return ptq.PTQ(
            permanent, _memory(c, env, transient_key), rule, c.transient_lr, **common
        ), env

    network = ptq.PermanentMLP(*sizes, c.width, c.depth, input_norm=c.input_norm, key=network_key)
    lr = ptq.LinearSchedule(c.lr, c.lr_end, float(c.lr_horizon))
    optimizer = ptq.Optimizer(optax.radam(1.0), lr, max_norm=c.max_grad_norm)
    if c.agent == "pqn":
        return ptq.PQN(
            network, optimizer, c.period, c.minibatches, lambda_=c.q_lambda, **common
        ), env

    rule = ptq.Consolidation(optimizer, c.period, c.minibatches, c.decay)
    if c.agent == "ptq-neurips":
        transient = ptq.NetworkTransient(
            ptq.PermanentMLP(
                *sizes, c.transient_width, c.transient_depth, input_norm="none", key=transient_key
            ),
            ptq.Optimizer(optax.radam(1.0), c.transient_lr, max_norm=c.max_grad_norm),
        )
        return ptq.PTQ(network, transient, rule, 1.0, **common), env
    return ptq.PTQ(network, _memory(c, env, transient_key), rule, c.transient_lr, **common), env


def _memory(c: Config, env: ptq.envs.AbstractEnvironment, key: PRNGKeyArray) -> ptq.HashedMemory:
    if c.agent == "ptq-iht":
        tables = ptq.IndexHashTable(c.num_tables, c.num_bins, env.num_actions)
    else:
        tables = ptq.SlotTables(c.num_tables, c.num_bins, c.num_slots, env.num_actions, c.rho)
    minhash = ptq.MinHash(c.num_tables * c.band_length, key=key)
    return ptq.HashedMemory(ptq.GridTokens(env.layout, c.crop), minhash, tables)


def launch(
    recipe: str, config: type[C], build: cli.Build[C], args: Sequence[str] | None = None
) -> None:
    """Run a recipe that extends this one, given its own name, `Config` and `build`."""
    with cli.exit_on_error():
        c = cli.parse(config, recipe, args)
        result = cli.run(c, recipe, build)
        if hosts.is_leader():
            print(format_summary(result.summary))
            title = f"{c.label or c.agent} on {c.env}"
            print(
                "Learning curve:", plot_learning_curve(result.out, result.summary["steps"], title)
            )


def main(args: Sequence[str] | None = None) -> None:
    """Run the recipe with these flags, or with the command line's."""
    launch("craftax_online", Config, build, args)


if __name__ == "__main__":
    main()
