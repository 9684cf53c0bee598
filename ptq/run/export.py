"""A trained policy as one file, which JAX runs without ptq."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray, Shaped

from ptq._core.arrays import from_named_arrays, named_arrays
from ptq._core.checks import as_size
from ptq._core.errors import ArgumentError
from ptq._core.trees import strongly_typed
from ptq.agents.base import AbstractAgent
from ptq.agents.evaluated import Act, Mode
from ptq.agents.inside import layers_of
from ptq.envs.base import AbstractEnvironment, Transition
from ptq.run.evaluate import as_played
from ptq.store.folder import require_writable_file

_PLATFORMS = ("cpu", "cuda")


class _Scene(NamedTuple):
    """What goes from one call of the policy to the next."""

    agent: Any
    view: Any
    obs: Array
    action: Array


def export_policy(
    agent: AbstractAgent,
    env: AbstractEnvironment,
    path: str | Path,
    *,
    epsilon: float | None = None,
    seed: int = 0,
    mode: Mode = "frozen",
    act: Act = "own",
) -> None:
    """Write the policy that `evaluate` scores with `jax.export`, for CPUs and NVIDIA GPUs.

    The file holds one function, `memory, action = call(memory, obs, reward, first)`, for one
    environment. `reward` is that of the last action, and `first` says that `obs` starts an episode.
    `memory` is a tuple of arrays that start as zeros. The weights are in the file.

    Args:
        agent: The agent.
        env: Gives the observation's shape. It is not stored.
        path: The file.
        epsilon: The chance of a random action. By default, what training had come to.
        seed: Decides the random actions, and ties.
        mode: `"frozen"` or `"cleared"`, as in `evaluate`.
        act: As in `evaluate`.

    Example:
        ```python
        ptq.export_policy(agent, env, "policy.bin", epsilon=0.0)  # The greedy policy.
        ```
    """
    if mode == "transient":
        raise ArgumentError(
            "`export_policy` cannot have mode transient: a policy is not told how an episode "
            "ended, which the transient needs to learn",
            export_policy="--export",
        )
    path = Path(path).expanduser()
    require_writable_file(path)
    key = jax.random.key(as_size("seed", seed, low=0))
    played = as_played(agent, env, mode=mode, epsilon=epsilon, act=act, num_envs=1)
    _, obs_like = eqx.filter_eval_shape(env.reset, key)

    def begin(obs: Shaped[Array, "..."]) -> _Scene:
        agent, view = played.start(obs[None])
        return strongly_typed(_Scene(agent, view, obs=obs[None], action=agent.act(view, key)))

    like = eqx.filter_eval_shape(begin, obs_like)
    # The frozen learner never changes, so only its wrappers and its view need to be carried.
    fixed = named_arrays({"agent": played})
    learner = "agent" + ".agent" * (len(layers_of(played)) - 1)
    fixed = {name: array for name, array in fixed.items() if name.startswith(f"{learner}.")}
    shapes = {name: array for name, array in named_arrays(like).items() if name not in fixed}

    def carried(scene: _Scene) -> list[Array]:
        arrays = named_arrays(strongly_typed(scene))
        return [arrays[name] for name in shapes]

    def policy(
        memory: tuple[Array, ...], obs: Array, reward: Float[Array, ""], first: Bool[Array, ""]
    ) -> tuple[tuple[Array, ...], Array]:
        def scene_of(arrays: Sequence[Array]) -> _Scene:
            return from_named_arrays(like, fixed | dict(zip(shapes, arrays, strict=True)))

        def where(condition: Array, chosen: list[Array], other: list[Array]) -> list[Array]:
            return [jnp.where(condition, *pair) for pair in zip(chosen, other, strict=True)]

        calls, *arrays = memory
        action_key, rollout_key = jax.random.split(jax.random.fold_in(key, calls))
        stepped = _after_step(scene_of(arrays), obs, reward, first)
        ended = _after_rollout(stepped, rollout_key)
        later = where(calls % played.period == 0, carried(ended), carried(stepped))
        scene = scene_of(where(calls == 0, carried(begin(obs)), later))
        action = scene.agent.act(scene.view, action_key)
        return (calls + 1, *carried(scene._replace(action=action))), action[0]

    exported = jax.export.export(jax.jit(policy), platforms=_PLATFORMS)(
        (jax.ShapeDtypeStruct((), jnp.uint32), *shapes.values()),
        obs_like,
        jax.ShapeDtypeStruct((), jnp.float32),
        jax.ShapeDtypeStruct((), bool),
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(exported.serialize())


def _after_step(
    scene: _Scene, obs: Array, reward: Float[Array, ""], first: Bool[Array, ""]
) -> _Scene:
    """The policy is not shown an episode's last observation, so the one before stands for it."""
    transition = Transition(
        action=scene.action,
        reward=reward[None],
        terminated=jnp.zeros(1, bool),
        truncated=first[None],
        reached_obs=jnp.where(first, scene.obs, obs[None]),
        next_obs=obs[None],
    )
    agent, view, _ = scene.agent.learn(scene.view, transition)
    return scene._replace(agent=agent, view=view, obs=obs[None])


def _after_rollout(scene: _Scene, key: PRNGKeyArray) -> _Scene:
    agent, view, _ = scene.agent.end_rollout(scene.view, None, key)
    return scene._replace(agent=agent, view=view)
