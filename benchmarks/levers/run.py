"""`craftax_online --preset basic` with one of the ideas that the package leaves out.

python -m ptq.recipes.study benchmarks/levers/study.toml --jobs 2
"""

from dataclasses import dataclass
from typing import Any, Literal

import jax
from jaxtyping import PRNGKeyArray
from policy_gradient import PolicyGradient
from recurrent import MinimalGRU
from self_tuned import SelfTuned

import ptq
from ptq.recipes import Rate, craftax_online, launch


@dataclass(frozen=True, kw_only=True)
class Config(craftax_online.Config):
    """Give `--preset basic` too."""

    lever: Literal["self-tuned", "policy-gradient", "recurrent"] = "self-tuned"
    """The idea."""
    meta_lr: Rate = 0.003
    """self-tuned: the step size of log alpha."""


def build(c: Config, key: PRNGKeyArray) -> tuple[ptq.AbstractAgent, ptq.envs.AbstractEnvironment]:
    built: tuple[Any, Any] = craftax_online.build(c, key)
    agent, env = built
    key = jax.random.fold_in(key, 1)
    basic = agent.agent
    size = agent.perception.layout.size
    if c.lever == "self-tuned":
        memory = SelfTuned(basic.transient, c.transient_lr, c.meta_lr)
        learner = ptq.replace(basic, transient=memory, transient_lr=jax.numpy.float32(1))
    elif c.lever == "policy-gradient":
        actor = ptq.PermanentMLP(
            size, env.num_actions, c.width, c.depth, input_norm="none", key=key
        )
        learner = PolicyGradient(basic, actor)
    else:
        network = MinimalGRU(size, env.num_actions, c.width, c.duelling or 1.0, key)
        carries = {"carry": network.initial_carry()}
        replay = ptq.Replay(size, c.replay_capacity, c.num_envs, as_bytes=True, extras=carries)
        rehearsal = ptq.Rehearsal(replay, c.stretches, c.stretch_length, selectivity=c.selectivity)
        rule = ptq.replace(basic.consolidation, rehearsal=rehearsal)
        learner = ptq.replace(basic, consolidation=rule).with_permanent(network)
    return ptq.Perceiving(agent.perception, learner), env


if __name__ == "__main__":
    launch("levers", Config, build)
