"""The general continual agent: its builder, and its row of the table."""

from __future__ import annotations

import dataclasses
import math
from dataclasses import dataclass
from typing import Any, ClassVar

import ptq
from ptq._core.deferred import PRNGKeyArray, jax, optax
from ptq.catalog.replay import fits_bytes
from ptq.catalog.spec import AgentSpec, Task, task_of
from ptq.cli.fields import option
from ptq.cli.numbers import Count, Fraction

DEFAULTS: dict[str, Any] = {
    "gamma": 0.97,
    "lr": 1e-3,
    "width": 128,
    "period": 16,
    "replay_capacity": 262_144,
    "recent_share": None,
    "recent_steps": None,
    "restless": True,
}
_CONTEXT_SIZE = 8
_MOST_REPLAY_BYTES = 2**30
_LARGEST_SMALL_GRID = 16  # Cells along a side. A larger grid gets strided convolutions.


@dataclass(frozen=True, kw_only=True)
class ContextualFlags:
    help_title: ClassVar[str] = "contextual"

    # A stored run that lacks one of these flags has the default here. A new run has `DEFAULTS`.
    recent_share: Fraction | None = option(0.25, advanced=True)
    """The share of replayed sequences that are recent. None is 0.5 with discrete actions, and 0.25
    with continuous ones."""
    recent_steps: Count | None = option(4096, advanced=True)
    """How many of each environment's newest steps count as recent. None is 1024 with discrete
    actions, and 4096 with continuous ones."""
    restless: bool = option(False, advanced=True)
    """With discrete actions, make runs of one random action when rewards have stopped."""


def continual_agent(
    env: ptq.envs.AbstractEnvironment,
    *,
    key: PRNGKeyArray,
    transient: bool = True,
    num_envs: int = 1,
    told: int = 0,
    **hyperparameters: Any,
) -> ptq.AbstractAgent:
    """A permanent-transient agent for any environment and any kind of change.

    It reads only the environment's layout and action space. It is a `ContextualAgent` with an
    `InferredContext`, which learns by Q(λ) if actions are discrete and by TD3 if not. With discrete
    actions it is wrapped in `Restless`, and in any preprocessors that its grid needs.

    Args:
        env: The environment.
        key: Draws the weights.
        transient: If false, the same learner without a context: the ablation.
        num_envs: As it will be given to `train`.
        told: For an oracle: the last `told` values of an observation are its context.
        hyperparameters: Any of `gamma` (0.97), `lr` (0.001), `width` (128), `period` (16),
            `replay_capacity` (262,144 steps, or fewer if they would take over 1 GiB), `restless`
            (true), and the sampler's `recent_share` and `recent_steps` (0.5 and 1,024, or with
            continuous actions 0.25 and 4,096).

    Example:
        ```python
        env = ptq.envs.make_continuous("Pendulum-v1")
        agent = ptq.continual_agent(env, key=jax.random.key(0))
        result = ptq.train(agent, env, steps=20_000)
        ```
    """
    for name in sorted(hyperparameters.keys() - DEFAULTS.keys()):
        raise ptq.ConfigError(f"unknown hyperparameter {name}; choose from {', '.join(DEFAULTS)}")
    settings = DEFAULTS | hyperparameters
    return _build(task_of(env), key, transient=transient, num_envs=num_envs, told=told, **settings)


