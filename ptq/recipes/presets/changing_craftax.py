"""The presets of `craftax_continual`, and its agents' hyperparameters."""

from typing import Any

from ptq.cli.preset import Preset
from ptq.recipes.presets.craftax import BASELINES, BASIC


def _preset(steps: int) -> Preset:
    """It starts from the hyperparameters that were tuned on the stationary game."""
    shared = {name: value for name, value in BASIC.items() if name not in ("view", "history")}
    horizons = {"steps": steps, "lr_horizon": steps, "epsilon_horizon": steps}
    return Preset(f"A run of {steps // 1000}k steps.", shared | horizons)


PRESETS: dict[str, dict[str, Any]] = {"best": _preset(500_000), "quick": _preset(150_000)}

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
AGENT_DEFAULTS: dict[str, dict[str, Any]] = {
    "ptq-adapters": _REPLAY_Q | {"adapters": ("channels", "actions", "rewards"), "hindsight": 0.3},
    "ptq-memory": _REPLAY_Q | _SLOTS,
    "replay-q": _REPLAY_Q,
    "pqn": BASELINES["pqn"],
    "ppo": BASELINES["ppo"],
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
