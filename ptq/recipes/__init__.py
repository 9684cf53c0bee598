"""Runnable experiments, `python -m ptq.recipes.<name>`, and what a recipe of your own needs."""

from ptq.catalog.agents import build_agent
from ptq.catalog.settings import AgentConfig
from ptq.cli.config import Bounds, Count, Fraction, Rate, RunConfig, StepCount
from ptq.recipes._shared.launch import launch
from ptq.recipes._shared.scripting import parse, start

__all__ = [
    "AgentConfig",
    "Bounds",
    "Count",
    "Fraction",
    "Rate",
    "RunConfig",
    "StepCount",
    "build_agent",
    "launch",
    "parse",
    "start",
]
