"""A ring buffer of transitions."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, Shaped

from ptq._checks import Size, as_size, check_shape
from ptq._errors import ConfigError
from ptq._mesh import replicated
from ptq._trees import NonTrainable, replace


class Steps(eqx.Module):
    """Transitions. `reached_obs` means nothing where the episode terminated."""

    obs: Shaped[Array, "*batch obs"]
    action: Int[Array, "*batch"]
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
        as_bytes: Store observations, which must lie in [0, 1], to the nearest 1/255.
    """

    obs: Shaped[Array, "places obs"]
    actions: Int[Array, " places"]
    rewards: Float[Array, " places"]
    terminated: Bool[Array, " places"]
    filled: Bool[Array, " places"]
    cursors: Int[Array, " envs"]  # The row of each environment's next step.
    used: Int[Array, ""]  # No step is stored in this row or past it.
    rows: int = eqx.field(static=True)

    def __init__(
        self, obs_size: Size, capacity: Size, num_envs: Size = 1, *, as_bytes: bool = False
    ) -> None:
        num_envs = as_size("num_envs", num_envs)
        self.rows = as_size("capacity", capacity, low=2 * num_envs) // num_envs + 1
        if (places := self.rows * num_envs) >= 2**31:
            raise ConfigError(f"capacity must be below 2**31, got {capacity}")
        shape = places, as_size("obs_size", obs_size)
        self.obs = jnp.zeros(shape, jnp.uint8 if as_bytes else jnp.float32)
        self.actions, self.rewards = jnp.zeros(places, jnp.int32), jnp.zeros(places, jnp.float32)
        self.terminated, self.filled = jnp.zeros(places, bool), jnp.zeros(places, bool)
        self.cursors, self.used = jnp.zeros(num_envs, jnp.int32), jnp.zeros((), jnp.int32)

    def add(self, steps: Steps, truncated: Bool[Array, " envs"]) -> "Replay":
        """Store one step of each environment."""
        if len(truncated) != len(self.cursors):
            raise ConfigError(
                f"the Replay was built for num_envs={len(self.cursors)}, not {len(truncated)}"
            )
        check_shape("obs", steps.obs, (len(self.cursors), self.obs.shape[1]))
        steps, truncated = replicated((steps, truncated))
        here = jnp.arange(len(self.cursors)) * self.rows + self.cursors
        both = jnp.concatenate([here, self._next(here)])
        obs = jnp.concatenate([steps.obs, steps.reached_obs]).astype(jnp.float32)
        obs = jnp.round(obs * 255) if self.obs.dtype == jnp.uint8 else obs
        return replace(
            self,
            obs=self.obs.at[both].set(obs.astype(self.obs.dtype)),
            actions=self.actions.at[here].set(steps.action),
            rewards=self.rewards.at[here].set(steps.reward),
            terminated=self.terminated.at[here].set(steps.terminated),
            filled=self.filled.at[both].set(jnp.arange(len(both)) < len(here)),
            cursors=(self.cursors + 1 + truncated.astype(jnp.int32)) % self.rows,
            used=jnp.maximum(self.used, self.cursors.max() + 1),
        )

    def interrupt(self) -> "Replay":
        """Keep the newest s′, since the next step will not start from it."""
        return replace(self, cursors=(self.cursors + jnp.minimum(self.used, 1)) % self.rows)

    def get(self, places: Int[Array, "*batch"]) -> Steps:
        def read(places: Array) -> Array:
            obs = self.obs[places].astype(jnp.float32)
            return obs / 255 if self.obs.dtype == jnp.uint8 else obs

        stored = self.actions[places], self.rewards[places], self.terminated[places]
        return Steps(read(places), *stored, read(self._next(places)))

    def sample(self, shape: tuple[int, ...], key: PRNGKeyArray) -> Int[Array, "..."]:
        """Places of steps, drawn uniformly with replacement. At least one must be stored."""

        def draw(key: PRNGKeyArray) -> Array:
            index = jax.random.randint(key, shape, 0, self.used * len(self.cursors))
            return index % len(self.cursors) * self.rows + index // len(self.cursors)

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
        """The places of each environment's newest rows. Not all need be `filled`."""
        back = (self.cursors[:, None] - 1 - jnp.arange(rows)) % self.rows
        return (jnp.arange(len(self.cursors))[:, None] * self.rows + back).ravel()

    def _next(self, places: Int[Array, "*batch"]) -> Int[Array, "*batch"]:
        return jnp.where(places % self.rows == self.rows - 1, places - self.rows, places) + 1
