"""The preset `general`, which `craftax_online` and `gymnax_online` share."""

from typing import Any

from ptq.cli.preset import Preset


def general_preset(**own: Any) -> Preset:
    """The preset, with a recipe's own flags. It sets every flag that the agent reads."""
    return Preset(
        "An extended agent with replay and a summary of the episode, and no hand-made features.",
        {
            "steps": 1_000_000,
            "num_envs": 1,
            "period": 128,
            "gamma": 0.97,
            "windows": 24,
            "width": 256,
            "depth": 2,
            "input_norm": "none",
            "max_grad_norm": None,
            "optimizer": "adam",
            "minibatches": 4,
            "lr": 1e-3,
            "lr_end": 5e-5,
            "lr_horizon": 1_000_000,
            "epsilon_start": 0.04,
            "epsilon_end": 0.0,
            "epsilon_horizon": 900_000,
            "temperature": 0.05,
            "temperature_end": 0.005,
            "num_tables": 1,
            "band_length": 16,
        }
        | own,
        agents={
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
                "auxiliary_weight": 0.05,
                "rarity": 0.7,
                "landmarks": 0.14,
                "stretches": 24,
                "selectivity": 1.0,
                "replay_capacity": 262_144,
            },
        },
    )
