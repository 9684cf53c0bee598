"""Learn the paper's image MDP, whose right actions change without warning."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

import ptq
from ptq.catalog.groups import Depth, InputNorm, OptimizerName
from ptq.catalog.learner import build_agent
from ptq.catalog.settings import SwitchingConfig
from ptq.cli.numbers import Bounds, Count, Fraction, Rate, StepCount
from ptq.recipes._shared.image_tokens import Encoder, images, make_tokenizer, report_tokens
from ptq.recipes._shared.launch import launch

if TYPE_CHECKING:
    from jaxtyping import PRNGKeyArray

__all__ = ["Config", "build", "main"]

_SMALL = {"steps": 120_000, "switch_every": 20_000, "width": 256, "transient_width": 256}
_ADAPTATION = {"steps": 300_000, "switch_every": 250_000}
_QUICK = _SMALL | {"input_norm": "running", "lr": 3e-4, "tokenizer": "classifier"}
_CLASSIFIER_FLAGS = ("classifier_epochs", "active_features")
_TUNED = {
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
}
_AGENTS = {
    "ptq-iht": {"num_bins": 512, "transient_lr": 0.5, "decay": 1.0},
    "ptq-neurips": {"transient_lr": 0.003, "decay": 1.0},
    "pt-dqn": {"transient_lr": 1e-4, "decay": 0.75},
    "nec": {"transient_lr": 0.3, "lr": 1e-5},
}


@dataclass(frozen=True, kw_only=True)
class Config(SwitchingConfig):
    """Learn a ring of five states, each seen as images of one class. With no flags it is the
    paper's experiment. `--preset small` is the same with 2x256 networks and a fifth of the steps.
    `--preset adaptation` is the paper's single switch, after 250k of 300k steps. `--preset quick`
    is `small` with a classifier's tokens, and with ptq-memory and pqn tuned on Fashion-MNIST."""

    presets: ClassVar[dict[str, dict[str, Any]]] = {
        "paper": {},
        "adaptation": _ADAPTATION,
        "small": _SMALL,
        "quick": _QUICK,
    }
    agent_defaults: ClassVar[dict[str, dict[str, dict[str, Any]]]] = {"": _AGENTS, "quick": _TUNED}
    cpu_presets: ClassVar[tuple[str, ...]] = ("small", "quick")

    data: Path | None = None
    """CIFAR-10's binary release, IDX files, an .npz or a folder of class folders. By default
    CIFAR-10, which is downloaded once."""
    pool: Count = 250
    """Images of each state. The paper has 250, 500 and 1000."""
    classes: tuple[str, ...] | None = None
    """The class of each state, by name or number. By default 0,2,4,6,8."""
    num_tasks: Count = 3
    """Tasks, which take turns."""
    tokenizer: Literal["classifier", "pixels", "random-cnn"] = "pixels"
    """What the memory hashes: grey levels, as in the paper, or the features of a CNN that is
    trained on the labels or untrained. --classifier-epochs and --active-features imply a
    classifier."""
    classifier_epochs: Count = 3
    """Passes over the images to train the classifier."""
    active_features: Fraction | None = None
    """Make each feature a token only in this share of the images, those where it is highest. By
    default it always gives a token, which says whether it is above its median."""
    pixel_levels: Annotated[int, Bounds(2, 256)] = 64
    """Grey levels of the pixels tokenizer."""

    steps: StepCount = 600_000
    log_every: StepCount = 160
    gamma: Fraction = 0.9
    epsilon_start: Fraction = 0.2
    epsilon_end: Fraction | None = None
    depth: Depth = 2
    input_norm: InputNorm = "none"
    optimizer: OptimizerName = "adam"
    lr: Rate = 1e-3
    lr_end: Rate | None = None
    minibatches: Count = 4
    ewc_strength: Rate = 1.0
    transient_lr: Rate = 0.3
    rho: Fraction = 1.0
    num_bins: Count = 128
    num_slots: Count = 4

    @property
    def task_name(self) -> str:
        return f"the image MDP ({self.data.name if self.data else 'CIFAR-10'})"

    @classmethod
    def defaults(cls, chosen: Mapping[str, Any]) -> dict[str, Any]:
        values = super().defaults(chosen)
        if "tokenizer" not in chosen and any(name in chosen for name in _CLASSIFIER_FLAGS):
            return values | {"tokenizer": "classifier"}
        return values

    def unused(self) -> set[str]:
        unused = super().unused()
        if not self.has_memory:
            unused.add("tokenizer")
        if not self.has_memory or self.tokenizer != "classifier":
            unused.add("classifier_epochs")
        if not self.has_memory or self.tokenizer != "pixels":
            unused.add("pixel_levels")
        if not self.has_memory or self.tokenizer == "pixels":
            unused.add("active_features")
        return unused


def build(
    c: Config, key: PRNGKeyArray, encoder: Encoder | None = None
) -> tuple[ptq.AbstractAgent, ptq.envs.AbstractEnvironment]:
    """The agent and the environment. For `encoder`, see `main`."""
    pools = images(c.data).pools(c.pool, c.classes)
    env = ptq.envs.ImageMDP(
        pools,
        steps_per_task=c.switch_every // c.num_envs,
        num_tasks=c.num_tasks,
        announced=c.needs_boundaries,
    )
    tokenizer = None
    if c.has_memory:
        tokenizer, _ = make_tokenizer(c, encoder)
    return build_agent(c, env, key, tokenizer), env


def main(args: Sequence[str] | None = None, encoder: Encoder | None = None) -> None:
    """Run the recipe with these flags, or with the command line's.

    Args:
        args: The flags.
        encoder: Takes the place of `--tokenizer`. It is called with a NumPy array of images,
            `[n, rows, columns, channels]` from 0 to 1, and returns `[n, features]`.
    """
    for cache in (images, make_tokenizer):  # The files may have changed since an earlier call.
        cache.cache_clear()
    name = "image_mdp" if encoder is None else "image_mdp with an encoder"
    own_build = functools.partial(build, encoder=encoder)
    finish = functools.partial(report_tokens, encoder=encoder)
    launch(name, Config, own_build, args, finish=finish)


if __name__ == "__main__":
    main()
