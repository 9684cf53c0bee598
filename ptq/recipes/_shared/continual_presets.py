"""The presets of `craftax_continual`, and each agent's own settings in them."""

from typing import Any

from ptq.recipes._shared import craftax_presets

# The settings start from those that were tuned on the game that never changes.
_STILL = craftax_presets.AGENT_DEFAULTS["basic"]
_FIXED_HERE = ("view", "history")  # This recipe has no such flags.


def _for_a_life_of(steps: int) -> dict[str, Any]:
    still = craftax_presets.PRESETS["basic"]
    shared = {name: value for name, value in still.items() if name not in _FIXED_HERE}
    return shared | {"steps": steps, "lr_horizon": steps, "epsilon_horizon": steps}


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
    "pqn": _STILL["pqn"],
    "ppo": _STILL["ppo"],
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

PRESETS: dict[str, dict[str, Any]] = {
    "best": _for_a_life_of(500_000),
    "quick": _for_a_life_of(150_000),
}
AGENT_DEFAULTS: dict[str, dict[str, dict[str, Any]]] = {"": _TUNED}
