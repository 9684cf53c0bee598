"""A ring buffer of transitions."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray, Real, Shaped

from ptq._core.checks import Size, as_size, check_shape
from ptq._core.errors import ConfigError
from ptq._core.mesh import replicated, spread
from ptq._core.room import require_room
from ptq._core.trees import NonTrainable, replace
from ptq.rules.spans import spans_by_doubling, spans_by_summing

_CHUNK = 256  # Observations that `map_reached` gives its function at a time.


class ReplayBatch(eqx.Module):
    """Transitions, as a `Replay` takes and gives them.

    Attributes:
        obs: s.
        action: a.
        reward: r.
        terminated: The step ended its episode by the task's rules.
        reached_obs: s′. It means nothing where the episode terminated.
        extras: The replay's own columns by name, if it has any.
    """

    obs: Shaped[Array, "*batch obs"]
    action: Int[Array, "*batch"] | Float[Array, "*batch axes"]
    reward: Float[Array, "*batch"]
    terminated: Bool[Array, "*batch"]
    reached_obs: Shaped[Array, "*batch obs"]
    extras: dict[str, Any] | None = None


class Sequences(NamedTuple):
    """Consecutive rows of a `Replay`. Every array begins with the axes `time` and `batch`.

    Attributes:
        obs: One row more than the rest, so that each step's s′ follows it.
        actions: Of each step.
        rewards: Of each step.
        terminated: The step ended its episode by the task's rules.
        last: No stored step continues this one.
        filled: The row holds a step. Learn nothing from the others.
        extras: The replay's own columns by name, if it has any.
    """

    obs: Float[Array, "time+1 batch obs"]
    actions: Shaped[Array, "time batch ..."]
    rewards: Float[Array, "time batch"]
    terminated: Bool[Array, "time batch"]
    last: Bool[Array, "time batch"]
    filled: Bool[Array, "time batch"]
    extras: dict[str, Any] | None

    @property
    def first(self) -> Bool[Array, "rows batch"]:
        """For each row of `obs`: it does not follow on from the row before it in the sequence."""
        # A truncated episode's final observation does follow on. It has a row that is not filled.
        return jnp.pad(self.terminated | ~self.filled, ((1, 0), (0, 0)))


class Replay(NonTrainable):
    """The newest steps of each environment, with every observation stored once.

    A step's s′ is the observation in the next row. The final observation of a truncated episode
    takes a row of its own, which is not `filled`. A *place* is an index, `env * rows + row`.

    Args:
        obs_size: Length of an observation.
        capacity: Steps, summed over environments.
        num_envs: Parallel environments. Each has an equal share.
        action_size: Length of an action, if actions are continuous.
        as_bytes: Store observations, which must lie in [0, 1], to the nearest 1/255.
        frames: Observations come from a `FrameStack` of so many. Only the newest frame is stored.
        clip_rewards: Store rewards clipped to [−1, 1].
        extras: Columns of your own. Each name has one step's value as an example, for its shape and
            type: an array, a `jax.ShapeDtypeStruct`, or a pytree of those.

    Example:
        ```python
        replay = ptq.Replay(obs_size=4, capacity=1000, extras={"regime": jnp.int32(0)})
        ```
    """

    obs: Shaped[Array, "places frame"]
    actions: Int[Array, " places"] | Float[Array, "places axes"]
    rewards: Float[Array, " places"]
    terminated: Bool[Array, " places"]
    filled: Bool[Array, " places"]
    history: Int[Array, " places"]  # How many earlier rows belong to this row's stack.
    cursors: Int[Array, " envs"]  # The row of each environment's next step.
    next_history: Int[Array, " envs"]
    used: Int[Array, ""]  # No step is stored in this row or past it.
    rows: int = eqx.field(static=True)
    frames: int = eqx.field(static=True)
    clip_rewards: bool = eqx.field(static=True)
    extras: dict[str, Any] | None = None

    def __init__(
        self,
        obs_size: Size,
        capacity: Size,
        num_envs: Size = 1,
        *,
        action_size: Size | None = None,
        as_bytes: bool = False,
        frames: Size = 1,
        clip_rewards: bool = False,
        extras: Mapping[str, Any] | None = None,
    ) -> None:
        num_envs = as_size("num_envs", num_envs)
        obs_size = as_size("obs_size", obs_size)
        self.frames = as_size("frames", frames)
        # The spare rows hold the newest s′, and the frames before the oldest step.
        self.rows = as_size("capacity", capacity, low=2 * num_envs) // num_envs + self.frames
        places = self.rows * num_envs
        if places >= 2**31 - _CHUNK:
            raise ConfigError(f"capacity must be below 2**31, got {capacity}")
        if obs_size % self.frames:
            raise ConfigError(f"frames ({frames}) must divide obs_size ({obs_size})")

        obs_type = jnp.uint8 if as_bytes else jnp.float32
        obs_shape = (places, obs_size // self.frames)
        require_room("the replay's observations", obs_shape, jnp.dtype(obs_type).itemsize)
        self.obs = jnp.zeros(obs_shape, obs_type)
        if action_size is None:
            self.actions = jnp.zeros(places, jnp.int32)
        else:
            self.actions = jnp.zeros((places, as_size("action_size", action_size)), jnp.float32)
        self.rewards = jnp.zeros(places, jnp.float32)
        self.terminated = jnp.zeros(places, bool)
        self.filled = jnp.zeros(places, bool)
        self.history = jnp.zeros(places, jnp.int32)
        self.cursors = jnp.zeros(num_envs, jnp.int32)
        self.next_history = jnp.zeros(num_envs, jnp.int32)
        self.used = jnp.zeros((), jnp.int32)
        self.clip_rewards = clip_rewards

        def column(example: Any) -> Array:
            return jnp.zeros((places, *np.shape(example)), jnp.result_type(example))

        self.extras = jax.tree.map(column, dict(extras)) if extras else None

    @property
    def obs_size(self) -> int:
        return self.obs.shape[1] * self.frames

    @property
    def last(self) -> Bool[Array, " places"]:
        """No stored step continues this one: it ended its episode, or is the newest."""
        return self._is_last(jnp.arange(len(self.filled)))

    @property
    def next_places(self) -> Int[Array, " envs"]:
        """Where each environment's next step will go."""
        return jnp.arange(len(self.cursors)) * self.rows + self.cursors

    def add(self, steps: ReplayBatch, truncated: Bool[Array, " envs"]) -> "Replay":
        """Store one step of each environment."""
        num_envs = len(self.cursors)
        if num_envs != len(truncated):
            raise ConfigError(f"the Replay was built for num_envs={num_envs}, not {len(truncated)}")
        check_shape("obs", steps.obs, (num_envs, self.obs_size))
        check_shape("action", steps.action, (num_envs, *self.actions.shape[1:]))
        self._check_extras(steps.extras)
        steps, truncated = replicated((steps, truncated))

        here = self.next_places
        # The steps after the overwritten row lose their earlier frames, and go with it.
        touched = self._shift(here, jnp.arange(self.frames + 1)[:, None]).ravel()
        # s and s′ go in one write. With two, XLA would copy the whole buffer between them.
        here_and_next = touched[: 2 * num_envs]
        obs = jnp.concatenate([steps.obs, steps.reached_obs]).astype(jnp.float32)
        newest_frames = obs[:, self.frames - 1 :: self.frames]
        if self.obs.dtype == jnp.uint8:
            newest_frames = jnp.round(newest_frames * 255)
        reached_history = jnp.minimum(self.next_history + 1, self.frames - 1)
        histories = jnp.append(self.next_history, reached_history)
        rewards = jnp.clip(steps.reward, -1, 1) if self.clip_rewards else steps.reward
        rows_taken = jnp.where(truncated, 2, 1)

        def write(column: Array, values: Array, places: Array = here) -> Array:
            return column.at[places].set(values.astype(column.dtype), unique_indices=True)

        return replace(
            self,
            obs=write(self.obs, newest_frames, here_and_next),
            actions=write(self.actions, steps.action),
            rewards=write(self.rewards, rewards),
            terminated=write(self.terminated, steps.terminated),
            filled=write(self.filled, jnp.arange(len(touched)) < num_envs, touched),
            history=write(self.history, histories, here_and_next),
            cursors=(self.cursors + rows_taken) % self.rows,
            next_history=jnp.where(steps.terminated | truncated, 0, reached_history),
            used=jnp.maximum(self.used, self.cursors.max() + 1),
            extras=jax.tree.map(write, self.extras, steps.extras or None),
        )

    def interrupt(self) -> "Replay":
        """End the running episodes, as if truncated, since the next step will not follow on."""
        running = self.filled[self.newest(1)]
        cursors = (self.cursors + jnp.where(running, 1, 0)) % self.rows
        return replace(self, cursors=cursors, next_history=jnp.zeros_like(self.next_history))

    def get(self, places: Int[Array, "*batch"]) -> ReplayBatch:
        """The steps at these places."""
        return ReplayBatch(
            obs=self._observe(places),
            action=self.actions[places],
            reward=self.rewards[places],
            terminated=self.terminated[places],
            reached_obs=self._observe(self._shift(places, 1)),
            extras=self._extras_at(places),
        )

    def sequences(
        self, places: Int[Array, " batch"], length: int, offsets: Int[ArrayLike, "..."] = 0
    ) -> Sequences:
        """The `length` rows that begin `offsets` rows after each place, round its ring."""
        obs_places = self._shift(places, offsets + jnp.arange(length + 1)[:, None])
        step_places = obs_places[:-1]
        return Sequences(
            obs=self._observe(obs_places),
            actions=self.actions[step_places],
            rewards=self.rewards[step_places],
            terminated=self.terminated[step_places],
            last=self._is_last(step_places),
            filled=self.filled[step_places],
            extras=self._extras_at(step_places),
        )

    def rose(self, places: Int[Array, "..."], features: Int[Array, "..."]) -> Bool[Array, "..."]:
        """Whether the steps at these places raised these values of the newest frame."""
        before = self.obs[places, features]
        after = self.obs[self._shift(places, 1), features]
        return self.filled[places] & ~self.terminated[places] & (after > before)

    def look_ahead(
        self, places: Int[Array, " batch"], horizon: int, gamma: Real[ArrayLike, ""]
    ) -> tuple[Float[Array, " batch"], Float[Array, " batch"], Float[Array, "batch obs"]]:
        """R, D and s such that R + D · V(s) is the n-step return. It is cut short where `last`."""
        rewards, discounts, final = self.n_step(places, horizon, gamma)
        return rewards, discounts, self.get(final).reached_obs

    def n_step(
        self, places: Int[Array, "*batch"], horizon: int, gamma: Real[ArrayLike, ""]
    ) -> tuple[Float[Array, "*batch"], Float[Array, "*batch"], Int[Array, "*batch"]]:
        """`look_ahead`, with the place of the final step instead of the observation it reached.

        With a long horizon, one call for many minibatches costs far less than a call for each.
        """
        horizon = min(horizon, self.rows)
        gamma = jnp.asarray(gamma, jnp.float32)
        if places.size * horizon <= len(self.filled) * horizon.bit_length():
            ahead = self._shift(places[..., None], jnp.arange(horizon))
            spans = spans_by_summing(self.rewards[ahead], self._is_last(ahead), gamma)
        else:
            spans = spans_by_doubling(self.rewards, self.last, gamma, places, horizon, self._shift)
        final = self._shift(places, spans.length - 1)
        return spans.reward, jnp.where(self.terminated[final], 0.0, spans.discount), final

    def map_reached(
        self, function: Callable[[Array, PRNGKeyArray], Array], key: PRNGKeyArray
    ) -> Float[Array, "outputs places"]:
        """`function(obs, key)`, from `[batch, obs]` to `[outputs, batch]`, of every stored s′.

        It works in chunks, to bound the memory, and skips the rows that have never been used.
        """
        total = len(self.filled)
        size = min(_CHUNK, total)

        def chunk(number: Array) -> Array:
            indices = jnp.minimum(number * size + jnp.arange(size), total - 1)
            obs = self._observe(self._shift(self._place(indices), 1))
            return function(spread(obs, axis=0), jax.random.fold_in(key, number))

        def fill(number: Array, results: Array) -> Array:
            return jax.lax.dynamic_update_slice_in_dim(results, chunk(number), number * size, 1)

        outputs = len(jax.eval_shape(chunk, jnp.int32(0)))
        all_chunks = (total + size - 1) // size
        used_chunks = (self.used * len(self.cursors) + size - 1) // size
        blank = jnp.zeros((outputs, all_chunks * size), jnp.float32)
        results = jax.lax.fori_loop(0, used_chunks, fill, blank)
        # From the order of `_place`, row by row, to that of places, environment by environment.
        by_row = results[:, :total].reshape(outputs, self.rows, -1)
        return by_row.mT.reshape(outputs, total)

    def sample(self, shape: tuple[int, ...], key: PRNGKeyArray) -> Int[Array, "..."]:
        """Places of steps, drawn uniformly with replacement. At least one must be stored."""

        def draw(key: PRNGKeyArray) -> Array:
            return self._place(jax.random.randint(key, shape, 0, self.used * len(self.cursors)))

        def some_are_empty(carry: tuple[Array, Array]) -> Array:
            places, _ = carry
            return ~self.filled[places].all() & (self.used > 0)

        def redraw_the_empty(carry: tuple[Array, Array]) -> tuple[Array, Array]:
            places, key = carry
            key, draw_key = jax.random.split(key)
            return jnp.where(self.filled[places], places, draw(draw_key)), key

        # Few rows are empty, so this costs less than listing the filled ones.
        key, draw_key = jax.random.split(key)
        places, _ = jax.lax.while_loop(some_are_empty, redraw_the_empty, (draw(draw_key), key))
        return places

    def newest(self, rows: int) -> Int[Array, " places"]:
        """The places of each environment's newest rows, newest first. Not all need be `filled`."""
        own_rows = (self.cursors[:, None] - 1 - jnp.arange(rows)) % self.rows
        starts = jnp.arange(len(self.cursors))[:, None] * self.rows
        return (starts + own_rows).ravel()

    def oldest_first(self) -> Int[Array, " places"]:
        """Every place, with each environment's in the order of time."""
        return self.newest(self.rows)[::-1]

    def _check_extras(self, extras: dict[str, Any] | None) -> None:
        own = self.extras or {}
        given = extras or {}
        if jax.tree.structure(own) != jax.tree.structure(given):
            raise ConfigError(
                f"the Replay has the extra columns {sorted(own)}, but was given {sorted(given)}, "
                "or the same with another structure"
            )
        for name in own:
            pairs = zip(jax.tree.leaves(own[name]), jax.tree.leaves(given[name]), strict=True)
            for column, values in pairs:
                check_shape(f"extras[{name!r}]", values, (len(self.cursors), *column.shape[1:]))
                is_fraction = jnp.issubdtype(values.dtype, jnp.floating)
                if is_fraction and not jnp.issubdtype(column.dtype, jnp.floating):
                    raise ConfigError(
                        f"the column {name!r} holds {column.dtype}, and was given {values.dtype}"
                    )

    def _extras_at(self, places: Int[Array, "..."]) -> dict[str, Any] | None:
        return jax.tree.map(lambda column: column[places], self.extras)

    def _place(self, index: Int[Array, "*batch"]) -> Int[Array, "*batch"]:
        """Counts row by row across environments, so that the places in use come first."""
        num_envs = len(self.cursors)
        return index % num_envs * self.rows + index // num_envs

    def _shift(self, places: Int[Array, "..."], by: Int[ArrayLike, "..."]) -> Int[Array, "..."]:
        """The places so many rows later, round the ring of the same environment."""
        row = places % self.rows
        return places - row + (row + by) % self.rows

    def _is_last(self, places: Int[Array, "*batch"]) -> Bool[Array, "*batch"]:
        continued = self.filled[places] & self.filled[self._shift(places, 1)]
        return self.terminated[places] | ~continued

    def _observe(self, places: Int[Array, "*batch"]) -> Float[Array, "*batch obs"]:
        if self.frames == 1:
            obs = self.obs[places]
        else:
            ages = jnp.arange(self.frames)[::-1]
            stack = self.obs[self._shift(places[..., None], -ages)]
            in_episode = ages <= self.history[places][..., None]
            stack = jnp.where(in_episode[..., None], stack, 0)
            obs = stack.mT.reshape(*places.shape, -1)
        return obs.astype(jnp.float32) / 255 if obs.dtype == jnp.uint8 else obs
