# The public names. `__init__.py` reads this file, and imports each name when it is first used.

# The paper's six components.
# isort: off
from .features.vectors import FourierFeatures as FourierFeatures
from .features.minhash import MinHash as MinHash
from .transient.slots import SlotTables as SlotTables
from .transient.iht import IndexHashTable as IndexHashTable
from .permanent.mlp import PermanentMLP as PermanentMLP
from .consolidation.periodic import Consolidation as Consolidation
# isort: on

# The rest of the core.
from . import analysis as analysis, data as data, envs as envs, recipes as recipes, theory as theory
from ._core.counter import Counter as Counter
from ._core.errors import ConfigError as ConfigError, RunError as RunError
from ._core.trees import NonTrainable as NonTrainable, replace as replace
from .adapters.action_roles import ActionRoles as ActionRoles
from .adapters.adapting import Adapting as Adapting
from .adapters.base import AbstractAdapter as AbstractAdapter, Experience as Experience
from .adapters.channel_roles import ChannelRoles as ChannelRoles
from .adapters.effects import Effects as Effects
from .adapters.recent_payoffs import RecentPayoffs as RecentPayoffs
from .adapters.reward_regimes import RewardRegimes as RewardRegimes
from .adapters.things import Things as Things
from .agents.base import AbstractAgent as AbstractAgent
from .agents.contextual import ContextualAgent as ContextualAgent
from .agents.dqn import DQN as DQN
from .agents.nec import NEC as NEC
from .agents.perceiving import Perceiving as Perceiving
from .agents.permanent_transient import PTQ as PTQ
from .agents.ppo import PPO as PPO
from .agents.pqn import PQN as PQN
from .agents.pt_dqn import PTDQN as PTDQN
from .agents.stream_q import StreamQ as StreamQ
from .agents.wrapper import AbstractAgentWrapper as AbstractAgentWrapper
from .catalog.contextual import continual_agent as continual_agent
from .cli.load import load as load
from .consolidation.base import (
    AbstractConsolidation as AbstractConsolidation,
    RolloutOutcome as RolloutOutcome,
    Visits as Visits,
)
from .consolidation.boundary import BoundaryConsolidation as BoundaryConsolidation
from .consolidation.periodic import DecayOnly as DecayOnly
from .consolidation.returns import ReturnConsolidation as ReturnConsolidation
from .context.base import AbstractContext as AbstractContext
from .context.inferred import InferredContext as InferredContext
from .context.model import OutcomeModel as OutcomeModel
from .context.observed import ObservedContext as ObservedContext
from .features.images import EncoderTokens as EncoderTokens, PixelTokens as PixelTokens
from .features.moments import GridMoments as GridMoments
from .features.patches import PatchTokens as PatchTokens
from .features.perception import AbstractPerception as AbstractPerception, Symmetry as Symmetry
from .features.tiles import TileTokens as TileTokens
from .features.tokens import (
    AbstractTokenizer as AbstractTokenizer,
    ChosenTokens as ChosenTokens,
    GridTokens as GridTokens,
)
from .features.vectors import (
    AbstractFeatures as AbstractFeatures,
    ColumnFeatures as ColumnFeatures,
    OneHotFeatures as OneHotFeatures,
)
from .gem.actor_critic import ActorCritic as ActorCritic
from .gem.continuous import TD3 as TD3, ContinuousGEM as ContinuousGEM
from .gem.discrete import DiscreteGEM as DiscreteGEM
from .gem.learner import ActorCriticLearner as ActorCriticLearner
from .gem.planning import (
    Planner as Planner,
    planned_returns as planned_returns,
    twin_planned_returns as twin_planned_returns,
)
from .gem.tabular import QLearning as QLearning, QTables as QTables, TabularGEM as TabularGEM
from .optim.muon import muon as muon
from .optim.optimizer import Optimizer as Optimizer
from .optim.regularizers import (
    EWC as EWC,
    AbstractRegularizer as AbstractRegularizer,
    ComposeAtBoundary as ComposeAtBoundary,
    ContinualBackprop as ContinualBackprop,
    GradientPass as GradientPass,
    L2Init as L2Init,
    Reset as Reset,
)
from .optim.schedule import (
    AbstractSchedule as AbstractSchedule,
    LinearSchedule as LinearSchedule,
    PowerSchedule as PowerSchedule,
)
from .permanent.base import (
    AbstractPermanent as AbstractPermanent,
    AbstractRecurrentPermanent as AbstractRecurrentPermanent,
)
from .permanent.componet import CompoNet as CompoNet
from .permanent.contextual import Contextual as Contextual
from .permanent.conv import PermanentConv as PermanentConv
from .permanent.duelling import Duelling as Duelling
from .permanent.linear import LinearPermanent as LinearPermanent
from .permanent.network import (
    AbstractNetwork as AbstractNetwork,
    Dense as Dense,
    HiddenFeatures as HiddenFeatures,
    crelu as crelu,
)
from .permanent.norm import (
    AbstractNorm as AbstractNorm,
    BatchRenorm as BatchRenorm,
    CumulativeNorm as CumulativeNorm,
    RunningNorm as RunningNorm,
)
from .permanent.predictive import Predictive as Predictive
from .permanent.recurrent import PermanentGRU as PermanentGRU, PermanentRTU as PermanentRTU
from .permanent.zero import ZeroPermanent as ZeroPermanent
from .rules.augmentation import (
    AbstractSequenceTransform as AbstractSequenceTransform,
    Mirror as Mirror,
)
from .rules.bonuses import AbstractBonus as AbstractBonus
from .rules.exploration import (
    AbstractExploration as AbstractExploration,
    EpsilonGreedy as EpsilonGreedy,
    GaussianNoise as GaussianNoise,
    Softmax as Softmax,
)
from .rules.learners import (
    AbstractSequenceLearner as AbstractSequenceLearner,
    QLambdaLearner as QLambdaLearner,
)
from .rules.novelty import Novelty as Novelty
from .rules.recency import RecencySampler as RecencySampler
from .rules.rehearsal import Rehearsal as Rehearsal
from .rules.replay import Replay as Replay, ReplayBatch as ReplayBatch, Sequences as Sequences
from .rules.rewards import (
    AbstractRewardTransform as AbstractRewardTransform,
    ClipRewards as ClipRewards,
    CostWeight as CostWeight,
    GainWeight as GainWeight,
    RewardChain as RewardChain,
    RewardedSteps as RewardedSteps,
    TerminalCost as TerminalCost,
)
from .rules.sampling import (
    AbstractSequenceSampler as AbstractSequenceSampler,
    SequenceStarts as SequenceStarts,
)
from .rules.targets import Backup as Backup, q_lambda_returns as q_lambda_returns
from .run.callbacks import StopTraining as StopTraining
from .run.evaluate import Evaluation as Evaluation, evaluate as evaluate
from .run.export import export_policy as export_policy
from .run.loggers import (
    AbstractLogger as AbstractLogger,
    TensorBoardLogger as TensorBoardLogger,
    WandbLogger as WandbLogger,
)
from .run.probes import Plasticity as Plasticity, ValueProbes as ValueProbes
from .run.stepper import Stepper as Stepper
from .run.sweep import SweepResult as SweepResult, sweep as sweep
from .run.train import RunResult as RunResult, train as train
from .transient.base import AbstractTransient as AbstractTransient
from .transient.linear import LinearTransient as LinearTransient
from .transient.memory import HashedMemory as HashedMemory
from .transient.neighbours import NeighbourTable as NeighbourTable
from .transient.network import NetworkTransient as NetworkTransient
from .transient.online import AbstractOnlineTransient as AbstractOnlineTransient, TDStep as TDStep
from .transient.table import AbstractTable as AbstractTable, Address as Address
from .transient.traces import EligibilityTraces as EligibilityTraces
from .transient.zero import ZeroTransient as ZeroTransient

# isort: split
# Parts that were made for one benchmark.
from .contrib.bonuses import Rarity as Rarity, Stockpile as Stockpile
from .contrib.curious import Curious as Curious
from .contrib.egocentric import EgocentricView as EgocentricView
from .contrib.hindsight import Hindsight as Hindsight
from .contrib.history import History as History
from .contrib.journal import Journal as Journal
from .contrib.landmarks import Landmarks as Landmarks
from .contrib.last_step import LastStep as LastStep
from .contrib.mosaic import Mosaic as Mosaic
from .contrib.recentred import Recentred as Recentred
from .contrib.restless import Restless as Restless
from .contrib.survey import Survey as Survey
from .contrib.windows import PermanentWindows as PermanentWindows
