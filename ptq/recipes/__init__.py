"""Runnable experiments, `python -m ptq.recipes.<name>`, and what a recipe of your own needs."""

from ptq.catalog.learner import build_agent
from ptq.catalog.settings import AgentConfig
from ptq.catalog.spec import AgentSpec, Task
from ptq.cli.config import RunConfig
from ptq.cli.numbers import Bounds, Count, Fraction, Rate, StepCount
from ptq.recipes._shared.launch import launch
from ptq.recipes._shared.scripting import parse, start

__all__ = [
    "AgentConfig",
    "AgentSpec",
    "Bounds",
    "Count",
    "Fraction",
    "Rate",
    "RunConfig",
    "StepCount",
    "Task",
    "build_agent",
    "launch",
    "parse",
    "start",
]
