"""The flags that choose and size an agent."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, get_args

from ptq._core.errors import ConfigError
from ptq.cli.config import Bounds, Count, Fraction, Rate, RunConfig, Steps, flag

Depth = Annotated[int, Bounds(0, 256)]
Agent = Literal[
    "ptq-memory",
    "ptq-iht",
    "tm-only",
    "ptq-neurips",
    "pqn",
    "dqn",
    "pt-dqn",
    "nec",
    "ppo",
    "stream-q",
]
Regularizer = Literal["none", "ewc", "continual-backprop", "reset-head", "reset-all"]

_PTQ = "ptq-memory", "ptq-iht", "ptq-neurips"
# Settings that are off by default, and the agents that can turn them on.
_ONLY_FOR = {
    "q_lambda": (*_PTQ, "pqn", "ppo", "stream-q"),
    "regularizer": (*_PTQ, "pqn", "ppo", "dqn"),
    "duelling": (*_PTQ, "pqn", "dqn"),
    "epochs": (*_PTQ, "pqn", "ppo"),
    "weight_decay": (*_PTQ, "pqn", "ppo", "dqn", "pt-dqn", "nec"),
    "gap": (*_PTQ, "tm-only"),
    "stretches": _PTQ,
}
_MEMORY = "ptq-memory", "ptq-iht", "tm-only"
_NETWORK = (*_PTQ, "pqn", "ppo", "dqn", "pt-dqn", "nec")
_REPLAYING = "dqn", "pt-dqn"
_EXPLORING = tuple(agent for agent in get_args(Agent) if agent != "ppo")
# Settings that every agent accepts, and the agents that use them.
_USED_BY = {
    "epsilon_start": _EXPLORING,
    "epsilon_end": _EXPLORING,
    "epsilon_horizon": _EXPLORING,
    "temperature": _EXPLORING,
    "temperature_end": _EXPLORING,
    "width": (*_NETWORK, "stream-q"),
    "depth": (*_NETWORK, "stream-q"),
    "lr": (*_NETWORK, "stream-q"),
    "filters": _NETWORK,
    "input_norm": _NETWORK,
    "layer_norm": _NETWORK,
    "optimizer": _NETWORK,
    "lr_end": _NETWORK,
    "lr_horizon": _NETWORK,
    "max_grad_norm": _NETWORK,
    "minibatches": _NETWORK,
    "entropy": ("ppo",),
    "kappa": ("stream-q",),
    "transient_lr": (*_PTQ, "tm-only", "pt-dqn", "nec"),
    "decay": (*_PTQ, "tm-only", "pt-dqn"),
    "rho": ("ptq-memory", "tm-only"),
    "num_slots": ("ptq-memory", "tm-only"),
    "num_tables": _MEMORY,
    "band_length": _MEMORY,
    "num_bins": _MEMORY,
    "transient_width": ("ptq-neurips", "pt-dqn"),
    "transient_depth": ("ptq-neurips", "pt-dqn"),
    "batch_size": _REPLAYING,
    "target_every": _REPLAYING,
    "consolidate_every": ("pt-dqn",),
    "nec_entries": ("nec",),
    "nec_neighbours": ("nec",),
    "nec_temperature": ("nec",),
    "nec_threshold": ("nec",),
}
# What an agent needs in every recipe.
_OWN = {
    "ppo": {"q_lambda": 0.9, "epochs": 4},
    "stream-q": {"q_lambda": 0.8, "lr": 1.0, "num_envs": 1},
}


@dataclass(frozen=True, kw_only=True)
class LearnerConfig(RunConfig):
    """The settings of a recipe that has several agents."""

    # By preset, and under "" for all presets: where an agent's settings differ from the defaults.
    agent_defaults: ClassVar[dict[str, dict[str, dict[str, Any]]]] = {}

    agent: str

    @classmethod
    def defaults(cls, chosen: Mapping[str, Any]) -> dict[str, Any]:
        values, agent = super().defaults(chosen), chosen.get("agent", cls.agent)
        values = values | _OWN.get(agent, {})
        for preset in ("", chosen.get("preset", cls.preset)):
            values = values | cls.agent_defaults.get(preset, {}).get(agent, {})
        return values

    def unused(self) -> set[str]:
        """The settings that have no effect with the others as they are.

        Changing one gets a notice, and does not make a second method in a report.
        """
        return set()


@dataclass(frozen=True, kw_only=True)
class AgentConfig(LearnerConfig):
    """The permanent-transient agents and their baselines. The defaults are those for Craftax."""

    agent: Agent = "ptq-memory"
    """The learner. Some have their own defaults, which a run's config.json shows."""
    gamma: Fraction = 0.99
    """The discount."""
    epsilon_start: Fraction = 0.1
    """The chance of a random action at first."""
    epsilon_end: Fraction | None = 0.005
    """The chance of a random action in the end. None keeps the first."""
    epsilon_horizon: Steps = 100_000_000
    """Steps over which epsilon and the temperature move from start to end."""
    temperature: Rate | None = None
    """If given, an action that is not random is drawn from a softmax of the values over this."""
    temperature_end: Rate | None = None
    """The temperature in the end. None keeps the first."""
    gap: Annotated[float, Bounds(0, 0.999)] | None = None
    """The ptq agents and tm-only: advantage learning, which widens the best action's lead."""
    filters: tuple[Count, ...] | None = None
    """Channels of each 3x3 convolution before the dense layers, for tasks with a grid. Not for
    stream-q, whose network is always dense."""
    width: Count = 1024
    """Units in each dense hidden layer of the permanent network."""
    depth: Depth = 4
    """Dense hidden layers of the permanent network."""
    input_norm: Literal["batch-renorm", "running", "none"] = "batch-renorm"
    """How the network normalises observations."""
    layer_norm: bool = True
    """Give each hidden layer a LayerNorm."""
    duelling: Rate | None = None
    """Split the permanent's values into V(s) and advantages, which are scaled by this."""
    optimizer: Literal["radam", "adam"] = "radam"
    """Of the networks."""
    lr: Rate = 1e-4
    """The permanent network's learning rate at first. For pt-dqn it is that of plain SGD, and
    for stream-q the largest step size, which has no schedule."""
    lr_end: Rate | None = 0.0
    """The learning rate in the end. None keeps the first."""
    lr_horizon: Steps = 500_000_000
    """Steps over which the learning rate moves from start to end."""
    max_grad_norm: Rate | None = 1.0
    """Gradients are scaled down to at most this norm."""
    weight_decay: Rate | None = None
    """Each gradient step shrinks the permanent's weights by this share of the learning rate."""
    period: Count = 32
    """Steps per environment in a rollout. The network learns after each."""
    minibatches: Count = 8
    """Gradient steps per pass. They must divide period x num-envs, plus any rehearsed steps."""
    q_lambda: Fraction | None = None
    """Lambda of the returns that pqn, ppo and the ptq agents learn toward, and of stream-q.
    With None, pqn has one-step targets and the ptq agents consolidate as in the paper."""
    epochs: Count = 1
    """pqn, ppo, and the ptq agents with --q-lambda: passes over each rollout."""
    stretches: Annotated[int, Bounds(0, 2**24)] = 0
    """The ptq agents with --q-lambda: stretches of stored steps rehearsed with each rollout."""
    stretch_length: Count = 16
    """Steps in each rehearsed stretch."""
    selectivity: Annotated[float, Bounds(0, 8)] = 0.0
    """How strongly rehearsal prefers stretches that turned out better than their values."""
    entropy: Rate = 0.01
    """ppo only: the weight of the policy's entropy."""
    kappa: Rate = 2.0
    """stream-q only: the larger, the more tightly its step is bounded."""
    regularizer: Regularizer = "none"
    """For the permanent network of pqn, ppo, dqn or a ptq agent. A reset is told of each switch."""
    ewc_strength: Rate = 10.0
    """ewc only: the weight of its penalty."""
    replacement_rate: Fraction = 1e-4
    """continual-backprop only: units replaced per mature unit and gradient step."""
    maturity: Annotated[int, Bounds(0, 2**30)] = 100
    """continual-backprop only: gradient steps for which a new unit is spared."""
    transient_lr: Rate = 1.3
    """The transient's step size: alpha, shared among the tables; its network's rate; nec's eta."""
    decay: Fraction = 0.95
    """What the transient is multiplied by after each consolidation."""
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
    transient_width: Count = 1024
    """ptq-neurips and pt-dqn: units in each dense hidden layer of the transient network."""
    transient_depth: Depth = 2
    """ptq-neurips and pt-dqn: dense hidden layers of the transient network."""
    replay_capacity: Count = 100_000
    """dqn, pt-dqn and --stretches: steps in the replay buffer."""
    batch_size: Count = 64
    """dqn and pt-dqn: transitions in each gradient step."""
    target_every: Count = 1000
    """dqn and pt-dqn: steps between copies to the target network."""
    consolidate_every: Count = 50_000
    """pt-dqn only: steps between the permanent's passes."""
    nec_entries: Count = 1024
    """nec only: entries in its table."""
    nec_neighbours: Count = 16
    """nec only: entries that a read takes."""
    nec_temperature: Rate = 0.1
    """nec only: of the softmax over cosines."""
    nec_threshold: Fraction = 0.85
    """nec only: a write changes an entry that is at least this similar, or else adds one."""

    @property
    def has_memory(self) -> bool:
        """The agent hashes its observations, and so needs a tokenizer."""
        return self.agent in _MEMORY

    @property
    def needs_boundaries(self) -> bool:
        """The agent must be told of each switch of task."""
        return self.regularizer.startswith("reset")

    def unused(self) -> set[str]:
        unused = {name for name, agents in _USED_BY.items() if self.agent not in agents}
        if self.lr_end is None:
            unused.add("lr_horizon")
        if self.epsilon_end is None and self.temperature_end is None:
            unused.add("epsilon_horizon")
        if self.depth == 0:
            unused.add("width")
        if not self.stretches:
            unused |= {"stretch_length", "selectivity"}
        if not self.stretches and self.agent not in _REPLAYING:
            unused.add("replay_capacity")
        if self.regularizer != "ewc":
            unused.add("ewc_strength")
        if self.regularizer != "continual-backprop":
            unused |= {"replacement_rate", "maturity"}
        return unused

    def check(self) -> None:
        super().check()
        for name, agents in _ONLY_FOR.items():
            if getattr(self, name) != getattr(AgentConfig, name) and self.agent not in agents:
                raise ConfigError(f"{flag(name)} is for {', '.join(agents)}, not {self.agent}")
        if self.q_lambda is None and self.agent in _PTQ and (self.stretches or self.epochs > 1):
            raise ConfigError(f"--stretches and --epochs need --q-lambda with {self.agent}")
        if self.q_lambda is None and self.agent in ("ppo", "stream-q"):
            raise ConfigError(f"{self.agent} needs --q-lambda")
        if self.duelling is not None and self.regularizer not in ("none", "ewc"):
            raise ConfigError(f"--duelling cannot be used with {self.regularizer}")
        if self.temperature is None and self.temperature_end is not None:
            raise ConfigError("--temperature-end needs --temperature")
        if self.agent == "stream-q" and self.num_envs > 1:
            raise ConfigError("stream-q learns from one environment: give --num-envs 1")
        rollout = self.period * self.num_envs + self.stretches * self.stretch_length
        if rollout % self.minibatches and self.agent in (*_PTQ, "pqn", "ppo", "nec"):
            rehearsed = " + --stretches x --stretch-length" * bool(self.stretches)
            raise ConfigError(
                f"--minibatches ({self.minibatches}) must divide a rollout of "
                f"--period x --num-envs{rehearsed} = {rollout} steps"
            )


@dataclass(frozen=True, kw_only=True)
class SwitchingConfig(AgentConfig):
    """The settings of a recipe whose task changes on a schedule."""

    switch_every: Count = 100_000
    """Steps between switches of task, summed over environments."""

    def check(self) -> None:
        super().check()
        if self.switch_every % self.num_envs:
            raise ConfigError(f"--num-envs must divide --switch-every ({self.switch_every})")
