"""Shaping rewards that were designed on Craftax."""

from collections.abc import Sequence

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Shaped

from ptq._core.checks import Size, as_rate, as_size
from ptq._core.errors import ConfigError
from ptq._core.trees import replace
from ptq.contrib.milestones import Milestones
from ptq.rules.bonuses import AbstractBonus


class Rarity(AbstractBonus):
    """An exploration bonus: scale · (1 − p)² for a feature that a share p of episodes turn on.

    Args:
        features: They start each episode at 0 and stay on once set, as a `History`'s do. No step
            can then earn a feature's bonus twice.
        scale: The bonus for what no episode has reached before.

    Example:
        ```python
        env = ptq.envs.CraftaxClassic()
        view = ptq.EgocentricView(env.layout, env.num_actions)
        history = ptq.History(view, env.num_actions, causes=view.faced)
        bonus = ptq.Rarity(history.milestones, scale=0.7)
        ```
    """

    milestones: Milestones
    scale: Float[Array, ""]

    def __init__(self, features: range, scale: ArrayLike) -> None:
        self.milestones = Milestones(features)
        self.scale = as_rate("scale", scale)

    def __call__(
        self, obs: Shaped[Array, "*batch obs"], reached_obs: Shaped[Array, "*batch obs"]
    ) -> Float[Array, "*batch"]:
        reached = self.milestones.reached(obs, reached_obs).astype(jnp.float32)
        return reached @ (self.scale * jnp.square(self.milestones.missed))

    def counted(
        self,
        obs: Shaped[Array, "period envs obs"],
        reached_obs: Shaped[Array, "period envs obs"],
        done: Bool[Array, "period envs"],
    ) -> "Rarity":
        reached = self.milestones.reached(obs, reached_obs)
        return replace(self, milestones=self.milestones.counted(reached, done))


class Stockpile(AbstractBonus):
    """A shaping reward for resources: Φ(s′) − Φ(s), where Φ(s) = scale · Σ √min(sᵢ, enough).

    A discount hides what supplies are worth when their use is far off. This rewards a gain at
    once, and most when little is held. It takes the same back for a loss, so no loop of steps earns
    anything. Φ(s′) is not discounted, so unlike potential-based shaping it does change the policy.

    Args:
        features: Indices of the amounts. One below 0 counts as 0.
        scale: Multiplies the roots.
        enough: More than this of an amount is worth nothing.
    """

    scale: Float[Array, ""]
    enough: Float[Array, ""]
    features: tuple[int, ...] = eqx.field(static=True)

    def __init__(self, features: Sequence[Size], scale: ArrayLike, enough: ArrayLike = 1.0) -> None:
        self.features = tuple(as_size("features", index, low=0) for index in features)
        if not self.features:
            raise ConfigError("a Stockpile needs at least one feature")
        self.scale = as_rate("scale", scale)
        self.enough = as_rate("enough", enough)

    def __call__(
        self, obs: Shaped[Array, "*batch obs"], reached_obs: Shaped[Array, "*batch obs"]
    ) -> Float[Array, "*batch"]:
        return self._worth(reached_obs) - self._worth(obs)

    def _worth(self, obs: Shaped[Array, "*batch obs"]) -> Float[Array, "*batch"]:
        size = obs.shape[-1]
        if max(self.features) >= size:
            raise ConfigError(f"the Stockpile's feature {max(self.features)} lies past all {size}")
        amounts = obs[..., np.array(self.features)].astype(jnp.float32)
        return self.scale * jnp.sqrt(jnp.clip(amounts, 0, self.enough)).sum(axis=-1)
