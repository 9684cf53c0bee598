"""The flags of the agents, in small groups. A row of the table lists the groups that it uses.

A group may set three class variables:

- `help_title`: its box in the help.
- `exclusive_flags`: flags that switch a method on, and so are refused with an agent that lacks the
  group. Any other flag of the group then only gets a notice.
- `flag_aliases`: other names for its flags. A run stores the field's own name.
"""

from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal

from ptq.cli.numbers import Bounds, Count, Fraction, Rate, StepCount

Depth = Annotated[int, Bounds(0, 256)]
InputNorm = Literal["batch-renorm", "running", "running-affine", "none"]
OptimizerName = Literal["radam", "adam", "muon"]
Regularizer = Literal["none", "ewc", "l2-init", "continual-backprop", "reset-head", "reset-all"]


@dataclass(frozen=True, kw_only=True)
class ExplorationSettings:
    help_title = "exploration"

    epsilon_start: Fraction = 0.1
    """The chance of a random action at first."""
    epsilon_end: Fraction | None = 0.005
    """And in the end. None keeps the first."""
    epsilon_horizon: StepCount = 100_000_000
    """Steps over which epsilon and the temperature move."""
    temperature: Rate | None = None
    """If given, an action that is not random is drawn from a softmax of the values over this."""
    temperature_end: Rate | None = None
    """The temperature in the end. None keeps the first."""


@dataclass(frozen=True, kw_only=True)
class LayerSettings:
    help_title = "network"

    width: Count = 1024
    """Units in each dense hidden layer."""
    depth: Depth = 4
    """Dense hidden layers."""
    lr: Rate = 1e-4
    """The learning rate at first: for pt-dqn, SGD's; for stream-q, the largest step size."""


@dataclass(frozen=True, kw_only=True)
class NetworkSettings:
    help_title = "network"
    exclusive_flags = ("weight_decay", "crelu")

    lr_end: Rate | None = 0.0
    """And in the end. None keeps the first."""
    lr_horizon: StepCount = 500_000_000
    """Steps over which the rate moves."""
    filters: tuple[Count, ...] | None = None
    """Channels of each 3x3 convolution before the dense layers, for tasks with a grid."""
    input_norm: InputNorm = "running-affine"
    """How observations are normalised. running-affine adds a learned gain and bias to running.
    batch-renorm is the paper's, and inflates the permanent values in small minibatches."""
    layer_norm: bool = True
    """Give each hidden layer a LayerNorm."""
    crelu: bool = False
    """Use CReLU in place of ReLU, which gives each unit two outputs."""
    optimizer: OptimizerName = "radam"
    """Of the networks. muon is for their hidden layers, with NAdam for the rest."""
    adam_eps: Rate = 1e-8
    """What the optimiser adds to the root of the mean squared gradient."""
    max_grad_norm: Rate | None = 1.0
    """Gradients are scaled down to this norm."""
    weight_decay: Rate | None = None
    """Each gradient step shrinks the permanent's weights by this share of the learning rate."""
    minibatches: Count = 8
    """Gradient steps per pass over a rollout."""
    windows: Count | None = None
    """Learned windows that average the grid for the dense layers, in place of --filters."""


@dataclass(frozen=True, kw_only=True)
class DuellingSettings:
    help_title = "network"
    exclusive_flags = ("duelling",)

    duelling: Rate | None = None
    """Split the permanent's values into V(s) and advantages, which are scaled by this."""


@dataclass(frozen=True, kw_only=True)
class RecurrentSettings:
    help_title = "network"
    exclusive_flags = ("recurrent",)

    recurrent: Literal["gru", "rtu"] | None = None
    """Give the permanent a memory of the episode: a gated recurrent unit or a recurrent trace
    unit. It needs --q-lambda."""
    carry_size: Count | None = None
    """Units in the recurrent layer. By default --width."""
    unroll_length: Count | None = None
    """Steps in each sequence that a recurrent permanent learns from. By default --stretch-length
    with --stretches, and otherwise --period."""
    stored_carry: bool = True
    """Start a replayed sequence from the carry that was stored while acting, and not afresh."""


@dataclass(frozen=True, kw_only=True)
class RegularizerSettings:
    help_title = "network"
    exclusive_flags = ("regularizer",)

    regularizer: Regularizer = "none"
    """For the permanent network. A reset is told of each switch of task."""
    ewc_strength: Rate = 10.0
    """ewc: the weight of its penalty."""
    l2_strength: Rate = 1e-5
    """l2-init: the weight of its pull toward the first weights."""
    replacement_rate: Fraction = 1e-4
    """continual-backprop: units replaced per mature unit and gradient step."""
    maturity: Annotated[int, Bounds(0, 2**30)] = 100
    """continual-backprop: gradient steps for which a new unit is spared."""


@dataclass(frozen=True, kw_only=True)
class ReturnSettings:
    help_title = "agent"
    exclusive_flags = ("q_lambda",)

    q_lambda: Fraction | None = None
    """Lambda of the returns. With None, pqn has one-step targets and the ptq agents consolidate as
    in the paper."""


@dataclass(frozen=True, kw_only=True)
class EpochSettings:
    help_title = "agent"
    exclusive_flags = ("epochs",)

    epochs: Count = 1
    """Passes over each rollout. The ptq agents need --q-lambda for more than one."""


@dataclass(frozen=True, kw_only=True)
class PPOSettings:
    help_title = "agent"

    entropy: Rate = 0.01
    """ppo: the weight of the policy's entropy."""


@dataclass(frozen=True, kw_only=True)
class StreamSettings:
    help_title = "agent"

    kappa: Rate = 2.0
    """stream-q: the larger, the more tightly its step is bounded."""


