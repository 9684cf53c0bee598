"""The presets of `gymnax_online`, and its agents' hyperparameters."""

from typing import Any

from ptq.cli.preset import Preset
from ptq.recipes.presets.general import general_preset

PRESETS: dict[str, dict[str, Any]] = {
    "paper": Preset("The paper's agent, with hyperparameters chosen on CartPole."),
    "quick": Preset(
        "paper, for 200k steps.",
        {"steps": 200_000, "epsilon_horizon": 100_000, "lr_end": 0.0, "lr_horizon": 220_000},
    ),
    "general": general_preset(journal=True, recentre=True),
}
AGENT_DEFAULTS: dict[str, dict[str, Any]] = {
    "ptq-neurips": {"transient_lr": 1e-3},
    "pt-dqn": {"transient_lr": 1e-3, "decay": 0.75},
    "nec": {"transient_lr": 0.3, "lr": 1e-5},
}
