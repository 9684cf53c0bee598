"""The preset of `foragax`, and its agents' hyperparameters."""

from typing import Any

from ptq.cli.preset import Preset

PRESETS: dict[str, dict[str, Any]] = {
    "best": Preset(
        "10M steps, with hyperparameters chosen on the first 1M.",
        {
            "steps": 10_000_000,
            "depth": 2,
            "input_norm": "none",
            "max_grad_norm": None,
            "lr_end": None,
        },
    ),
}

_REPLAY_Q = {
    "period": 128,
    "gamma": 0.9,
    "width": 128,
    "lr": 1e-3,
    "epsilon_end": 0.01,
    "epsilon_horizon": 200_000,
    "temperature": 0.5,
    "temperature_end": 0.2,
    "q_lambda": 0.5,
    "duelling": 1.0,
    "weight_decay": 0.03,
    "stretches": 24,
    "selectivity": 1.0,
    "minibatches": 4,
    "replay_capacity": 1_048_576,
    "restless": 0.1,
}
AGENT_DEFAULTS: dict[str, dict[str, Any]] = {
    "ptq-linear": _REPLAY_Q | {"transient_lr": 0.1, "decay": 0.8, "payoffs": True},
    "replay-q": _REPLAY_Q,
    # DQN with CReLU, as Foragax's authors tuned it.
    "dqn": {
        "period": 4,
        "minibatches": 1,
        "batch_size": 32,
        "replay_capacity": 1000,
        "target_every": 512,
        "huber": True,
        "width": 64,
        "crelu": True,
        "optimizer": "adam",
        "adam_eps": 1e-5,
        "lr": 3e-3,
        "epsilon_end": None,
        "squash_reward": False,
    },
}
