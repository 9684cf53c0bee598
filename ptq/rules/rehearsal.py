"""Earlier steps, for a consolidation to learn again."""

from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, PRNGKeyArray

from ptq._core.checks import Size, as_rate, as_size
from ptq._core.errors import ConfigError
from ptq._core.trees import replace, scan
from ptq.features.perception import Symmetry
from ptq.permanent.base import AbstractPermanent
from ptq.rules.replay import Replay, ReplayBatch
from ptq.rules.targets import Backup, taken

_FLOOR = 0.1


class Rehearsal(eqx.Module):
    """Stretches of stored steps, with λ-returns from the permanent as it is now.

    The replay is cut into blocks of `stretch_length` rows. A block is drawn in proportion to its
    priority, and a stretch is centred on one of its rows. The priority is 1 at first, and then

        (0.1 + the most by which a return in the stretch exceeded its value)^selectivity

    so a reward that the permanent does not yet expect is rehearsed until it does. No importance
    weights undo this, and where outcomes are random it makes the values optimistic.

    Args:
        replay: Where the steps are kept.
        stretches: How many to draw for each consolidation.
        stretch_length: Steps in each. A return looks no further than its stretch's end.
        selectivity: At 0 all stored steps are drawn alike.
        symmetry: If given, it is applied to a random half of the stretches.
    """

    replay: Replay
    priorities: Float[Array, " blocks"]
    selectivity: Float[Array, ""]
    symmetry: Symmetry | None = eqx.field(static=True)
    stretches: int = eqx.field(static=True)
    stretch_length: int = eqx.field(static=True)

    def __init__(
        self,
        replay: Replay,
        stretches: Size,
        stretch_length: Size = 16,
        *,
        selectivity: ArrayLike = 0.0,
        symmetry: Symmetry | None = None,
    ) -> None:
        size = replay.obs.shape[1] * replay.frames
        if symmetry is not None and sorted(symmetry.features) != [*range(size)]:
            raise ConfigError(f"the symmetry must reorder the replay's {size} features")
        self.replay, self.symmetry = replay, symmetry
        self.stretches = as_size("stretches", stretches)
        self.stretch_length = as_size("stretch_length", stretch_length, high=replay.rows)
        self.selectivity = as_rate("selectivity", selectivity, high=8)
        self.priorities = jnp.zeros(-(-len(replay.filled) // self.stretch_length), jnp.float32)

    def store(self, steps: ReplayBatch, truncated: Bool[Array, "period envs"]) -> "Rehearsal":
        """The rehearsal with a rollout's steps added."""

        def add(replay: Replay, step: tuple[ReplayBatch, Array]) -> tuple[Replay, Array]:
            return replay.add(*step), replay.next_places

        replay, places = scan(add, self.replay, (steps, truncated))
        priorities = self.priorities.at[places // self.stretch_length].set(1.0)
        return replace(self, replay=replay, priorities=priorities)

    def draw(
        self,
        permanent: AbstractPermanent,
        backup: Backup,
        lambda_: Float[Array, ""],
        key: PRNGKeyArray,
        bonus: Callable[[Array], Array] | None = None,
    ) -> tuple["Rehearsal", tuple[Array, Array, Array, Array]]:
        """The rehearsal with new priorities, and examples of shape `[steps, stretches, ...]`.

        These are observations, actions, targets, and whether each row holds a step. `bonus` maps
        the stretches' `stretch_length + 1` observations to what is added to their rewards.
        """
        draws = jax.random.uniform(key, (3, self.stretches), jnp.float32)
        totals = jnp.cumsum(self.priorities)
        blocks = jnp.searchsorted(totals, (1 - draws[0]) * totals[-1])
        offsets = (draws[1] * self.stretch_length).astype(jnp.int32) - self.stretch_length // 2
        obs, actions, rewards, terminated, last, filled = self.replay.stretch(
            blocks * self.stretch_length, offsets, self.stretch_length
        )
        if bonus is not None:
            rewards += jnp.where(terminated, 0.0, bonus(obs))
        if self.symmetry is not None:
            changed = draws[2] < 0.5
            obs = jnp.where(changed[:, None], obs[..., np.array(self.symmetry.features)], obs)
            actions = jnp.where(changed, jnp.array(self.symmetry.actions)[actions], actions)

        values = jax.vmap(permanent.values)(obs.reshape(-1, obs.shape[-1]))
        values = values.reshape(*obs.shape[:2], -1)
        shortfalls, next_values = backup.shortfalls(values[:-1], actions), values[1:].max(axis=-1)
        targets = backup.returns(rewards, terminated, last, next_values, shortfalls, lambda_)
        surprise = (targets - taken(values[:-1], actions)).max(axis=0, where=filled, initial=0)
        # `max`, since the order in which a block drawn twice is written is not fixed on a GPU.
        priorities = self.priorities.at[blocks].set(0.0)
        priorities = priorities.at[blocks].max((_FLOOR + surprise) ** self.selectivity)
        return replace(self, priorities=priorities), (obs[:-1], actions, targets, filled)
