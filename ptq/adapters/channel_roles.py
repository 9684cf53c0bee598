"""Inferring the current permutation of observation channels."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from ptq._core.branches import choose
from ptq._core.checks import Size, as_rate
from ptq._core.trees import replace
from ptq.adapters.base import AbstractAdapter, Experience
from ptq.adapters.effects import Effect, Effects, Scene
from ptq.adapters.matching import Matching

# The first rows of both tables. The cues of effects follow them.
_ACROSS_SWITCH, _IN_VIEW, _UNDERFOOT, _ALONE, _FACED, _APPEARED = range(6)
_FIRST_EFFECT = 6

_NATS = 20.0  # The evidence from one cue that points to one channel in both tables.
_STEP = 0.01  # What one view counts for beside one effect, since views repeat.
_MOST_CHANGED = 2  # Cells whose terrain may change in one step, with no switch.
_LEAST_OVERLAP = 0.25  # Of an episode's first view with the usual one, with no switch.
_WAIT = 7  # Steps without a look at the evidence, after one that changed nothing.


class ChannelRoles(AbstractAdapter):
    """An adapter that infers the current permutation of terrain channels, and undoes it.

    A *cue* picks out cells: those in view, underfoot, or unlike all their neighbours; and the one
    that was faced, or that appeared, when some scalar rose or fell. Two tables count each cue's
    channels. The transient one is recent, and by outer channel. The permanent one is by the
    learner's channels, or *roles*, and gains what the transient loses as it decays. The evidence
    that channel c has role r is their Bhattacharyya overlap,

        Σ_cues weight · √(transient(c | cue) · permanent(r | cue))

    A step that changes the view as no move could is taken as a switch. The transient is
    then emptied into the permanent, and the views on either side become a cue of their own.

    Args:
        effects: Reads the observations.
        num_regimes: How many earlier matchings can be recalled.
        decay: What the transient table is multiplied by after each rollout.

    Example:
        ```python
        env = ptq.envs.changing_craftax("looks", key=jax.random.key(0))
        adapter = ptq.ChannelRoles(ptq.Effects(env.layout))
        ```
    """

    effects: Effects
    matching: Matching
    transient: Float[Array, "cues channels"]
    permanent: Float[Array, "cues roles"]
    decay: Float[Array, ""]
    alarms: Float[Array, ""]  # In this rollout.
    wait: Int[Array, ""]

    def __init__(self, effects: Effects, num_regimes: Size = 8, *, decay: ArrayLike = 0.97) -> None:
        levels = len(effects.terrain_channels)
        cues = _FIRST_EFFECT + 4 * effects.num_scalars
        self.effects = effects
        self.matching = Matching(levels, num_regimes)
        self.transient = jnp.zeros((cues, levels), jnp.float32)
        self.permanent = jnp.zeros((cues, levels), jnp.float32)
        self.decay = as_rate("decay", decay, high=1)
        self.wait = jnp.zeros((), jnp.int32)
        self.alarms = jnp.zeros((), jnp.float32)

    def show(self, obs: Float[Array, " obs"]) -> Float[Array, " obs"]:
        grid_shape = self.effects.layout.grid_shape
        own = self.effects.terrain_channels
        before = jnp.arange(own.start)
        after = jnp.arange(own.stop, grid_shape[2])
        channels = jnp.concatenate([before, own.start + self.matching.labels, after])
        grid, extras = jnp.split(obs, [math.prod(grid_shape)])
        cells = grid.reshape(-1, len(channels))
        return jnp.concatenate([cells[:, channels].ravel(), extras])

    def consolidate(self) -> tuple["ChannelRoles", dict[str, Float[Array, ""]]]:
        metrics = {
            "channel_regime": self.matching.regime.astype(jnp.float32),
            "channel_alarms": self.alarms,
        }
        adapter = self._decayed(self.decay)
        return replace(adapter, alarms=jnp.zeros_like(self.alarms)), metrics

    def learn(self, step: Experience) -> "ChannelRoles":
        before = self.effects.scene(step.obs)
        after = self.effects.scene(step.reached_obs)
        shares_before = self._shares(before.terrain)
        jumped = self._cells_changed(before, after) > _MOST_CHANGED

        cues = self._cues(before, self.effects.between(before, after), shares_before)
        adapter = replace(self, transient=self.transient + jnp.where(jumped, 0.0, cues))

        def at_a_break() -> ChannelRoles:
            shares_next = self._shares(self.effects.scene(step.next_obs).terrain)
            # A new episode's first view has only the usual view to be compared with.
            usual = _normalised(self.permanent[_IN_VIEW])
            overlap = jnp.minimum(usual[self.matching.roles], shares_next).sum()
            starts_oddly = step.done & usual.any() & (overlap < _LEAST_OVERLAP)
            expected = jnp.where(step.done, usual, shares_before[self.matching.labels])
            switched = adapter._switched(expected=expected, seen=shares_next)
            return choose(jumped | starts_oddly, lambda: switched, lambda: adapter)

        adapter = choose(jumped | step.done, at_a_break, lambda: adapter)
        # Weighing the evidence costs more than all the rest, and seldom changes anything.
        is_due = adapter.wait == 0
        waiting = replace(adapter, wait=adapter.wait - 1)
        return choose(is_due, waiting._matched, lambda: waiting)

    def _cells_changed(self, before: Scene, after: Scene) -> Int[Array, ""]:
        """How many cells differ, under the move of at most one cell that explains most."""
        shape = self.effects.layout.grid_shape[:2]
        old = before.terrain.reshape(shape)
        new = after.terrain.reshape(shape)
        overlaps = [
            (old, new),
            (old[1:], new[:-1]),
            (old[:-1], new[1:]),
            (old[:, 1:], new[:, :-1]),
            (old[:, :-1], new[:, 1:]),
        ]
        return jnp.stack([(was != now).sum() for was, now in overlaps]).min()

    def _matched(self) -> "ChannelRoles":
        matching = self.matching.improved(self._evidence())
        has_swapped = (matching.roles != self.matching.roles).any()
        wait = jnp.where(has_swapped, 0, _WAIT).astype(jnp.int32)
        return replace(self, matching=matching, wait=wait)

    def _switched(
        self, expected: Float[Array, " roles"], seen: Float[Array, " channels"]
    ) -> "ChannelRoles":
        emptied = self._decayed(jnp.float32(0))
        return replace(
            emptied,
            matching=self.matching.stored_if(jnp.bool(True)),
            # Counted as several effects, so that it leads until real ones have been seen.
            transient=emptied.transient.at[_ACROSS_SWITCH].set(2 * seen),
            permanent=emptied.permanent.at[_ACROSS_SWITCH].set(100 * expected),
            alarms=self.alarms + 1,
            wait=jnp.zeros_like(self.wait),
        )

    def _decayed(self, factor: Float[Array, ""]) -> "ChannelRoles":
        lost = (1 - factor) * self.transient[:, self.matching.labels]
        return replace(self, transient=factor * self.transient, permanent=self.permanent + lost)

    def _cues(
        self, scene: Scene, effect: Effect, shares: Float[Array, " channels"]
    ) -> Float[Array, "cues channels"]:
        """One step's counts."""
        layout = self.effects.layout
        terrain = scene.terrain.reshape(layout.rows, layout.columns)
        inner = terrain[1:-1, 1:-1]
        is_alone = (inner != terrain[:-2, 1:-1]) & (inner != terrain[2:, 1:-1])
        is_alone &= (inner != terrain[1:-1, :-2]) & (inner != terrain[1:-1, 2:])
        alone = self._marks(jnp.where(is_alone, inner, -1).ravel()).sum(axis=0)
        underfoot = self._marks(scene.terrain[len(scene.terrain) // 2])

        own = self.effects.terrain_channels
        faced = scene.faced[own.start : own.stop]
        of_views = jnp.stack([jnp.zeros_like(shares), shares, underfoot, alone, faced])
        changes = jnp.append(effect.rose, effect.fell)[:, None]
        # Rows are written into place, which on a CPU is several times faster than stacking them.
        cues = jnp.zeros_like(self.transient).at[:_APPEARED].set(_STEP * of_views)
        cues = cues.at[_APPEARED].set(effect.appeared)
        cues = cues.at[_FIRST_EFFECT : -len(changes)].set(changes & faced)
        return cues.at[-len(changes) :].set(changes & effect.appeared)

    def _evidence(self) -> Float[Array, "channels roles"]:
        recent = jnp.sqrt(_normalised(self.transient))
        lasting = jnp.sqrt(_normalised(self.permanent))
        # An effect that comes whatever is faced, as hunger does, says nothing about the channel.
        per_kind = 2 * self.effects.num_scalars
        usual = lasting[np.repeat([_FACED, _APPEARED], per_kind)]
        telling = 1 - (usual * lasting[_FIRST_EFFECT:]).sum(axis=1) ** 2
        # The rows of all that was faced and that appeared depend on the policy, so count nothing.
        weights = jnp.append(np.arange(_FIRST_EFFECT) < _FACED, telling)

        recent_counts = self.transient.sum(axis=1)
        lasting_counts = self.permanent.sum(axis=1)
        weights *= recent_counts / (recent_counts + 0.5)
        weights *= lasting_counts / (lasting_counts + 1)
        return _NATS * (weights[:, None] * recent).T @ lasting

    def _shares(self, terrain: Int[Array, " cells"]) -> Float[Array, " channels"]:
        return self._marks(terrain).mean(axis=0)

    def _marks(self, terrain: Int[Array, "*cells"]) -> Float[Array, "*cells channels"]:
        return jax.nn.one_hot(terrain, len(self.effects.terrain_channels), dtype=jnp.float32)


def _normalised(counts: Float[Array, "*cues channels"]) -> Float[Array, "*cues channels"]:
    """Shares that sum to 1, or zeros where nothing has been counted."""
    return counts / jnp.maximum(counts.sum(axis=-1, keepdims=True), 1e-20)
