"""Starting an agent from the weights of a stored run."""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ptq._core.arrays import named_arrays
from ptq._core.errors import ConfigError
from ptq._core.trees import replace
from ptq.agents.base import AbstractAgent
from ptq.agents.contextual import ContextualAgent
from ptq.gem.continuous import TD3, ContinuousGEM
from ptq.gem.discrete import DiscreteGEM
from ptq.gem.tabular import QLearning, TabularGEM
from ptq.store.stored import StoredRun

_WITHOUT_PERMANENT = (TD3, ContinuousGEM, DiscreteGEM, QLearning, TabularGEM, ContextualAgent)


def with_weights(agents: Sequence[Any], source: str | Path, seed: int = 0) -> list[AbstractAgent]:
    """The agents with a stored run's networks or tables. They take its seeds in turn.

    `seed` is what `{seed}` stands for in `source`.
    """
    learner = agents[0]
    while _wraps_an_agent(learner):
        learner = learner.agent
    has_permanent = named_arrays(getattr(learner, "permanent", None))
    if not has_permanent and not isinstance(learner, _WITHOUT_PERMANENT):
        raise ConfigError(f"cannot start from {source}: this agent has no permanent weights")

    run = StoredRun.named(source, seed)
    try:
        return [
            _with_stored(agent, "agent", run, stored_seed)
            for agent, stored_seed in zip(agents, itertools.cycle(run.seeds))
        ]
    except ConfigError as error:
        raise ConfigError(f"cannot start from another network: {error}") from error


def _wraps_an_agent(agent: Any) -> bool:
    """Whether it is one agent around another, as `Perceiving` is."""
    return isinstance(getattr(agent, "agent", None), AbstractAgent)


def _with_stored(agent: Any, path: str, run: StoredRun, seed: int) -> Any:
    """The agent whose arrays are stored under `path`, with the run's weights."""
    if _wraps_an_agent(agent):
        return replace(agent, agent=_with_stored(agent.agent, f"{path}.agent", run, seed))

    def read(like: Any, field: str) -> Any:
        return run.fill(like, f"{path}.{field}", seed)

    if isinstance(agent, TD3 | ContinuousGEM):
        actor = read(agent.networks.actor, "networks.actor")
        critics = read(agent.networks.critics, "networks.critics")
        return replace(agent, networks=agent.networks.restarted(actor, critics))
    if isinstance(agent, ContextualAgent):
        return agent.with_networks(read)
    if isinstance(agent, DiscreteGEM):
        twins = read(agent.twins, "twins")
        optimizers = _started_for(twins, agent.optimizers)
        return replace(agent, twins=twins, targets=twins, optimizers=optimizers)
    if isinstance(agent, QLearning | TabularGEM):
        values = read(agent.tables, "tables").values  # The counts, and so the rates, start afresh.
        return replace(agent, tables=replace(agent.tables, values=values))
    return agent.with_permanent(read(agent.permanent, "permanent"))


def _started_for(networks: Sequence[Any], optimizers: Sequence[Any]) -> tuple[Any, ...]:
    """Each optimiser started afresh, since a regulariser's state may hold the old weights."""
    pairs = zip(optimizers, networks, strict=True)
    return tuple(optimizer.init(network) for optimizer, network in pairs)
