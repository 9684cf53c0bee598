"""Environments, behind one interface."""

import ptq._core.shapes  # noqa: F401
from ptq.envs.base import AbstractEnvironment, Outcome, Transition
from ptq.envs.benchmarks import benchmark, changing_craftax
from ptq.envs.changes import (
    AbstractChange,
    ChangedParameter,
    CostlyAchievements,
    ObservationOffset,
    ShuffledActions,
    ShuffledChannels,
    WeakenedJoint,
)
from ptq.envs.changing import ChangingRules
from ptq.envs.checks import check
from ptq.envs.craftax.games import Craftax, CraftaxClassic
from ptq.envs.craftax.pixels import CraftaxPixels
from ptq.envs.drifting import Drifting
from ptq.envs.drifts import AbstractDrift, Ramp, RandomWalk, Wave
from ptq.envs.finite import FiniteTasks
from ptq.envs.fourier_chain import FourierChain
from ptq.envs.gymnasium.adapter import Gymnasium
from ptq.envs.gymnasium.atari import atari
from ptq.envs.gymnasium.minigrid import minigrid
from ptq.envs.gymnax.adapter import Gymnax, minatar
from ptq.envs.image import ImageMDP
from ptq.envs.names import make, make_continuous
from ptq.envs.sequence import TaskSequence
from ptq.envs.small import chain, gridworld, maze
from ptq.envs.wrappers import FrameStack, PeriodicReset, StickyActions, TimeLimit
from ptq.envs.xminigrid import GoalRoom, XMiniGrid
from ptq.features.layout import Layout, OneHot, Scalar

__all__ = [
    "AbstractChange",
    "AbstractDrift",
    "AbstractEnvironment",
    "ChangedParameter",
    "ChangingRules",
    "CostlyAchievements",
    "Craftax",
    "CraftaxClassic",
    "CraftaxPixels",
    "Drifting",
    "FiniteTasks",
    "FourierChain",
    "FrameStack",
    "GoalRoom",
    "Gymnasium",
    "Gymnax",
    "ImageMDP",
    "Layout",
    "ObservationOffset",
    "OneHot",
    "Outcome",
    "PeriodicReset",
    "Ramp",
    "RandomWalk",
    "Scalar",
    "ShuffledActions",
    "ShuffledChannels",
    "StickyActions",
    "TaskSequence",
    "TimeLimit",
    "Transition",
    "Wave",
    "WeakenedJoint",
    "XMiniGrid",
    "atari",
    "benchmark",
    "chain",
    "changing_craftax",
    "check",
    "gridworld",
    "make",
    "make_continuous",
    "maze",
    "minatar",
    "minigrid",
]
