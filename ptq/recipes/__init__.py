"""Runnable experiments, `python -m ptq.recipes.<name>`, and what a recipe of your own needs."""

from ptq.cli.config import RunConfig
from ptq.recipes._agents import build_agent
from ptq.recipes._launch import launch
from ptq.recipes._settings import AgentConfig

__all__ = ["AgentConfig", "RunConfig", "build_agent", "launch"]
