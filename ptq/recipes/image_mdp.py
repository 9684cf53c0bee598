"""Learn the paper's image MDP, whose rewarded actions change without warning."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import ptq
from ptq._core.deferred import PRNGKeyArray
from ptq.catalog.images import Encoder, ImageFlags, images, make_tokenizer, report_tokens
from ptq.catalog.learner import build_agent
from ptq.catalog.network import Depth, InputNorm
from ptq.catalog.optimizer import OptimizerName
from ptq.cli.launch import launch
from ptq.cli.numbers import Count, Fraction, Rate, StepCount
from ptq.recipes.presets.images import AGENT_DEFAULTS, PRESETS

__all__ = ["Config", "build", "main"]


@dataclass(frozen=True, kw_only=True)
class Config(ImageFlags):
    """Learn a ring of five states, each observed as images of one class. With no flags it is the
    experiment of Anand and Precup (2026)."""

    presets = PRESETS
    agent_defaults = AGENT_DEFAULTS
    cpu_presets = ("small", "quick")

    num_tasks: Count = 3
    """Number of tasks, which are visited in a cycle."""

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
