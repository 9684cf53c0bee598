"""A ring buffer of transitions."""

from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray, Real, Shaped

from ptq._core.checks import Size, as_size, check_shape
from ptq._core.errors import ConfigError
from ptq._core.mesh import replicated, spread
from ptq._core.trees import NonTrainable, replace

_CHUNK = 256


class ReplayBatch(eqx.Module):
    """Transitions. `reached_obs` means nothing where the episode terminated."""

    obs: Shaped[Array, "*batch obs"]
    action: Int[Array, "*batch"] | Float[Array, "*batch axes"]
    reward: Float[Array, "*batch"]
    terminated: Bool[Array, "*batch"]
    reached_obs: Shaped[Array, "*batch obs"]


class Replay(NonTrainable):
    """The newest steps of each environment, with every observation stored once.

    A step's s′ is the observation in the next row. The final observation of a truncated episode
    takes a row of its own, which is not `filled`. A *place* is `env * rows + row`.

    Args:
        obs_size: Length of an observation.
        capacity: Steps, summed over environments.
        num_envs: Parallel environments. Each has an equal share.
        action_size: Length of an action, if actions are continuous.
        as_bytes: Store observations, which must lie in [0, 1], to the nearest 1/255.
        frames: Observations come from a `FrameStack` of so many. Only the newest frame is stored.
        clip_rewards: Store rewards clipped to [−1, 1].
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
    ) -> None:
        num_envs, self.frames = as_size("num_envs", num_envs), as_size("frames", frames)
        self.rows = as_size("capacity", capacity, low=2 * num_envs) // num_envs + self.frames
        if (places := self.rows * num_envs) >= 2**31 - _CHUNK:
            raise ConfigError(f"capacity must be below 2**31, got {capacity}")
        if as_size("obs_size", obs_size) % self.frames:
            raise ConfigError(f"frames ({frames}) must divide obs_size ({obs_size})")
        shape = places, int(obs_size) // self.frames
        self.obs = jnp.zeros(shape, jnp.uint8 if as_bytes else jnp.float32)
        if action_size is None:
            self.actions = jnp.zeros(places, jnp.int32)
        else:
            self.actions = jnp.zeros((places, as_size("action_size", action_size)), jnp.float32)
        self.rewards, self.history = jnp.zeros(places, jnp.float32), jnp.zeros(places, jnp.int32)
        self.terminated, self.filled = jnp.zeros(places, bool), jnp.zeros(places, bool)
        self.cursors, self.next_history = (jnp.zeros(num_envs, jnp.int32) for _ in range(2))
        self.used, self.clip_rewards = jnp.zeros((), jnp.int32), clip_rewards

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
        if (envs := len(self.cursors)) != len(truncated):
            raise ConfigError(f"the Replay was built for num_envs={envs}, not {len(truncated)}")
        check_shape("obs", steps.obs, (envs, self.obs.shape[1] * self.frames))
        check_shape("action", steps.action, (envs, *self.actions.shape[1:]))
        steps, truncated = replicated((steps, truncated))
        here = self.next_places
        # The steps after the overwritten row lose their earlier frames, and go with it.
        touched = self._shift(here, jnp.arange(self.frames + 1)[:, None]).ravel()
        both = touched[: 2 * envs]
        obs = jnp.concatenate([steps.obs, steps.reached_obs]).astype(jnp.float32)
        obs = obs[:, self.frames - 1 :: self.frames]
        obs = jnp.round(obs * 255) if self.obs.dtype == jnp.uint8 else obs
        reached_history = jnp.minimum(self.next_history + 1, self.frames - 1)
        rewards = jnp.clip(steps.reward, -1, 1) if self.clip_rewards else steps.reward
        return replace(
            self,
            obs=self.obs.at[both].set(obs.astype(self.obs.dtype)),
            actions=self.actions.at[here].set(steps.action),
            rewards=self.rewards.at[here].set(rewards),
            terminated=self.terminated.at[here].set(steps.terminated),
            filled=self.filled.at[touched].set(jnp.arange(len(touched)) < envs),
            history=self.history.at[both].set(jnp.append(self.next_history, reached_history)),
            cursors=(self.cursors + 1 + truncated.astype(jnp.int32)) % self.rows,
            next_history=jnp.where(steps.terminated | truncated, 0, reached_history),
            used=jnp.maximum(self.used, self.cursors.max() + 1),
        )

    def interrupt(self) -> "Replay":
        """End the running episodes, as if truncated, since the next step will not follow on."""
        running = self.filled[self.newest(1)].astype(jnp.int32)
        cursors, history = (self.cursors + running) % self.rows, jnp.zeros_like(self.next_history)
        return replace(self, cursors=cursors, next_history=history)

    def get(self, places: Int[Array, "*batch"]) -> ReplayBatch:
        stored = self.actions[places], self.rewards[places], self.terminated[places]
        return ReplayBatch(self._observe(places), *stored, self._observe(self._shift(places, 1)))

    def look_ahead(
        self, places: Int[Array, " batch"], horizon: int, gamma: Real[ArrayLike, ""]
    ) -> tuple[Float[Array, " batch"], Float[Array, " batch"], Float[Array, "batch obs"]]:
        """R, D and s such that R + D · V(s) is the n-step return. It is cut short where `last`."""
        offsets = jnp.arange(min(horizon, self.rows))
        ahead = self._shift(places[:, None], offsets)
        taken = jnp.argmax(self._is_last(ahead).at[:, -1].set(True), axis=1)
        gamma = jnp.asarray(gamma, jnp.float32)
        weights = jnp.where(offsets <= taken[:, None], gamma ** offsets.astype(jnp.float32), 0.0)
        final = self._shift(places, taken)
        discounts = jnp.where(self.terminated[final], 0.0, gamma ** (taken + 1).astype(jnp.float32))
        rewards = (weights * self.rewards[ahead]).sum(axis=1)
        return rewards, discounts, self._observe(self._shift(final, 1))

    def stretch(
        self, places: Int[Array, " batch"], offsets: Int[Array, " batch"], length: int
    ) -> tuple[Array, Array, Array, Array, Array, Array]:
        """The `length` rows that begin `offsets` rows after the places, as `[length, batch]`.

        Returns:
            Observations, with a row more so that each step's s′ follows it; actions; rewards;
            and whether each row `terminated`, is `last` and is `filled`.
        """
        rows = self._shift(places, offsets + jnp.arange(length + 1)[:, None])
        own = rows[:-1]
        stored = self.actions[own], self.rewards[own], self.terminated[own]
        return self._observe(rows), *stored, self._is_last(own), self.filled[own]

    def map_reached(
        self, function: Callable[[Array, PRNGKeyArray], Array], key: PRNGKeyArray
    ) -> Float[Array, "outputs places"]:
        """`function(obs, key)`, from `[batch, obs]` to `[outputs, batch]`, of every stored s′."""
        size = min(_CHUNK, total := len(self.filled))

        def chunk(number: Array) -> Array:
            places = self._place(jnp.minimum(number * size + jnp.arange(size), total - 1))
            obs = spread(self._observe(self._shift(places, 1)), axis=0)
            return function(obs, jax.random.fold_in(key, number))

        def fill(number: Array, results: Array) -> Array:
            return jax.lax.dynamic_update_slice_in_dim(results, chunk(number), number * size, 1)

        outputs = len(jax.eval_shape(chunk, jnp.int32(0)))
        blank = jnp.zeros((outputs, -(-total // size) * size), jnp.float32)
        results = jax.lax.fori_loop(0, -(-self.used * len(self.cursors) // size), fill, blank)
        return results[:, :total].reshape(outputs, self.rows, -1).mT.reshape(outputs, total)

    def sample(self, shape: tuple[int, ...], key: PRNGKeyArray) -> Int[Array, "..."]:
        """Places of steps, drawn uniformly with replacement. At least one must be stored."""

        def draw(key: PRNGKeyArray) -> Array:
            return self._place(jax.random.randint(key, shape, 0, self.used * len(self.cursors)))

        def redraw(carry: tuple[Array, Array]) -> tuple[Array, Array]:
            key, draw_key = jax.random.split(carry[1])
            return jnp.where(self.filled[carry[0]], carry[0], draw(draw_key)), key

        key, draw_key = jax.random.split(key)
        return jax.lax.while_loop(
            lambda carry: ~self.filled[carry[0]].all() & (self.used > 0),
            redraw,
            (draw(draw_key), key),
        )[0]

    def newest(self, rows: int) -> Int[Array, " places"]:
        """The places of each environment's newest rows, newest first. Not all need be `filled`."""
        back = (self.cursors[:, None] - 1 - jnp.arange(rows)) % self.rows
        return (jnp.arange(len(self.cursors))[:, None] * self.rows + back).ravel()

    def oldest_first(self) -> Int[Array, " places"]:
        """Every place, with each environment's in the order of time."""
        return self.newest(self.rows)[::-1]

    def _place(self, index: Int[Array, "*batch"]) -> Int[Array, "*batch"]:
        """Counts row by row across environments, so that the places in use come first."""
        return index % len(self.cursors) * self.rows + index // len(self.cursors)

    def _shift(self, places: Int[Array, "..."], by: Int[ArrayLike, "..."]) -> Int[Array, "..."]:
        row = places % self.rows
        return places - row + (row + by) % self.rows

    def _is_last(self, places: Int[Array, "*batch"]) -> Bool[Array, "*batch"]:
        return self.terminated[places] | ~(
            self.filled[places] & self.filled[self._shift(places, 1)]
        )

    def _observe(self, places: Int[Array, "*batch"]) -> Float[Array, "*batch obs"]:
        if self.frames == 1:
            obs = self.obs[places]
        else:
            back = jnp.arange(self.frames)[::-1]
            stack = self.obs[self._shift(places[..., None], -back)]
            stack = jnp.where((back <= self.history[places][..., None])[..., None], stack, 0)
            obs = stack.mT.reshape(*places.shape, -1)
        return obs.astype(jnp.float32) / 255 if obs.dtype == jnp.uint8 else obs
