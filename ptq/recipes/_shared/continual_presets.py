"""The presets of `craftax_continual`, and each agent's own settings in them."""

from typing import Any

_BEST = {
    "steps": 500_000,
    "period": 128,
    "gamma": 0.95,
    "width": 128,
    "depth": 2,
    "input_norm": "none",
    "max_grad_norm": None,
    "lr": 1e-3,
    "lr_end": 1e-4,
    "lr_horizon": 500_000,
    "epsilon_start": 0.08,
    "epsilon_horizon": 500_000,
    "temperature": 0.06,
    "temperature_end": 0.02,
    "transient_width": 128,
    "num_tables": 1,
    "band_length": 16,
}
_QUICK = _BEST | {
    "steps": 150_000,
    "lr_horizon": 150_000,
    "epsilon_horizon": 150_000,
}

_REPLAY_Q = {
    "gamma": 0.97,
    "q_lambda": 0.6,
    "gap": 0.8,
    "duelling": 0.2,
    "weight_decay": 0.1,
    "novelty": 0.05,
    "cost_weight": 0.3,
    "stretches": 56,
    "selectivity": 1.0,
    "mirror": True,
    "replay_capacity": 131_072,
}
_SLOTS = {
    "transient_lr": 0.1,
    "decay": 0.97,
    "num_bins": 1024,
    "num_slots": 2,
    "rho": 1.0,
}
_TUNED = {
    "ptq-adapters": _REPLAY_Q | {"adapters": ("channels", "actions", "rewards"), "hindsight": 0.3},
    "ptq-memory": _REPLAY_Q | _SLOTS,
    "replay-q": _REPLAY_Q,
    "pqn": {
        "period": 1024,
        "epochs": 8,
        "duelling": 0.2,
        "q_lambda": 0.6,
        "gamma": 0.9,
        "lr": 5e-4,
        "lr_end": 5e-5,
        "epsilon_start": 0.3,
        "temperature": 0.03,
        "temperature_end": 0.01,
    },
    "ppo": {
        "period": 1024,
        "epochs": 4,
        "q_lambda": 0.8,
        "lr": 4e-3,
        "lr_end": 4e-4,
        "weight_decay": 0.01,
    },
    "pt-dqn": {
        "period": 16,
        "minibatches": 1,
        "optimizer": "adam",
        "gamma": 0.9,
        "lr_end": None,
        "transient_lr": 5e-4,
        "consolidate_every": 16_000,
        "replay_capacity": 16_000,
        "target_every": 512,
        "epsilon_end": 0.05,
        "temperature_end": 0.03,
    },
}

PRESETS: dict[str, dict[str, Any]] = {"best": _BEST, "quick": _QUICK}
AGENT_DEFAULTS: dict[str, dict[str, dict[str, Any]]] = {"": _TUNED}
