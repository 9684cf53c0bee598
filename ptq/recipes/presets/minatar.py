"""The presets of `continual_minatar`, and its agents' hyperparameters."""

from typing import Any

from ptq.cli.preset import Preset

_REPLAY = {"period": 1, "minibatches": 1, "layer_norm": False, "max_grad_norm": None}

PRESETS: dict[str, dict[str, Any]] = {
    "paper": Preset(
        "The task of Anand and Precup (2023), with their hyperparameters for dqn and pt-dqn.",
        agents={
            "dqn": _REPLAY | {"filters": (32,), "width": 256, "lr": 1e-5},
            "pt-dqn": _REPLAY | {"lr": 1e-8, "transient_lr": 1e-4, "decay": 0.75},
        },
    ),
    "quick": Preset(
        "Six phases of 32k steps in a fixed order, with ptq-memory, pqn, dqn and pt-dqn tuned.",
        {
            "steps": 192_000,
            "switch_every": 32_000,
            "order": "cycle",
            "period": 16,
            "minibatches": 1,
            "batch_size": 32,
            "lr": 1e-4,
        },
        agents={
            "ptq-memory": {"transient_lr": 1.0, "decay": 0.97, "rho": 0.75},
            "pqn": {"q_lambda": 0.9},
            "dqn": {"lr": 1e-3, "target_every": 4000},
            "pt-dqn": {"lr": 1e-8, "transient_lr": 3e-4, "consolidate_every": 3200},
        },
    ),
}
AGENT_DEFAULTS: dict[str, dict[str, Any]] = {
    "ptq-iht": {"num_bins": 4096},
    "ptq-neurips": {"transient_lr": 1e-4},
    "nec": {"transient_lr": 0.3, "lr": 1e-5},
}
