"""The id under which a run folder stores each class.

An id looks like a module and a name, because that is where its class first lived. It is only a
label, and never changes: a class may move or be renamed, and keeps its row here.
"""

import equinox as eqx

from ptq._core.counter import Counter
from ptq._core.trees import NonTrainable
from ptq.adapters.action_roles import ActionRoles
from ptq.adapters.adapting import Adapting
from ptq.adapters.channel_roles import ChannelRoles
from ptq.adapters.effect_model import EffectModel
from ptq.adapters.effects import Effects
from ptq.adapters.matching import Matching
from ptq.adapters.recent_payoffs import RecentPayoffs
from ptq.adapters.reward_regimes import RewardRegimes
from ptq.adapters.things import Things
from ptq.agents.dqn import DQN
from ptq.agents.nec import NEC
from ptq.agents.perceiving import Perceiving
from ptq.agents.permanent_transient import PTQ
from ptq.agents.ppo import PPO
from ptq.agents.pqn import PQN
from ptq.agents.pt_dqn import PTDQN
from ptq.agents.stream_q import StreamQ, _Moments as _WelfordMoments
from ptq.consolidation.boundary import BoundaryConsolidation
from ptq.consolidation.periodic import Consolidation, DecayOnly
from ptq.consolidation.returns import ReturnConsolidation
from ptq.contrib.bonuses import Rarity, Stockpile
from ptq.contrib.curious import Curious
from ptq.contrib.egocentric import EgocentricView
from ptq.contrib.hindsight import Hindsight
from ptq.contrib.history import History
from ptq.contrib.journal import Journal
from ptq.contrib.landmarks import Landmarks
from ptq.contrib.last_step import LastStep
from ptq.contrib.milestones import Milestones
from ptq.contrib.mosaic import Mosaic
from ptq.contrib.recentred import Recentred
from ptq.contrib.restless import Restless
from ptq.contrib.survey import Survey
from ptq.contrib.windows import Embedding, PermanentWindows, Windows
from ptq.envs.changes import CostlyAchievements, ShuffledActions, ShuffledChannels
from ptq.envs.changing import ChangingRules
from ptq.envs.craftax.games import Craftax, CraftaxClassic
from ptq.envs.craftax.pixels import CraftaxPixels
from ptq.envs.drifting import Drifting
from ptq.envs.drifts import Ramp, RandomWalk, Wave
from ptq.envs.finite import FiniteTasks
from ptq.envs.fourier_chain import FourierChain
from ptq.envs.gymnasium.adapter import Gymnasium
from ptq.envs.gymnax.adapter import Gymnax, _MinAtar
from ptq.envs.image import ImageMDP, _Ring
from ptq.envs.sequence import TaskSequence
from ptq.envs.spaces import Actions, Observations
from ptq.envs.wrappers import FrameStack, StickyActions, TimeLimit
from ptq.features.images import EncoderTokens, PixelTokens
from ptq.features.layout import Layout, OneHot, Scalar
from ptq.features.minhash import MinHash
from ptq.features.patches import PatchTokens
from ptq.features.tiles import TileTokens
from ptq.features.tokens import ChosenTokens, GridTokens
from ptq.features.vectors import ColumnFeatures, FourierFeatures, OneHotFeatures
from ptq.gem.actor_critic import ActorCritic
from ptq.gem.continuous import TD3, ContinuousGEM
from ptq.gem.discrete import DiscreteGEM
from ptq.gem.planning import Planner
from ptq.gem.tabular import QLearning, QTables, TabularGEM
from ptq.optim.optimizer import Optimizer
from ptq.optim.regularizers import EWC, ComposeAtBoundary, ContinualBackprop, L2Init, Reset
from ptq.optim.schedule import LinearSchedule, PowerSchedule
from ptq.permanent.componet import CompoNet
from ptq.permanent.conv import PermanentConv
from ptq.permanent.duelling import Duelling, _Scale
from ptq.permanent.linear import LinearPermanent
from ptq.permanent.mlp import PermanentMLP
from ptq.permanent.network import Activity, Dense, HiddenFeatures
from ptq.permanent.norm import BatchRenorm, NoNorm, RunningNorm, _Moments as _NormMoments
from ptq.permanent.recurrent import PermanentGRU, PermanentRTU
from ptq.permanent.zero import ZeroPermanent
from ptq.rules.augmentation import Mirror
from ptq.rules.exploration import EpsilonGreedy, GaussianNoise, Softmax
from ptq.rules.novelty import Novelty
from ptq.rules.rehearsal import Rehearsal
from ptq.rules.replay import Replay
from ptq.rules.rewards import (
    BonusSum,
    ClipRewards,
    CostWeight,
    GainWeight,
    RewardChain,
    TerminalCost,
)
from ptq.rules.sampling import PrioritySampler
from ptq.rules.targets import Backup
from ptq.transient.iht import IndexHashTable
from ptq.transient.linear import LinearTransient
from ptq.transient.memory import HashedMemory
from ptq.transient.neighbours import NeighbourTable
from ptq.transient.network import NetworkTransient
from ptq.transient.slots import SlotTables
from ptq.transient.table import Address
from ptq.transient.traces import EligibilityTraces
from ptq.transient.zero import ZeroTransient

