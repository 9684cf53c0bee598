"""The agent of `--preset general`, which is told nothing of the task but its layout."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, Any

import ptq
from ptq.catalog.learner import build_for_task
from ptq.catalog.settings import AgentConfig
from ptq.catalog.spec import Task
from ptq.recipes._shared.rare import seeking_the_rare

if TYPE_CHECKING:
    from jaxtyping import PRNGKeyArray

_EMBEDDING = 32  # Units in the code of an image's patch.

# Every flag that the agent reads is here, so that it is the same in each recipe.
PRESET: dict[str, Any] = {
    "steps": 1_000_000,
    "num_envs": 1,
    "period": 128,
    "gamma": 0.97,
    "windows": 32,
    "width": 256,
    "depth": 2,
    "input_norm": "none",
    "max_grad_norm": None,
    "optimizer": "adam",
    "minibatches": 8,
    "lr": 1e-3,
    "lr_end": 1e-4,
    "lr_horizon": 1_000_000,
    "epsilon_start": 0.04,
    "epsilon_end": 0.0,
    "epsilon_horizon": 1_000_000,
    "temperature": 0.05,
    "temperature_end": 0.01,
    "num_tables": 1,
    "band_length": 16,
}
AGENT_DEFAULTS: dict[str, dict[str, Any]] = {
    "ptq-memory": {
        "transient_lr": 0.3,
        "decay": 0.5,
        "num_bins": 1024,
        "num_slots": 2,
        "rho": 1.0,
        "q_lambda": 0.6,
        "gap": 0.8,
        "duelling": 0.2,
        "weight_decay": 0.1,
        "terminal_cost": 0.5,
        "averaging": 0.1,
        "novelty": 0.1,
        "rarity": 0.7,
        "landmarks": 0.14,
        "stretches": 56,
        "selectivity": 1.0,
        "replay_capacity": 262_144,
    },
}


def build_with_journal(
    c: AgentConfig,
    env: ptq.envs.AbstractEnvironment,
    key: PRNGKeyArray,
    *,
    novelty: float | None,
    rarity: float | None,
    landmarks: float | None,
    recentre: bool = True,
) -> ptq.Perceiving:
    """Any agent, shown a `Journal`. The three aids act on the values after the grid, if any."""
    if ptq.Mosaic.suits(env.layout):
        return _build_for_image(c, env, key, rarity=rarity, landmarks=landmarks)
    recentred = None
    if recentre and ptq.Recentred.suits(env.layout):
        recentred = ptq.Recentred(env.layout, env.num_actions)
    journal = ptq.Journal(env.layout if recentred is None else recentred.layout, env.num_actions)
    task = _task_of(journal)
    if env.layout.extras:
        task = seeking_the_rare(c, task, journal.milestones, rarity=rarity, landmarks=landmarks)
    if env.layout.extras and novelty is not None:
        contexts = ptq.ChosenTokens(journal.layout.size, [*journal.bin(0), *journal.bin(1)])
        scale = ptq.LinearSchedule(start=novelty, end=0, horizon=float(c.epsilon_horizon))
        task = dataclasses.replace(task, novelty=ptq.Novelty(contexts, scale))
    agent = ptq.Perceiving(journal, build_for_task(c, task, key))
    return agent if recentred is None else ptq.Perceiving(recentred, agent)


def _build_for_image(
    c: AgentConfig,
    env: ptq.envs.AbstractEnvironment,
    key: PRNGKeyArray,
    *,
    rarity: float | None,
    landmarks: float | None,
) -> ptq.Perceiving:
    """The values after a mosaic's grid are its patches' brightness.

    So a milestone is the first time that a patch is not black. Other levels of brightness vary
    with the light, and would give novelty nothing to count.
    """
    mosaic = ptq.Mosaic(env.layout, env.num_actions)
    journal = ptq.Journal(mosaic.layout, env.num_actions, bins=1)
    task = dataclasses.replace(_task_of(journal), embedding=_EMBEDDING)
    task = seeking_the_rare(c, task, journal.milestones, rarity=rarity, landmarks=landmarks)
    return ptq.Perceiving(mosaic, ptq.Perceiving(journal, build_for_task(c, task, key)))


def _task_of(journal: ptq.Journal) -> Task:
    size = journal.layout.size
    every_feature = ptq.ChosenTokens(size, range(size))
    return Task(layout=journal.layout, num_actions=journal.num_actions, tokenizer=every_feature)
