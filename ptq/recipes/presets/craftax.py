"""The presets of `craftax_online` and `craftax_benchmark`."""

from typing import Any

from ptq.cli.preset import Override, Preset
from ptq.recipes.presets.general import general_preset

# The published hyperparameters of the other agents, unless a preset overrides them.
AGENT_DEFAULTS: dict[str, dict[str, Any]] = {
    "ptq-iht": {"num_bins": 65_536, "transient_lr": 0.8, "decay": 0.85},
    "ptq-neurips": {"transient_lr": 1e-4, "decay": 0.99},
    "pt-dqn": {"transient_lr": 1e-4, "decay": 0.75},
    "nec": {"transient_lr": 0.1, "nec_threshold": 0.9},
}

PAPER = Preset("The published experiment, which takes many hours on a CPU.")
SMALL = Preset(
    "The published hyperparameters, with 2x256 networks and 1M steps.",
    {"steps": 1_000_000, "width": 256, "depth": 2, "transient_width": 256},
)
TUNED = Preset(
    "The paper's algorithm, with hyperparameters that learn in a few minutes on a CPU.",
    {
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
    },
    # The winners of recipes/studies/tuning/online.toml, to three digits.
    agents={
        "ptq-memory": {
            "gamma": 0.754,
            "epsilon_start": 0.282,
            "lr": 1.15e-3,
            "transient_lr": 1.97,
        },
        "ptq-iht": {
            "gamma": 0.754,
            "epsilon_start": 0.282,
            "lr": 1.15e-3,
            "transient_lr": 0.98,
        },
        "ptq-neurips": {
            "gamma": 0.864,
            "epsilon_start": 0.283,
            "lr": 1.98e-3,
            "transient_lr": 1.21e-4,
        },
        "tm-only": {"gamma": 0.864, "epsilon_start": 0.283, "transient_lr": 1.95, "decay": 0.999},
        "pqn": {"gamma": 0.834, "epsilon_start": 0.111, "lr": 1.5e-3, "minibatches": 1},
    },
)

_BASIC_MEMORY = {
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
}
# These were tuned on the hand-made features.
BASELINES = {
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
BASIC = Preset(
    "An extended agent with hand-made features, lambda-returns and replay.",
    {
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
    },
    agents={"ptq-memory": _BASIC_MEMORY} | BASELINES,
)
BEST = Preset(
    "basic with reward shaping and the Muon optimiser: the highest return in 1M steps.",
    BASIC,
    agents={
        "ptq-memory": _BASIC_MEMORY
        | {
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
        },
        **BASELINES,
    },
    overrides=[
        # The full game needs these to find the dungeon.
        Override(
            when={"agent": "ptq-memory", "env": "craftax"},
            values={"own_cell": True, "tries": 3, "gain_weight": 0.25, "survey": 5.0},
        ),
        # Continual backprop cannot reset Muon's state.
        Override(
            when={"agent": "ptq-memory", "regularizer": "continual-backprop"},
            values={"optimizer": "radam", "lr": 1e-3, "lr_end": 1e-4, "minibatches": 8},
        ),
    ],
)
QUICK = Preset(
    "best, for 400k steps.",
    BEST | {"steps": 400_000, "lr_horizon": 400_000, "epsilon_horizon": 400_000},
    overrides=BEST.overrides,
)

PRESETS: dict[str, dict[str, Any]] = {
    "paper": PAPER,
    "small": SMALL,
    "tuned": TUNED,
    "quick": QUICK,
    "best": BEST,
    "basic": BASIC,
    "general": general_preset(view="journal"),
}
BENCHMARK_PRESETS: dict[str, dict[str, Any]] = {
    "paper": Preset("The published experiment, which needs a GPU."),
    "small": Preset(
        "The published hyperparameters, with 2x256 networks and 4M steps.",
        SMALL | {"steps": 4_000_000, "log_every": 100_000},
    ),
    "quick": Preset(
        "64 environments and 500k steps, with hyperparameters that suit a CPU.",
        {
            "steps": 500_000,
            "log_every": 10_000,
            "num_envs": 64,
            "period": 8,
            "minibatches": 8,
            "gamma": 0.9,
            "width": 256,
            "depth": 2,
            "input_norm": "running",
            "lr": 2e-3,
            "lr_end": 5e-5,
            "lr_horizon": 500_000,
            "epsilon_start": 0.3,
            "epsilon_end": 0.02,
            "epsilon_horizon": 400_000,
            "transient_width": 128,
            "transient_lr": 1.0,
            "decay": 0.7,
        },
    ),
}
