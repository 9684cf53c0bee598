"""The presets of `continual`, and its agents' hyperparameters."""

from typing import Any

from ptq.cli.preset import Preset
from ptq.recipes.presets import gymnax

_REPLAY = {"q_lambda": 0.6, "stretches": 6, "replay_capacity": 10_000, "transient_lr": 0.3}
_OFF_POLICY = {
    "period": 100,
    "minibatches": 100,
    "batch_size": 100,
    "replay_capacity": 20_000,
    "learn_after": 1000,
}

PRESETS: dict[str, dict[str, Any]] = {
    "paper": Preset(
        "Each agent as published, with small networks and exploration that never fades.",
        {"steps": 400_000, "epsilon_start": 0.1, "epsilon_end": None},
    ),
    "replay": Preset(
        "paper, but ptq-memory and ptq-iht also learn from lambda-returns and a short replay.",
        {"steps": 400_000, "epsilon_start": 0.1, "epsilon_end": None},
        agents={"ptq-memory": _REPLAY, "ptq-iht": _REPLAY},
    ),
    "general": Preset(
        "The general continual agent, which infers a context for any task and any change.",
        {"steps": 400_000, "agent": "contextual"},
    ),
}
AGENT_DEFAULTS: dict[str, dict[str, Any]] = gymnax.AGENT_DEFAULTS | {
    "gem": _OFF_POLICY | {"max_horizon": 5},
    "td3": _OFF_POLICY | {"tau": 0.005},
    "n-step-td3": _OFF_POLICY | {"tau": 0.005, "max_horizon": 5},
    "double-dqn": _OFF_POLICY,
}
