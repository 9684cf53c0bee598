"""Learn Craftax online, from one or two environments."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import ptq
from ptq._core.deferred import PRNGKeyArray, jax
from ptq.catalog.best import build_best
from ptq.catalog.craftax import CraftaxFlags
from ptq.catalog.exploration import make_exploration
from ptq.catalog.general import build_general
from ptq.catalog.learner import build_agent
from ptq.catalog.network import InputNorm, make_permanent
from ptq.catalog.optimizer import make_optimizer
from ptq.catalog.spec import task_of
from ptq.cli.launch import launch
from ptq.cli.numbers import Count, Fraction, Rate, StepCount
from ptq.recipes.presets import craftax

__all__ = ["Config", "build", "main"]


@dataclass(frozen=True, kw_only=True)
class Config(CraftaxFlags):
    """Learn Craftax online. With no flags it is the experiment of Anand and Precup (2026)."""

    presets = craftax.PRESETS
    agent_defaults = craftax.AGENT_DEFAULTS
    cpu_presets = ("tuned", "quick", "small")

    steps: StepCount = 16_000_000
    num_envs: Count = 2
    input_norm: InputNorm = "batch-renorm"
    ewc_strength: Rate = 3.0
    replacement_rate: Fraction = 2e-4


def build(c: Config, key: PRNGKeyArray) -> tuple[ptq.AbstractAgent, ptq.envs.AbstractEnvironment]:
    """The agent and the environment."""
    env = ptq.envs.make(c.env, reset_pool=c.reset_pool)
    if c.has_features:
        return build_best(c, env, key), env
    if c.view == "journal":
        return build_general(c, task_of(env), key), env

    if isinstance(env, ptq.envs.CraftaxPixels):
        tokenizer = ptq.PatchTokens(env.layout, env.tile, env.tiles_around_player(c.crop))
    else:
        tokenizer = ptq.GridTokens(env.layout, c.crop)
    if c.agent == "ptq-memory" and c.q_lambda is None and c.trace_lambda is None:
        return build_paper(c, env, tokenizer, key), env
    return build_agent(c, env, key, tokenizer), env


def build_paper(
    c: Config,
    env: ptq.envs.AbstractEnvironment,
    tokenizer: ptq.AbstractTokenizer,
    key: PRNGKeyArray,
) -> ptq.PTQ:
    """PTQ-Memory: Algorithm 6 of the paper."""
    network_key, hash_key, regularizer_key = jax.random.split(key, 3)
    return ptq.PTQ(
        permanent=make_permanent(c, task_of(env), network_key),
        transient=ptq.HashedMemory(
            tokenizer,
            ptq.MinHash(c.num_tables * c.band_length, key=hash_key),
            ptq.SlotTables(
                num_tables=c.num_tables,
                num_bins=c.num_bins,
                num_slots=c.num_slots,
                num_actions=env.num_actions,
                rho=c.rho,
            ),
        ),
        consolidation=ptq.Consolidation(
            make_optimizer(c, regularizer_key),
            period=c.period,
            minibatches=c.minibatches,
            decay=c.decay,
        ),
        transient_lr=c.transient_rate,
        gamma=c.gamma,
        exploration=make_exploration(c),
        gap=c.gap,
    )


def main(args: Sequence[str] | None = None) -> None:
    """Run the recipe with these flags, or with the command line's."""
    launch("craftax_online", Config, build, args)


if __name__ == "__main__":
    main()
