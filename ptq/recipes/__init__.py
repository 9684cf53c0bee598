"""Runnable experiments, `python -m ptq.recipes.<name>`, and what a recipe of your own needs."""

from ptq.catalog.config import AgentConfig
from ptq.catalog.learner import build_agent
from ptq.catalog.spec import AgentSpec, Task
from ptq.cli.config import RunConfig
from ptq.cli.launch import launch, parse, start
from ptq.cli.numbers import Bounds, Count, Fraction, Rate, StepCount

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