CLASSES: dict[str, type] = {
    "equinox.nn._normalisation:LayerNorm": eqx.nn.LayerNorm,
    "ptq._counter:Counter": Counter,
    "ptq._trees:NonTrainable": NonTrainable,
    "ptq.adapters.action_roles:ActionRoles": ActionRoles,
    "ptq.adapters.channel_roles:ChannelRoles": ChannelRoles,
    "ptq.adapters.effect_model:EffectModel": EffectModel,
    "ptq.adapters.matching:Matching": Matching,
    "ptq.adapters.recent_payoffs:RecentPayoffs": RecentPayoffs,
    "ptq.adapters.reward_regimes:RewardRegimes": RewardRegimes,
    "ptq.agents.adapting:Adapting": Adapting,
    "ptq.agents.continuous:ContinuousGEM": ContinuousGEM,
    "ptq.agents.continuous:TD3": TD3,
    "ptq.agents.discrete_gem:DiscreteGEM": DiscreteGEM,
    "ptq.agents.dqn:DQN": DQN,
    "ptq.agents.nec:NEC": NEC,
    "ptq.agents.perceiving:Perceiving": Perceiving,
    "ptq.agents.permanent_transient:PTQ": PTQ,
    "ptq.agents.ppo:PPO": PPO,
    "ptq.agents.pqn:PQN": PQN,
    "ptq.agents.pt_dqn:PTDQN": PTDQN,
    "ptq.agents.curious:Curious": Curious,
    "ptq.agents.restless:Restless": Restless,
    "ptq.agents.stream_q:StreamQ": StreamQ,
    "ptq.agents.stream_q:_Moments": _WelfordMoments,
    "ptq.agents.tabular:QLearning": QLearning,
    "ptq.agents.tabular:QTables": QTables,
    "ptq.agents.tabular:TabularGEM": TabularGEM,
    "ptq.envs.changes:CostlyAchievements": CostlyAchievements,
    "ptq.envs.changes:ShuffledActions": ShuffledActions,
    "ptq.envs.changes:ShuffledChannels": ShuffledChannels,
    "ptq.envs.changing:ChangingRules": ChangingRules,
    "ptq.envs.craftax:Craftax": Craftax,
    "ptq.envs.craftax:CraftaxClassic": CraftaxClassic,
    "ptq.envs.craftax_pixels:CraftaxPixels": CraftaxPixels,
    "ptq.envs.drifting:Drifting": Drifting,
    "ptq.envs.drifts:Ramp": Ramp,
    "ptq.envs.drifts:RandomWalk": RandomWalk,
    "ptq.envs.drifts:Wave": Wave,
    "ptq.envs.finite:FiniteTasks": FiniteTasks,
    "ptq.envs.gymnasium:Gymnasium": Gymnasium,
    "ptq.envs.gymnax:Gymnax": Gymnax,
    "ptq.envs.gymnax:_MinAtar": _MinAtar,
    "ptq.envs.image:ImageMDP": ImageMDP,
    "ptq.envs.image:_Ring": _Ring,
    "ptq.envs.sequence:TaskSequence": TaskSequence,
    "ptq.envs.spaces:Actions": Actions,
    "ptq.envs.spaces:Observations": Observations,
    "ptq.envs.wrappers:FrameStack": FrameStack,
    "ptq.envs.wrappers:StickyActions": StickyActions,
    "ptq.envs.wrappers:TimeLimit": TimeLimit,
    "ptq.features.effects:Effects": Effects,
    "ptq.features.history:History": History,
    "ptq.features.images:EncoderTokens": EncoderTokens,
    "ptq.features.images:PixelTokens": PixelTokens,
    "ptq.features.journal:Journal": Journal,
    "ptq.features.last_step:LastStep": LastStep,
    "ptq.features.layout:Layout": Layout,
    "ptq.features.layout:OneHot": OneHot,
    "ptq.features.layout:Scalar": Scalar,
    "ptq.features.minhash:MinHash": MinHash,
    "ptq.features.mosaic:Mosaic": Mosaic,
    "ptq.features.patches:PatchTokens": PatchTokens,
    "ptq.features.perception:EgocentricView": EgocentricView,
    "ptq.features.recentred:Recentred": Recentred,
    "ptq.features.survey:Survey": Survey,
    "ptq.features.things:Things": Things,
    "ptq.features.tiles:TileTokens": TileTokens,
    "ptq.features.tokens:ChosenTokens": ChosenTokens,
    "ptq.features.tokens:GridTokens": GridTokens,
    "ptq.features.vectors:ColumnFeatures": ColumnFeatures,
    "ptq.features.vectors:FourierFeatures": FourierFeatures,
    "ptq.features.vectors:OneHotFeatures": OneHotFeatures,
    "ptq.optim.regularizers:ComposeAtBoundary": ComposeAtBoundary,
    "ptq.permanent.componet:CompoNet": CompoNet,
    "ptq.envs.fourier_chain:FourierChain": FourierChain,
    "ptq.optim.regularizers:L2Init": L2Init,
    "ptq.permanent.windows:Embedding": Embedding,
    "ptq.permanent.windows:Windows": Windows,
    "ptq.permanent.windows:PermanentWindows": PermanentWindows,
    "ptq.permanent.conv:PermanentConv": PermanentConv,
    "ptq.permanent.duelling:Duelling": Duelling,
    "ptq.permanent.duelling:_Scale": _Scale,
    "ptq.permanent.linear:LinearPermanent": LinearPermanent,
    "ptq.permanent.mlp:PermanentMLP": PermanentMLP,
    "ptq.permanent.network:Activity": Activity,
    "ptq.permanent.network:Dense": Dense,
    "ptq.permanent.network:HiddenFeatures": HiddenFeatures,
    "ptq.permanent.norm:BatchRenorm": BatchRenorm,
    "ptq.permanent.norm:NoNorm": NoNorm,
    "ptq.permanent.norm:RunningNorm": RunningNorm,
    "ptq.permanent.norm:_Moments": _NormMoments,
    "ptq.permanent.recurrent:PermanentGRU": PermanentGRU,
    "ptq.permanent.recurrent:PermanentRTU": PermanentRTU,
    "ptq.permanent.zero:ZeroPermanent": ZeroPermanent,
    "ptq.rules.actor_critic:ActorCritic": ActorCritic,
    "ptq.rules.bonuses:Rarity": Rarity,
    "ptq.rules.bonuses:Stockpile": Stockpile,
    "ptq.rules.boundary:BoundaryConsolidation": BoundaryConsolidation,
    "ptq.rules.consolidation:Consolidation": Consolidation,
    "ptq.rules.consolidation:DecayOnly": DecayOnly,
    "ptq.rules.exploration:EpsilonGreedy": EpsilonGreedy,
    "ptq.rules.exploration:GaussianNoise": GaussianNoise,
    "ptq.rules.exploration:Softmax": Softmax,
    "ptq.rules.hindsight:Hindsight": Hindsight,
    "ptq.rules.landmarks:Landmarks": Landmarks,
    "ptq.rules.milestones:Milestones": Milestones,
    "ptq.rules.novelty:Novelty": Novelty,
    "ptq.rules.optimizer:Optimizer": Optimizer,
    "ptq.rules.planning:Planner": Planner,
    "ptq.rules.regularizers:ContinualBackprop": ContinualBackprop,
    "ptq.rules.regularizers:EWC": EWC,
    "ptq.rules.regularizers:Reset": Reset,
    "ptq.rules.rehearsal:Rehearsal": Rehearsal,
    "ptq.rules.replay:Replay": Replay,
    "ptq.rules.returns:ReturnConsolidation": ReturnConsolidation,
    "ptq.rules.rewards:BonusSum": BonusSum,
    "ptq.rules.rewards:ClipRewards": ClipRewards,
    "ptq.rules.rewards:CostWeight": CostWeight,
    "ptq.rules.rewards:GainWeight": GainWeight,
    "ptq.rules.rewards:RewardChain": RewardChain,
    "ptq.rules.rewards:TerminalCost": TerminalCost,
    "ptq.rules.sampling:PrioritySampler": PrioritySampler,
    "ptq.rules.augmentation:Mirror": Mirror,
    "ptq.rules.schedule:LinearSchedule": LinearSchedule,
    "ptq.rules.schedule:PowerSchedule": PowerSchedule,
    "ptq.rules.targets:Backup": Backup,
    "ptq.transient.iht:IndexHashTable": IndexHashTable,
    "ptq.transient.linear:LinearTransient": LinearTransient,
    "ptq.transient.memory:HashedMemory": HashedMemory,
    "ptq.transient.neighbours:NeighbourTable": NeighbourTable,
    "ptq.transient.network:NetworkTransient": NetworkTransient,
    "ptq.transient.slots:SlotTables": SlotTables,
    "ptq.transient.table:Address": Address,
    "ptq.transient.traces:EligibilityTraces": EligibilityTraces,
    "ptq.transient.zero:ZeroTransient": ZeroTransient,
}
_IDS = {cls: class_id for class_id, cls in CLASSES.items()}


def id_of(cls: type) -> str:
    """The id in `blueprint.json`. A user's class is known by where it is now."""
    return _IDS.get(cls, f"{cls.__module__}:{cls.__qualname__}")


def short_name(cls: type) -> str:
    """The name among the `parts` of `config.json`."""
    return _IDS[cls].partition(":")[2] if cls in _IDS else cls.__name__
