"""Runnable experiments, `python -m ptq.recipes.<name>`, and what a recipe of your own needs."""

from ptq.catalog.agents import build_agent
from ptq.catalog.settings import AgentConfig
from ptq.cli.config import RunConfig
from ptq.recipes._shared.launch import launch

__all__ = ["AgentConfig", "RunConfig", "build_agent", "launch"]
