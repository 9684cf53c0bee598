"""How often episodes reach each of some events."""

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Shaped

from ptq._core.errors import ConfigError
from ptq._core.trees import replace


class Milestones(eqx.Module):
    """Counts features that start each episode at 0 and stay on once set, as a `History`'s do."""

    counts: Float[Array, " milestones"]
    episodes: Float[Array, ""]
    start: int = eqx.field(static=True)
    stop: int = eqx.field(static=True)

    def __init__(self, features: range) -> None:
        if len(features) == 0 or features.start < 0 or features.step != 1:
            raise ConfigError(f"milestones must be one or more features in a row, got {features}")
        self.start = features.start
        self.stop = features.stop
        self.counts = jnp.zeros(len(features), jnp.float32)
        self.episodes = jnp.zeros((), jnp.float32)

    @property
    def missed(self) -> Float[Array, " milestones"]:
        """The share of episodes that have not reached each. The running one counts too."""
        return jnp.maximum(1 - self.counts / (self.episodes + 1), 0)

    def reached(
        self, obs: Shaped[Array, "*batch obs"], reached_obs: Shaped[Array, "*batch obs"]
    ) -> Bool[Array, "*batch milestones"]:
        """Which of them each step turned on."""
        size = obs.shape[-1]
        if self.stop > size:
            raise ConfigError(f"milestone {self.stop - 1} lies past the {size} features")
        return reached_obs[..., self.start : self.stop] > obs[..., self.start : self.stop]

    def counted(
        self, reached: Bool[Array, "period envs milestones"], done: Bool[Array, "period envs"]
    ) -> "Milestones":
        """The counts with a rollout's added."""
        counts = self.counts + reached.sum(axis=(0, 1), dtype=jnp.float32)
        episodes = self.episodes + done.sum(dtype=jnp.float32)
        return replace(self, counts=counts, episodes=episodes)
