"""The presets of `craftax_online`, and each agent's own settings in them."""

from typing import Any

from ptq.recipes._shared import general

_SMALL = {
    "steps": 1_000_000,
    "width": 256,
    "depth": 2,
    "transient_width": 256,
}
# What the tuned agents share. Each one's own hyperparameters are in `_TUNED_PAPER_AGENTS`.
_TUNED_PAPER = {
    "steps": 1_000_000,
    "width": 128,
    "depth": 2,
    "input_norm": "running",
    "minibatches": 2,
    "gamma": 0.8,
    "lr": 1e-3,
    "lr_end": 2e-5,
    "lr_horizon": 1_000_000,
    "epsilon_start": 0.2,
    "epsilon_end": 0.005,
    "epsilon_horizon": 700_000,
    "transient_width": 32,
    "band_length": 16,
}
# The winners of recipes/studies/tuning/online.toml, to three digits.
_TUNED_PAPER_AGENTS = {
    "ptq-memory": {"gamma": 0.754, "epsilon_start": 0.282, "lr": 1.15e-3, "transient_lr": 1.97},
    "ptq-iht": {"gamma": 0.754, "epsilon_start": 0.282, "lr": 1.15e-3, "transient_lr": 0.98},
    "ptq-neurips": {"gamma": 0.864, "epsilon_start": 0.283, "lr": 1.98e-3, "transient_lr": 1.21e-4},
    "tm-only": {"gamma": 0.864, "epsilon_start": 0.283, "transient_lr": 1.95, "decay": 0.999},
    "pqn": {"gamma": 0.834, "epsilon_start": 0.111, "lr": 1.5e-3, "minibatches": 1},
}
_BASIC = {
    "steps": 1_000_000,
    "num_envs": 1,
    "period": 128,
    "gamma": 0.95,
    "view": "egocentric",
    "history": True,
    "width": 128,
    "depth": 2,
    "input_norm": "none",
    "max_grad_norm": None,
    "lr": 1e-3,
    "lr_end": 1e-4,
    "lr_horizon": 1_000_000,
    "epsilon_start": 0.08,
    "epsilon_horizon": 1_000_000,
    "temperature": 0.06,
    "temperature_end": 0.02,
    "transient_width": 128,
    "num_tables": 1,
    "band_length": 16,
}
_QUICK = _BASIC | {
    "steps": 400_000,
    "lr_horizon": 400_000,
    "epsilon_horizon": 400_000,
}

_IN_EVERY_PRESET = {
    "ptq-iht": {"num_bins": 65_536, "transient_lr": 0.8, "decay": 0.85},
    "ptq-neurips": {"transient_lr": 1e-4, "decay": 0.99},
    "pt-dqn": {"transient_lr": 1e-4, "decay": 0.75},
    "nec": {"transient_lr": 0.1, "nec_threshold": 0.9},
}
_TUNED = {
    "ptq-memory": {
        "transient_lr": 0.05,
        "decay": 0.999,
        "num_bins": 1024,
        "num_slots": 2,
        "rho": 1.0,
        "q_lambda": 0.5,
        "gap": 0.8,
        "duelling": 0.2,
        "weight_decay": 0.1,
        "novelty": 0.2,
        "stretches": 56,
        "selectivity": 1.0,
        "mirror": True,
        "replay_capacity": 131_072,
    },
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
        "gamma": 0.95,
        "lr": 4e-3,
        "lr_end": 4e-4,
        "weight_decay": 0.01,
    },
    "stream-q": {
        "q_lambda": 0.3,
        "gamma": 0.9,
        "kappa": 0.25,
        "epsilon_start": 0.1,
        "temperature": 0.01,
        "temperature_end": 0.003,
    },
}
_STRONGEST = _TUNED["ptq-memory"] | {
    "gamma": 0.97,
    "q_lambda": 0.6,
    "optimizer": "muon",
    "minibatches": 2,
    "lr": 3e-3,
    "lr_end": 3e-4,
    "averaging": 0.1,
    "epsilon_start": 0.04,
    "epsilon_end": 0.0,
    "temperature": 0.05,
    "temperature_end": 0.01,
    "terminal_cost": 0.5,
    "rarity": 0.7,
    "landmarks": 0.14,
    "supplies": 0.2,
    "upkeep": 0.4,
    "replay_capacity": 262_144,
    "tokens": "near",
    "transient_lr": 0.3,
    "decay": 0.5,
}
_FOR_THE_FULL_GAME = {"own_cell": True, "tries": 3, "gain_weight": 0.25, "survey": 5.0}

PRESETS: dict[str, dict[str, Any]] = {
    "paper": {},
    "small": _SMALL,
    "tuned": _TUNED_PAPER,
    "quick": _QUICK,
    "best": _BASIC,
    "basic": _BASIC,
    "general": general.PRESET | {"view": "journal"},
}
AGENT_DEFAULTS: dict[str, dict[str, dict[str, Any]]] = {
    "": _IN_EVERY_PRESET,
    "tuned": _TUNED_PAPER_AGENTS,
    "quick": _TUNED | {"ptq-memory": _STRONGEST},
    "best": _TUNED | {"ptq-memory": _STRONGEST},
    "basic": _TUNED,
    "general": general.AGENT_DEFAULTS,
}


def for_the_full_game(values: dict[str, Any]) -> dict[str, Any]:
    """These defaults, with the aids that find the dungeon if they are the strongest agent's."""
    is_strongest = _STRONGEST.items() <= values.items()
    return values | _FOR_THE_FULL_GAME if is_strongest else values