@dataclass(frozen=True, kw_only=True)
class TransientSettings:
    help_title = "transient"

    transient_lr: Rate = 1.3
    """The step size: alpha, shared among the tables; a network's rate; nec's eta."""


@dataclass(frozen=True, kw_only=True)
class DecaySettings:
    help_title = "transient"

    decay: Fraction = 0.95
    """Multiplies it at each consolidation."""


@dataclass(frozen=True, kw_only=True)
class GapSettings:
    help_title = "agent"
    exclusive_flags = ("gap",)
    flag_aliases: ClassVar[dict[str, str]] = {"advantage_learning": "gap"}

    gap: Annotated[float, Bounds(0.0, 0.999)] | None = None
    """The coefficient of advantage learning, which widens the best action's lead."""


@dataclass(frozen=True, kw_only=True)
class CostSettings:
    help_title = "agent"
    exclusive_flags = ("cost_weight",)

    cost_weight: Fraction | None = None
    """Learn as if each whole unit of a negative reward were only this much. It needs --q-lambda."""


@dataclass(frozen=True, kw_only=True)
class TeachingSettings:
    help_title = "agent"

    terminal_cost: Rate | None = None
    """With --q-lambda: learn as if a step that terminates its episode paid this much less."""
    averaging: Annotated[float, Bounds(1e-6, 1.0)] | None = None
    """With --q-lambda: train a copy of the permanent, which moves this share of the way to it
    after each rollout."""
    gain_weight: Fraction | None = None
    """With --q-lambda: learn as if what a reward pays above 1 were only this share of it."""


@dataclass(frozen=True, kw_only=True)
class TraceSettings:
    help_title = "transient"
    exclusive_flags = ("trace_lambda",)

    trace_lambda: Fraction | None = None
    """Give the transient eligibility traces, with this lambda."""
    trace_length: Count = 16
    """How many steps back a trace reaches."""


@dataclass(frozen=True, kw_only=True)
class HashSettings:
    help_title = "transient"

    num_tables: Count = 2
    """Hash tables in the memory."""
    band_length: Count = 128
    """MinHash values per table. With fewer, more observations share a bin."""
    num_bins: Count = 2048
    """Bins in each table."""


@dataclass(frozen=True, kw_only=True)
class SlotSettings:
    help_title = "transient"

    num_slots: Count = 32
    """Slots in each bin."""
    rho: Fraction = 0.85
    """The weight of an observation's own slot. Its bin's other slots share the rest."""


@dataclass(frozen=True, kw_only=True)
class TransientNetworkSettings:
    help_title = "transient"

    transient_width: Count = 1024
    """Units in each dense hidden layer of the transient network."""
    transient_depth: Depth = 2
    """Dense hidden layers of the transient network."""


@dataclass(frozen=True, kw_only=True)
class PTDQNSettings:
    help_title = "transient"

    consolidate_every: Count = 50_000
    """pt-dqn: steps between the permanent's passes."""


@dataclass(frozen=True, kw_only=True)
class NECSettings:
    help_title = "transient"

    nec_entries: Count = 1024
    """nec: entries in its table."""
    nec_neighbours: Count = 16
    """nec: entries that a read takes."""
    nec_temperature: Rate = 0.1
    """nec: of the softmax over cosines."""
    nec_threshold: Fraction = 0.85
    """nec: a write changes an entry that is at least this similar, or else adds one."""


@dataclass(frozen=True, kw_only=True)
class RehearsalSettings:
    help_title = "replay"
    exclusive_flags = ("stretches",)
    flag_aliases: ClassVar[dict[str, str]] = {
        "sequences": "stretches",
        "sequence_length": "stretch_length",
        "priority_exponent": "selectivity",
    }

    stretches: Annotated[int, Bounds(0, 2**24)] = 0
    """Stored sequences that are replayed with each rollout. It needs --q-lambda."""
    stretch_length: Count = 16
    """Steps in each replayed sequence."""
    selectivity: Annotated[float, Bounds(0.0, 8.0)] = 0.0
    """The priority exponent: how strongly replay prefers sequences that beat their values."""


@dataclass(frozen=True, kw_only=True)
class ReplaySettings:
    help_title = "replay"

    replay_capacity: Count = 100_000
    """Steps in the replay buffer."""


@dataclass(frozen=True, kw_only=True)
class BatchSettings:
    help_title = "replay"

    batch_size: Count = 64
    """Transitions in each gradient step."""


@dataclass(frozen=True, kw_only=True)
class HuberSettings:
    help_title = "agent"
    exclusive_flags = ("huber",)

    huber: bool = False
    """An error beyond 1 pulls no harder than one of 1: the Huber loss."""


@dataclass(frozen=True, kw_only=True)
class TargetCopySettings:
    help_title = "agent"

    target_every: Count = 1000
    """Steps between copies to the target network."""


@dataclass(frozen=True, kw_only=True)
class HorizonSettings:
    help_title = "agent"
    exclusive_flags = ("max_horizon",)

    max_horizon: Count | None = None
    """The most steps that a target looks ahead: the paper's d. None sets no limit."""


@dataclass(frozen=True, kw_only=True)
class PlannerSettings:
    help_title = "agent"
    exclusive_flags = ("floor",)

    floor: bool = False
    """No target falls below its one-step value, as in the authors' code."""


@dataclass(frozen=True, kw_only=True)
class PolyakSettings:
    help_title = "agent"

    tau: Fraction = 0.6
    """How far the target networks move: for gem after a rollout, for td3 after an actor's step."""


@dataclass(frozen=True, kw_only=True)
class AsymmetricLossSettings:
    help_title = "agent"

    under_weight: Rate = 0.25
    """The weight of a squared error where the value is below its target."""
