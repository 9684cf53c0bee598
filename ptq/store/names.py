"""The id under which a run folder stores each class.

An id looks like a module and a name, because that is where its class first lived. It is only a
label, and never changes: a class that moves or is renamed gets a row in `_MOVED`.
"""

import pkgutil

_UNMOVED = (
    "equinox.nn._normalisation:LayerNorm",
    "ptq.adapters.action_roles:ActionRoles",
    "ptq.adapters.channel_roles:ChannelRoles",
    "ptq.adapters.effect_model:EffectModel",
    "ptq.adapters.matching:Matching",
    "ptq.adapters.recent_payoffs:RecentPayoffs",
    "ptq.adapters.reward_regimes:RewardRegimes",
    "ptq.agents.dqn:DQN",
    "ptq.agents.nec:NEC",
    "ptq.agents.perceiving:Perceiving",
    "ptq.agents.permanent_transient:PTQ",
    "ptq.agents.ppo:PPO",
    "ptq.agents.pqn:PQN",
    "ptq.agents.pt_dqn:PTDQN",
    "ptq.agents.stream_q:StreamQ",
    "ptq.agents.stream_q:_Moments",
    "ptq.envs.changes:CostlyAchievements",
    "ptq.envs.changes:ShuffledActions",
    "ptq.envs.changes:ShuffledChannels",
    "ptq.envs.changing:ChangingRules",
    "ptq.envs.drifting:Drifting",
    "ptq.envs.drifts:Ramp",
    "ptq.envs.drifts:RandomWalk",
    "ptq.envs.drifts:Wave",
    "ptq.envs.finite:FiniteTasks",
    "ptq.envs.fourier_chain:FourierChain",
    "ptq.envs.image:ImageMDP",
    "ptq.envs.image:_Ring",
    "ptq.envs.sequence:TaskSequence",
    "ptq.envs.spaces:Actions",
    "ptq.envs.spaces:Observations",
    "ptq.envs.wrappers:FrameStack",
    "ptq.envs.wrappers:StickyActions",
    "ptq.envs.wrappers:TimeLimit",
    "ptq.features.images:EncoderTokens",
    "ptq.features.images:PixelTokens",
    "ptq.features.layout:Layout",
    "ptq.features.layout:OneHot",
    "ptq.features.layout:Scalar",
    "ptq.features.minhash:MinHash",
    "ptq.features.patches:PatchTokens",
    "ptq.features.tiles:TileTokens",
    "ptq.features.tokens:ChosenTokens",
    "ptq.features.tokens:GridTokens",
    "ptq.features.vectors:ColumnFeatures",
    "ptq.features.vectors:FourierFeatures",
    "ptq.features.vectors:OneHotFeatures",
    "ptq.optim.regularizers:ComposeAtBoundary",
    "ptq.optim.regularizers:L2Init",
    "ptq.permanent.componet:CompoNet",
    "ptq.permanent.conv:PermanentConv",
    "ptq.permanent.duelling:Duelling",
    "ptq.permanent.duelling:_Scale",
    "ptq.permanent.linear:LinearPermanent",
    "ptq.permanent.mlp:PermanentMLP",
    "ptq.permanent.network:Activity",
    "ptq.permanent.network:Dense",
    "ptq.permanent.network:HiddenFeatures",
    "ptq.permanent.norm:BatchRenorm",
    "ptq.permanent.norm:NoNorm",
    "ptq.permanent.norm:RunningNorm",
    "ptq.permanent.norm:_Moments",
    "ptq.permanent.recurrent:PermanentGRU",
    "ptq.permanent.recurrent:PermanentRTU",
    "ptq.permanent.zero:ZeroPermanent",
    "ptq.rules.augmentation:Mirror",
    "ptq.rules.exploration:EpsilonGreedy",
    "ptq.rules.exploration:GaussianNoise",
    "ptq.rules.exploration:Softmax",
    "ptq.rules.novelty:Novelty",
    "ptq.rules.rehearsal:Rehearsal",
    "ptq.rules.replay:Replay",
    "ptq.rules.rewards:BonusSum",
    "ptq.rules.rewards:ClipRewards",
    "ptq.rules.rewards:CostWeight",
    "ptq.rules.rewards:GainWeight",
    "ptq.rules.rewards:RewardChain",
    "ptq.rules.rewards:TerminalCost",
    "ptq.rules.sampling:PrioritySampler",
    "ptq.rules.targets:Backup",
    "ptq.transient.iht:IndexHashTable",
    "ptq.transient.linear:LinearTransient",
    "ptq.transient.memory:HashedMemory",
    "ptq.transient.neighbours:NeighbourTable",
    "ptq.transient.network:NetworkTransient",
    "ptq.transient.slots:SlotTables",
    "ptq.transient.table:Address",
    "ptq.transient.traces:EligibilityTraces",
    "ptq.transient.zero:ZeroTransient",
)
_MOVED = {
    "ptq._counter:Counter": "ptq._core.counter:Counter",
    "ptq._trees:NonTrainable": "ptq._core.trees:NonTrainable",
    "ptq.agents.adapting:Adapting": "ptq.adapters.adapting:Adapting",
    "ptq.agents.continuous:ContinuousGEM": "ptq.gem.continuous:ContinuousGEM",
    "ptq.agents.continuous:TD3": "ptq.gem.continuous:TD3",
    "ptq.agents.curious:Curious": "ptq.contrib.curious:Curious",
    "ptq.agents.discrete_gem:DiscreteGEM": "ptq.gem.discrete:DiscreteGEM",
    "ptq.agents.restless:Restless": "ptq.contrib.restless:Restless",
    "ptq.agents.tabular:QLearning": "ptq.gem.tabular:QLearning",
    "ptq.agents.tabular:QTables": "ptq.gem.tabular:QTables",
    "ptq.agents.tabular:TabularGEM": "ptq.gem.tabular:TabularGEM",
    "ptq.envs.craftax:Craftax": "ptq.envs.craftax.games:Craftax",
    "ptq.envs.craftax:CraftaxClassic": "ptq.envs.craftax.games:CraftaxClassic",
    "ptq.envs.craftax_pixels:CraftaxPixels": "ptq.envs.craftax.pixels:CraftaxPixels",
    "ptq.envs.gymnasium:Gymnasium": "ptq.envs.gymnasium.adapter:Gymnasium",
    "ptq.envs.gymnax:Gymnax": "ptq.envs.gymnax.adapter:Gymnax",
    "ptq.envs.gymnax:_MinAtar": "ptq.envs.gymnax.adapter:_MinAtar",
    "ptq.features.effects:Effects": "ptq.adapters.effects:Effects",
    "ptq.features.history:History": "ptq.contrib.history:History",
    "ptq.features.journal:Journal": "ptq.contrib.journal:Journal",
    "ptq.features.last_step:LastStep": "ptq.contrib.last_step:LastStep",
    "ptq.features.mosaic:Mosaic": "ptq.contrib.mosaic:Mosaic",
    "ptq.features.perception:EgocentricView": "ptq.contrib.egocentric:EgocentricView",
    "ptq.features.recentred:Recentred": "ptq.contrib.recentred:Recentred",
    "ptq.features.survey:Survey": "ptq.contrib.survey:Survey",
    "ptq.features.things:Things": "ptq.adapters.things:Things",
    "ptq.permanent.windows:Embedding": "ptq.contrib.windows:Embedding",
    "ptq.permanent.windows:PermanentWindows": "ptq.contrib.windows:PermanentWindows",
    "ptq.permanent.windows:Windows": "ptq.contrib.windows:Windows",
    "ptq.rules.actor_critic:ActorCritic": "ptq.gem.actor_critic:ActorCritic",
    "ptq.rules.bonuses:Rarity": "ptq.contrib.bonuses:Rarity",
    "ptq.rules.bonuses:Stockpile": "ptq.contrib.bonuses:Stockpile",
    "ptq.rules.boundary:BoundaryConsolidation": "ptq.consolidation.boundary:BoundaryConsolidation",
    "ptq.rules.consolidation:Consolidation": "ptq.consolidation.periodic:Consolidation",
    "ptq.rules.consolidation:DecayOnly": "ptq.consolidation.periodic:DecayOnly",
    "ptq.rules.hindsight:Hindsight": "ptq.contrib.hindsight:Hindsight",
    "ptq.rules.landmarks:Landmarks": "ptq.contrib.landmarks:Landmarks",
    "ptq.rules.milestones:Milestones": "ptq.contrib.milestones:Milestones",
    "ptq.rules.optimizer:Optimizer": "ptq.optim.optimizer:Optimizer",
    "ptq.rules.planning:Planner": "ptq.gem.planning:Planner",
    "ptq.rules.regularizers:ContinualBackprop": "ptq.optim.regularizers:ContinualBackprop",
    "ptq.rules.regularizers:EWC": "ptq.optim.regularizers:EWC",
    "ptq.rules.regularizers:Reset": "ptq.optim.regularizers:Reset",
    "ptq.rules.returns:ReturnConsolidation": "ptq.consolidation.returns:ReturnConsolidation",
    "ptq.rules.schedule:LinearSchedule": "ptq.optim.schedule:LinearSchedule",
    "ptq.rules.schedule:PowerSchedule": "ptq.optim.schedule:PowerSchedule",
}

# The present location of each id's class. A stored run can name no other class to import.
LOCATIONS = {class_id: class_id for class_id in _UNMOVED} | _MOVED
_IDS = {location: class_id for class_id, location in LOCATIONS.items()}


def class_of(class_id: str) -> type:
    """The class of one of ptq's own ids."""
    return pkgutil.resolve_name(LOCATIONS[class_id])


def id_of(cls: type) -> str:
    """The id in `blueprint.json`. A user's class is known by where it is now."""
    location = f"{cls.__module__}:{cls.__qualname__}"
    return _IDS.get(location, location)


def short_name(cls: type) -> str:
    """The name among the `parts` of `config.json`."""
    class_id = id_of(cls)
    return class_id.partition(":")[2] if class_id in LOCATIONS else cls.__name__
