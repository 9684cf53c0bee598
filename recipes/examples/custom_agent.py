"""A recipe of your own, with all of `craftax_online`'s flags, that a study can run.

    python recipes/examples/custom_agent.py --preset small --features 512
    python -m ptq.recipes.study recipes/examples/custom_agent.toml

It puts the transient of `custom_transient.py` in place of PTQ-Memory's.
"""

from dataclasses import dataclass

import jax
from custom_transient import RandomFeatures
from jaxtyping import PRNGKeyArray

import ptq
from ptq.recipes import craftax_online, launch


@dataclass(frozen=True, kw_only=True)
class Config(craftax_online.Config):
    """PTQ on Craftax with random features as its transient."""

    features: int = 256
    """Random features of the transient."""
    transient_lr: float = 0.3
    """The transient's step size."""


def build(c: Config, key: PRNGKeyArray) -> tuple[ptq.PTQ, ptq.envs.AbstractEnvironment]:
    paper_key, feature_key = jax.random.split(key)
    paper, env = craftax_online.build(c, paper_key)
    if not isinstance(paper, ptq.PTQ):
        raise ptq.ConfigError(f"--agent {c.agent} has no transient to replace")
    agent = ptq.PTQ(
        paper.permanent,
        RandomFeatures(env.obs_size, c.features, env.num_actions, feature_key),
        paper.consolidation,
        c.transient_rate,
        gamma=c.gamma,
        exploration=paper.exploration,
    )
    return agent, env


if __name__ == "__main__":
    launch("custom_agent", Config, build)
