"""Prioritised sequence replay: earlier steps, for a consolidation to learn again."""

from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from ptq._core.checks import Size, as_rate, as_size
from ptq._core.errors import ConfigError
from ptq._core.trees import replace, scan
from ptq.contrib.hindsight import Hindsight
from ptq.contrib.landmarks import Landmarks
from ptq.features.perception import Symmetry
from ptq.permanent.base import AbstractPermanent, AbstractRecurrentPermanent, repeated
from ptq.rules.examples import Examples
from ptq.rules.replay import Replay, ReplayBatch, Sequences
from ptq.rules.targets import Backup, taken

_FLOOR = 0.1  # So that a sequence with no surprise is still drawn now and then.


class Rehearsal(eqx.Module):
    """Sequences of stored steps, with λ-returns from the permanent as it is now.

    The replay is cut into blocks of `stretch_length` rows. A block is drawn in proportion to its
    priority, and a sequence is centred on one of its rows. The priority is 1 at first, and then

        (0.1 + the most by which a return in the sequence exceeded its value)^selectivity

    so a reward that the permanent does not yet expect is rehearsed until it does. No importance
    weights undo this, and where outcomes are random it makes the values optimistic.

    A recurrent permanent starts each sequence from the carry that it had while acting, if the
    replay has `extras={"carry": permanent.initial_carry()}`, and otherwise from its initial carry.

    Args:
        replay: Where the steps are kept.
        stretches: How many sequences to draw for each consolidation.
        stretch_length: Steps in each. A return looks no further than its sequence's end.
        selectivity: The priority exponent. At 0 all stored steps are drawn alike.
        symmetry: If given, it is applied to a random half of the sequences.
        hindsight: If given, it rewrites the sequences for other regimes of rewards.
        landmarks: If given, some of the sequences lead up to rare events, whatever their priority.
    """

    replay: Replay
    priorities: Float[Array, " blocks"]
    selectivity: Float[Array, ""]
    symmetry: Symmetry | None = eqx.field(static=True)
    stretches: int = eqx.field(static=True)
    stretch_length: int = eqx.field(static=True)
    hindsight: Hindsight | None = None
    landmarks: Landmarks | None = None

    def __init__(
        self,
        replay: Replay,
        stretches: Size,
        stretch_length: Size = 16,
        *,
        selectivity: ArrayLike = 0.0,
        symmetry: Symmetry | None = None,
        hindsight: Hindsight | None = None,
        landmarks: Landmarks | None = None,
    ) -> None:
        obs_size = replay.obs.shape[1] * replay.frames
        if symmetry is not None and sorted(symmetry.features) != list(range(obs_size)):
            raise ConfigError(f"the symmetry must reorder the replay's {obs_size} features")
        if hindsight is not None and hindsight.stop > obs_size:
            raise ConfigError(f"the hindsight's regimes lie past the replay's {obs_size} features")
        if hindsight is not None and replay.clip_rewards:
            raise ConfigError("hindsight rewrites rewards, and so needs a replay that clips none")
        if landmarks is not None and replay.frames > 1:
            raise ConfigError("landmarks need a replay of single frames")
        self.replay = replay
        self.landmarks = landmarks
        self.hindsight = hindsight
        self.symmetry = symmetry
        self.stretches = as_size("stretches", stretches)
        if landmarks is not None and landmarks.stretches > self.stretches:
            raise ConfigError(
                f"the landmarks draw {landmarks.stretches} of only {self.stretches} stretches"
            )
        self.stretch_length = as_size("stretch_length", stretch_length, high=replay.rows)
        self.selectivity = as_rate("selectivity", selectivity, high=8)
        blocks = (len(replay.filled) + self.stretch_length - 1) // self.stretch_length
        self.priorities = jnp.zeros(blocks, jnp.float32)

    @property
    def stores_carries(self) -> bool:
        return "carry" in (self.replay.extras or {})

    def store(self, steps: ReplayBatch, truncated: Bool[Array, "period envs"]) -> "Rehearsal":
        """The rehearsal with a rollout's steps added."""

        def add(replay: Replay, row: tuple[ReplayBatch, Array]) -> tuple[Replay, Array]:
            step, truncated = row
            return replay.add(step, truncated), replay.next_places

        replay, places = scan(add, self.replay, (steps, truncated))
        priorities = self.priorities.at[places // self.stretch_length].set(1.0)
        hindsight = None if self.hindsight is None else self.hindsight.counted(steps)
        landmarks = self.landmarks
        if landmarks is not None:
            landmarks = landmarks.marked(steps, truncated, places)
        return replace(
            self, replay=replay, priorities=priorities, hindsight=hindsight, landmarks=landmarks
        )

    def draw(
        self,
        permanent: AbstractPermanent,
        backup: Backup,
        lambda_: Float[Array, ""],
        key: PRNGKeyArray,
        bonus: Callable[[Array], Array] | None = None,
        weigh: Callable[[Array, Array], Array] | None = None,
    ) -> tuple["Rehearsal", Examples]:
        """The rehearsal with new priorities, and the sequences with their targets.

        `weigh` maps the sequences' rewards, and which steps terminated, to the rewards to learn.
        `bonus` maps their `stretch_length + 1` observations to what is added to those.
        """
        block_draws, offset_draws, mirror_draws = jax.random.uniform(
            key, (3, self.stretches), jnp.float32
        )
        totals = jnp.cumsum(self.priorities)
        # 1 − draw is above 0, so a block that has never been written is never chosen.
        blocks = jnp.searchsorted(totals, (1 - block_draws) * totals[-1])
        length = self.stretch_length
        offsets = (offset_draws * length).astype(jnp.int32) - length // 2
        places = blocks * length
        if self.landmarks is not None:
            approaches = self.landmarks.draw(self.replay, length, jax.random.fold_in(key, 2))
            places = _lead_with(approaches.places, places, approaches.found)
            offsets = _lead_with(approaches.offsets, offsets, approaches.found)
            # These sequences set no priority: their blocks point past the end.
            no_blocks = jnp.full(self.landmarks.stretches, len(self.priorities))
            blocks = _lead_with(no_blocks, blocks, approaches.found)
        drawn = self.replay.sequences(places, length, offsets)
        if self.hindsight is not None:
            drawn = self.hindsight.rewritten(drawn, jax.random.fold_in(key, 1))
        if weigh is not None:
            drawn = drawn._replace(rewards=weigh(drawn.rewards, drawn.terminated))
        if bonus is not None:
            bonuses = jnp.where(drawn.terminated, 0.0, bonus(drawn.obs))
            drawn = drawn._replace(rewards=drawn.rewards + bonuses)
        if self.symmetry is not None:
            drawn = _mirrored(drawn, self.symmetry, chosen=mirror_draws < 0.5)

        if isinstance(permanent, AbstractRecurrentPermanent):
            first = drawn.first[:-1]
            if drawn.extras is not None and self.stores_carries:
                carry = jax.tree.map(lambda column: column[0], drawn.extras["carry"])
            else:
                carry = repeated(permanent.initial_carry(), self.stretches)
            _, values = permanent.unroll(carry, drawn.obs, drawn.first)
        else:
            first = None
            carry = None
            values = jax.vmap(permanent.values)(jax.lax.collapse(drawn.obs, 0, 2))
            values = values.reshape(length + 1, self.stretches, -1)

        gap_penalties = backup.gap_penalties(values[:-1], drawn.actions)
        next_values = values[1:].max(axis=-1)
        targets = backup.returns(
            drawn.rewards, drawn.terminated, drawn.last, next_values, gap_penalties, lambda_
        )
        errors = targets - taken(values[:-1], drawn.actions)
        surprises = errors.max(axis=0, where=drawn.filled, initial=0)
        # `max`, since the order in which a block drawn twice is written is not fixed on a GPU.
        priorities = self.priorities.at[blocks].set(0.0, mode="drop")
        renewed = (_FLOOR + surprises) ** self.selectivity
        priorities = priorities.at[blocks].max(renewed, mode="drop")
        examples = Examples(
            obs=drawn.obs[:-1],
            actions=drawn.actions,
            targets=targets,
            counted=drawn.filled,
            first=first,
            carry=carry,
        )
        return replace(self, priorities=priorities), examples


def _lead_with(
    leading: Int[Array, " some"], values: Int[Array, " batch"], wanted: Bool[Array, ""]
) -> Int[Array, " batch"]:
    """The values, with the first few replaced if that is wanted."""
    replaced = values.at[: len(leading)].set(leading.astype(values.dtype))
    return jnp.where(wanted, replaced, values)


def _mirrored(sequences: Sequences, symmetry: Symmetry, chosen: Bool[Array, " batch"]) -> Sequences:
    def mirror(obs: Float[Array, "batch obs"]) -> Float[Array, "batch obs"]:
        return jnp.where(chosen[:, None], obs[:, np.array(symmetry.features)], obs)

    actions = jnp.array(symmetry.actions)[sequences.actions]
    return sequences._replace(
        # A loop's result is stored. XLA would otherwise mirror again for each of its readers.
        obs=jax.lax.map(mirror, sequences.obs),
        actions=jnp.where(chosen, actions, sequences.actions),
    )
