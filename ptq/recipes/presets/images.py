"""The presets of `image_mdp`, and its agents' hyperparameters."""

from typing import Any

from ptq.cli.preset import Preset

_SMALL = {"steps": 120_000, "switch_every": 20_000, "width": 256, "transient_width": 256}

PRESETS: dict[str, dict[str, Any]] = {
    "paper": Preset("The published experiment."),
    "adaptation": Preset(
        "The paper's single switch, after 250k of 300k steps.",
        {"steps": 300_000, "switch_every": 250_000},
    ),
    "small": Preset("paper, with 2x256 networks and a fifth of the steps.", _SMALL),
    "quick": Preset(
        "small, with a classifier's tokens, and with ptq-memory and pqn tuned on Fashion-MNIST.",
        _SMALL | {"input_norm": "running", "lr": 3e-4, "tokenizer": "classifier"},
        agents={
            "pqn": {"period": 4, "minibatches": 1, "q_lambda": 0.2},
            "ptq-memory": {
                "num_tables": 32,
                "band_length": 2,
                "num_bins": 1024,
                "num_slots": 2,
                "active_features": 0.25,
                "rho": 0.5,
                "transient_lr": 1.5,
            },
        },
    ),
}
AGENT_DEFAULTS: dict[str, dict[str, Any]] = {
    "ptq-iht": {"num_bins": 512, "transient_lr": 0.5, "decay": 1.0},
    "ptq-neurips": {"transient_lr": 0.003, "decay": 1.0},
    "pt-dqn": {"transient_lr": 1e-4, "decay": 0.75},
    "nec": {"transient_lr": 0.3, "lr": 1e-5},
}
