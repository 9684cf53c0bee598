"""The optional extras, and how to get one that is missing."""

import importlib.util

from ptq._core.errors import ConfigError

# Each extra's requirement, as in pyproject.toml, and the modules that it brings.
EXTRAS = {
    "atari": ("ale-py>=0.12", ("ale_py",)),
    "foragax": ("continual-foragax>=0.58", ("foragax",)),
    "mujoco": ("gymnasium[mujoco]", ("mujoco", "imageio")),
    "tensorboard": ("tensorboard>=2.20", ("tensorboard",)),
    "tune": ("optuna>=4", ("optuna",)),
    "wandb": ("wandb>=0.20", ("wandb",)),
}


def require_extra(user: str, extra: str) -> None:
    """Refuse unless the extra is there. The first command named needs no clone of ptq."""
    requirement, modules = EXTRAS[extra]
    if not all(importlib.util.find_spec(module) for module in modules):
        raise ConfigError(
            f"{user} needs the {extra} extra: run pip install '{requirement}', "
            f"or in a clone of ptq, pip install '.[{extra}]'"
        )
