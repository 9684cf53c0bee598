"""What an action acts on."""

from collections.abc import Sequence

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from ptq._core.checks import Size, as_size
from ptq._core.errors import ConfigError


class Things(eqx.Module):
    """Identifies a step's action, and the object that it acts on, such as the faced block.

    Args:
        obs_size: Length of an observation. Values may be added after these.
        indices: For each action, an index into the observation for each object. The action meets
            the last of them whose value is above ½, or else object 0, which is none.
        by_action: Distinguish the actions. If false they all count as action 0, as where every
            action is a move and only what is stepped on matters.

    Example:
        ```python
        view = ptq.EgocentricView(env.layout, env.num_actions)
        things = ptq.Things(view.layout.size, [view.faced] * env.num_actions)
        ```
    """

    indices: tuple[tuple[int, ...], ...] = eqx.field(static=True)
    by_action: bool = eqx.field(static=True)

    def __init__(
        self, obs_size: Size, indices: Sequence[Sequence[Size]], *, by_action: bool = True
    ) -> None:
        if len({len(own) for own in indices}) != 1 or not len(indices[0]):
            raise ConfigError(
                "indices must name as many objects for every action, and at least one"
            )
        last = as_size("obs_size", obs_size) - 1
        self.by_action = by_action
        self.indices = tuple(
            tuple(as_size("indices", index, low=0, high=last) for index in own) for own in indices
        )

    @property
    def shape(self) -> tuple[int, int]:
        """How many actions there are, and how many objects."""
        return len(self.indices) if self.by_action else 1, len(self.indices[0]) + 1

    def __call__(
        self, obs: Float[Array, " obs"], action: Int[Array, ""]
    ) -> tuple[Int[Array, ""], Int[Array, ""]]:
        """The numbers of the action and of the object."""
        is_on = obs[jnp.array(self.indices)[action]] > 0.5
        thing = jnp.where(is_on, jnp.arange(1, len(is_on) + 1, dtype=jnp.int32), 0).max()
        return action if self.by_action else jnp.zeros_like(action), thing