def _build(
    task: Task,
    key: PRNGKeyArray,
    *,
    transient: bool,
    num_envs: int,
    told: int,
    gamma: float,
    lr: float,
    width: int,
    period: int,
    replay_capacity: int,
    recent_share: float | None,
    recent_steps: int | None,
    restless: bool,
) -> ptq.AbstractAgent:
    learner_key, context_key = jax.random.split(key)
    preprocessors = _preprocessors(task)
    layout = preprocessors[-1].layout if preprocessors else task.layout
    own_values = _own_values(task.layout, preprocessors)
    if not 0 <= told <= len(own_values):
        raise ptq.ConfigError(f"told must count values that come after the grid, got {told}")

    context = None
    if transient and told:
        context = ptq.ObservedContext(own_values[-told:])
    elif transient:
        # The model gets the environment's own values, which a journal's many entries would drown.
        moments = ptq.GridMoments(layout, own_values if preprocessors else None)
        model = ptq.OutcomeModel(moments, task.num_actions, _CONTEXT_SIZE, key=context_key)
        context = ptq.InferredContext(model)
    context_size = 0 if context is None else context.size

    make_learner = _actor_critic if task.continuous else _q_lambda
    learner = make_learner(layout, task.num_actions, context_size, gamma, lr, width, learner_key)
    if task.continuous:
        exploration = ptq.GaussianNoise(0.3, random_steps=1000.0)
    else:
        exploration = ptq.Softmax(temperature=0.04, epsilon=0.02)

    replay = _replay(layout, task, replay_capacity, num_envs)
    agent = ptq.ContextualAgent(
        learner,
        context,
        replay,
        exploration,
        input_norm=_input_norm(layout),
        sampler=_sampler(replay, task, recent_share, recent_steps),
        period=period,
        minibatches=math.ceil(period * num_envs / DEFAULTS["period"]),
        sequences=64 if task.continuous else 16,
        sequence_length=4 if task.continuous else 8,
    )
    if restless and not task.continuous:
        runs_key = jax.random.fold_in(key, 5)
        agent = ptq.Restless(
            agent, task.num_actions, key=runs_key, any_reward=True, relative_patience=3.0
        )
    for preprocessor in reversed(preprocessors):
        agent = ptq.Perceiving(preprocessor, agent)
    return agent


def _is_categorical_grid(layout: ptq.envs.Layout) -> bool:
    return bool(layout.cell) and all(isinstance(field, ptq.envs.OneHot) for field in layout.cell)


def _preprocessors(task: Task) -> list[ptq.Recentred | ptq.Journal]:
    """For a grid of categories: centre it on the player, and add a summary of the episode."""
    if task.continuous or not _is_categorical_grid(task.layout):
        return []
    # Bins of a category would only be copies of it.
    bins = 1 if all(isinstance(field, ptq.envs.OneHot) for field in task.layout.extras) else 10
    if not ptq.Recentred.suits(task.layout):
        return [ptq.Journal(task.layout, task.num_actions, bins)]
    recentred = ptq.Recentred(task.layout, task.num_actions)
    return [recentred, ptq.Journal(recentred.layout, task.num_actions, bins)]


def _own_values(
    layout: ptq.envs.Layout, preprocessors: list[ptq.Recentred | ptq.Journal]
) -> tuple[tuple[int, ...], ...]:
    """For each of the environment's values after the grid, the features whose mean it is."""
    journal = preprocessors[-1] if preprocessors else None
    if isinstance(journal, ptq.Journal):
        return journal.bins_by_value
    return tuple((index,) for index in range(math.prod(layout.grid_shape), layout.size))


def _q_lambda(
    layout: ptq.envs.Layout,
    num_actions: int,
    context_size: int,
    gamma: float,
    lr: float,
    width: int,
    key: PRNGKeyArray,
) -> ptq.QLambdaLearner:
    network = ptq.Duelling(_network(layout, num_actions + 1, width, key), scale=0.2)
    if context_size:
        network = ptq.Contextual(network, context_size)
    optimizer = ptq.Optimizer(optax.adam(1.0), lr, weight_decay=0.1)
    return ptq.QLambdaLearner(network, optimizer, gamma=gamma)


