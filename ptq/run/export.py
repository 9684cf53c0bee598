"""A trained policy as one file, which JAX runs without ptq."""

from pathlib import Path
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Shaped

from ptq._core.arrays import from_named_arrays, named_arrays
from ptq._core.checks import as_size
from ptq._core.trees import strongly_typed
from ptq.agents.base import AbstractAgent
from ptq.envs.base import AbstractEnvironment, Transition
from ptq.run.evaluate import as_played
from ptq.store.folder import require_writable_file

_PLATFORMS = ("cpu", "cuda")


def export_policy(
    agent: AbstractAgent,
    env: AbstractEnvironment,
    path: str | Path,
    *,
    epsilon: float | None = 0.0,
    seed: int = 0,
) -> None:
    """Write the agent's policy with `jax.export`, weights included, for CPUs and NVIDIA GPUs.

    The file holds one function, `memory, action = call(memory, obs, reward, first)`, for one
    environment. `reward` is that of the last action, and `first` says that `obs` starts an episode.
    `memory` is a tuple of arrays that start as zeros. Nothing learns, not even an adapter.

    Args:
        agent: The agent.
        env: Gives the observation's shape. It is not stored.
        path: The file.
        epsilon: The chance of a random action. With `None`, it explores as training had come to.
        seed: Decides the random actions, and ties.

    Example:
        ```python
        ptq.export_policy(agent, env, "policy.bin")
        ```
    """
    path = Path(path).expanduser()
    require_writable_file(path)
    key = jax.random.key(as_size("seed", seed, low=0))
    played = as_played(agent, env, mode="frozen", epsilon=epsilon, act="own", num_envs=1)
    _, obs_like = eqx.filter_eval_shape(env.reset, key)

    def begin(obs: Shaped[Array, "..."]) -> dict[str, Any]:
        view = played.observe_first(obs[None])
        return strongly_typed({"view": view, "action": played.act(view, key)})

    like = jax.eval_shape(begin, obs_like)
    shapes = named_arrays(like)

    def policy(
        memory: tuple[Array, ...], obs: Array, reward: Float[Array, ""], first: Bool[Array, ""]
    ) -> tuple[tuple[Array, ...], Array]:
        calls, *arrays = memory
        last = from_named_arrays(like, dict(zip(shapes, arrays, strict=True)))
        going_on = jnp.zeros(1, bool)
        transition = Transition(
            action=last["action"],
            reward=reward[None],
            terminated=going_on,
            truncated=going_on,
            reached_obs=obs[None],
            next_obs=obs[None],
        )
        view = jax.tree.map(
            lambda fresh, later: jnp.where(first, fresh, later),
            played.observe_first(obs[None]),
            played.observe(last["view"], transition),
        )
        action = played.act(view, jax.random.fold_in(key, calls))
        now = named_arrays({"view": view, "action": action})
        return (calls + 1, *now.values()), action[0]

    exported = jax.export.export(jax.jit(policy), platforms=_PLATFORMS)(
        (jax.ShapeDtypeStruct((), jnp.uint32), *shapes.values()),
        obs_like,
        jax.ShapeDtypeStruct((), jnp.float32),
        jax.ShapeDtypeStruct((), bool),
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(exported.serialize())
