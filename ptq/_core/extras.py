"""The optional extras, and how to get one that is missing."""

import importlib.util

from ptq._core.errors import ConfigError

# Each extra's requirement, as in pyproject.toml, and the modules that it brings.
EXTRAS = {
    "atari": ("ale-py>=0.12", ("ale_py",)),
    "box2d": ("box2d>=2.3.10", ("Box2D",)),
    "foragax": ("continual-foragax>=0.58", ("foragax",)),
    "minigrid": ("minigrid==3.0.*", ("minigrid",)),
    "mujoco": ("gymnasium[mujoco]", ("mujoco", "imageio")),
    "tensorboard": ("tensorboard>=2.20", ("tensorboard",)),
    "tune": ("optuna>=4", ("optuna",)),
    "wandb": ("wandb>=0.20", ("wandb",)),
    "xminigrid": ("xminigrid>=0.9.3", ("xminigrid",)),
}


def require_extra(user: str, extra: str) -> None:
    """Refuse unless the extra is there. The first command named needs no clone of ptq."""
    requirement, modules = EXTRAS[extra]
    if not all(importlib.util.find_spec(module) for module in modules):
        raise ConfigError(
            f"{user} needs the {extra} extra: run pip install '{requirement}', "
            f"or in a clone of ptq, pip install '.[{extra}]'"
        )