def _actor_critic(
    layout: ptq.envs.Layout,
    axes: int,
    context_size: int,
    gamma: float,
    lr: float,
    width: int,
    key: PRNGKeyArray,
) -> ptq.ActorCriticLearner:
    def make(action_inputs: int, outputs: int, key: PRNGKeyArray) -> ptq.AbstractPermanent:
        action = [ptq.envs.Scalar(f"action {axis}", 3, low=-1) for axis in range(action_inputs)]
        inputs = dataclasses.replace(layout, extras=(*layout.extras, *action))
        network = _network(inputs, outputs, width, key)
        # A large first output would saturate the actor's tanh.
        network = ptq.replace(network, head=jax.tree.map(lambda x: 0.01 * x, network.head))
        return ptq.Contextual(network, context_size, action_inputs) if context_size else network

    actor_key, *critic_keys = jax.random.split(key, 3)
    networks = ptq.ActorCritic(
        actor=make(action_inputs=0, outputs=axes, key=actor_key),
        critics=[make(action_inputs=axes, outputs=1, key=key) for key in critic_keys],
        optimizer=ptq.Optimizer(optax.adam(1.0), lr, weight_decay=0.01),
    )
    return ptq.ActorCriticLearner(networks, gamma=gamma)


def _network(
    layout: ptq.envs.Layout, outputs: int, width: int, key: PRNGKeyArray
) -> ptq.AbstractNetwork:
    """Two hidden layers with LayerNorm, after whatever suits the grid."""
    if _is_categorical_grid(layout):
        return ptq.PermanentWindows(layout, outputs, windows=32, width=width, key=key)
    if not layout.cell:
        return ptq.PermanentMLP(layout.size, outputs, width, depth=2, input_norm="none", key=key)
    if min(layout.rows, layout.columns) <= _LARGEST_SMALL_GRID:
        # All cells share one code, so a colour that was learned in one place is known in the rest.
        return ptq.PermanentConv(layout, outputs, filters=(8,), width=width, kernel=1, key=key)
    return ptq.PermanentConv(
        layout, outputs, filters=(16, 32), width=width, kernel=4, stride=(4, 2), key=key
    )


def _input_norm(layout: ptq.envs.Layout) -> ptq.CumulativeNorm | None:
    """For the real values of a vector. Grids and categories lie in [0, 1] already."""
    if layout.cell or fits_bytes(layout):
        return None
    fields = [field for field in layout.extras for _ in range(field.size)]
    kept = [index for index, field in enumerate(fields) if isinstance(field, ptq.envs.OneHot)]
    return ptq.CumulativeNorm(layout.size, kept=kept)


def _replay(layout: ptq.envs.Layout, task: Task, capacity: int, num_envs: int) -> ptq.Replay:
    as_bytes = fits_bytes(layout)
    most_steps = _MOST_REPLAY_BYTES // (layout.size * (1 if as_bytes else 4))
    return ptq.Replay(
        obs_size=layout.size,
        capacity=min(capacity, most_steps) if capacity == DEFAULTS["replay_capacity"] else capacity,
        num_envs=num_envs,
        action_size=task.num_actions if task.continuous else None,
        as_bytes=as_bytes,
    )


def _sampler(
    replay: ptq.Replay, task: Task, share: float | None, steps: int | None
) -> ptq.RecencySampler:
    usual_share, usual_steps = (0.25, 4096) if task.continuous else (0.5, 1024)
    return ptq.RecencySampler(
        replay,
        recent_share=usual_share if share is None else share,
        recent_steps=usual_steps if steps is None else steps,
    )


def _build_from_flags(c: Any, task: Task, key: PRNGKeyArray) -> ptq.AbstractAgent:
    return _build(
        task,
        key,
        transient=not c.ablate,
        num_envs=c.num_envs,
        told=task.told,
        **{name: getattr(c, name) for name in DEFAULTS},
    )


CONTEXTUAL = AgentSpec(
    name="contextual",
    summary="The general continual agent, whose transient is an inferred context",
    permanent="A network, or an actor and twin critics",
    transient="A context, and heads that are linear in it",
    settings=("width", "lr", "replay_capacity", "ablate", ContextualFlags),
    defaults=DEFAULTS,
    build=_build_from_flags,
)
