"""Callbacks that look inside the agent: its plasticity, and the two parts of its values."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray, Shaped

from ptq._core.checks import Size, as_size, as_table
from ptq._core.errors import ConfigError
from ptq._core.integers import ceil_div
from ptq._core.trees import replace, split_trainable
from ptq.agents.base import AbstractAgent
from ptq.agents.contextual import ContextualAgent
from ptq.agents.evaluated import value_parts
from ptq.agents.inside import as_shown, learner_of
from ptq.agents.permanent_transient import PTQ
from ptq.envs.base import AbstractEnvironment
from ptq.envs.statistics import evaluating
from ptq.gem.continuous import TD3, ContinuousGEM
from ptq.gem.discrete import DiscreteGEM
from ptq.gem.learner import ActorCriticLearner
from ptq.permanent.contextual import Contextual
from ptq.permanent.duelling import Duelling, layers_of
from ptq.permanent.network import AbstractNetwork
from ptq.permanent.predictive import Predictive
from ptq.rules.learners import QLambdaLearner

_PLAYERS = 4  # Environments that play at random on each task.


class Plasticity:
    """A callback that gives the usual measures of a network's ability to go on learning.

    - `effective_rank` is exp(−Σ p ln p), where p are the shares of the singular values of the last
      hidden layer's outputs on the probes. It needs an `AbstractNetwork`.
    - `permanent_norm` is the Euclidean norm of all the network's trained weights.
    - `churn` is the share of the probes whose greedy action the last rollout changed, for the whole
      agent. For continuous actions it is the mean absolute change.

    The network is the permanent part, or else the actor or the first twin. The probes are
    observations from random play on every task, and are the same at each call.

    Args:
        probes: About how many there are. The rank cannot pass this.

    Example:
        ```python
        ptq.train(agent, env, steps=100_000, callbacks=[ptq.Plasticity()])
        ```
    """

    def __init__(self, probes: Size = 512) -> None:
        self._count = as_size("probes", probes, high=2**20)

    def __call__(
        self, step: int, agent: AbstractAgent, env: AbstractEnvironment, previous: AbstractAgent
    ) -> dict[str, float]:
        tasks = env.held_tasks()
        steps = ceil_div(self._count, _PLAYERS * len(tasks))
        with evaluating(env, untrained=step == 0):
            seen = [
                np.asarray(_random_play(task, steps, jax.random.key(number)))
                for number, task in enumerate(tasks)
            ]
        measured = jax.device_get(_measure(agent, previous, np.concatenate(seen)))
        figures = {}
        if "features" in measured:
            figures["effective_rank"] = effective_rank(measured.pop("features"))
        return figures | {name: float(value) for name, value in measured.items()}


class ValueProbes:
    """A callback that gives Q_P and Q_T of the best action at some observations.

    They are `probe_N_permanent` and `probe_N_transient`, and a report draws them.

    Args:
        observations: As `[probes, obs]`. Each is taken as the first of an episode.

    Example:
        ```python
        ptq.train(agent, env, steps=100_000, callbacks=[ptq.ValueProbes([obs])])
        ```
    """

    def __init__(self, observations: Any) -> None:
        self._observations = as_table("observations", observations).astype(np.float32)
        if self._observations.ndim < 2 or not self._observations.size:
            raise ConfigError("observations must be a list of at least one observation")

    def __call__(self, step: int, agent: AbstractAgent) -> dict[str, float]:
        parts = jax.device_get(_parts(agent, self._observations))
        if "transient" not in parts:
            name = type(learner_of(agent)).__name__
            raise ConfigError(f"ValueProbes needs values in two parts, which {name} does not have")
        best = np.argmax(parts["permanent"] + parts["transient"], axis=1)
        figures = {}
        for probe, action in enumerate(best):
            for part in ("permanent", "transient"):
                figures[f"probe_{probe}_{part}"] = float(parts[part][probe, action])
        return figures


def effective_rank(features: Float[np.ndarray, "probes units"]) -> float:
    """The exponential of the entropy of the singular values' shares. All zeros have rank 0."""
    if not np.isfinite(features).all():
        return np.nan
    singular = np.linalg.svd(features.astype(np.float64), compute_uv=False)
    shares = singular[singular > 0] / singular.sum()
    return float(np.exp(-np.sum(shares * np.log(shares)))) if len(shares) else 0.0


@eqx.filter_jit
def _random_play(
    env: AbstractEnvironment, steps: int, key: PRNGKeyArray
) -> Shaped[Array, "probes ..."]:
    def step(states: Any, keys: PRNGKeyArray) -> tuple[Any, Array]:
        actions = jax.vmap(env.random_action)(jax.random.split(keys[0], _PLAYERS))
        states, transition, _ = env.step_batch(states, actions, keys[1])
        return states, transition.next_obs

    reset_key, play_key = jax.random.split(key)
    states, _ = env.reset_batch(_PLAYERS, reset_key)
    _, obs = jax.lax.scan(step, states, jax.random.split(play_key, (steps, 2)))
    return jax.lax.collapse(obs, 0, 2)


@eqx.filter_jit
def _measure(agent: AbstractAgent, previous: AbstractAgent, probes: Any) -> dict[str, Array]:
    now = jax.vmap(lambda obs: agent.preferences(obs))(probes)
    before = jax.vmap(lambda obs: previous.preferences(obs))(probes)
    if agent.continuous:
        measured = {"churn": jnp.abs(now - before).mean()}
    else:
        measured = {"churn": jnp.mean(now.argmax(axis=1) != before.argmax(axis=1))}

    network = _network_of(agent)
    weights, _ = split_trainable(network)
    squares = [jnp.square(leaf).sum() for leaf in jax.tree.leaves(weights)]
    if squares:
        measured["permanent_norm"] = jnp.sqrt(sum(squares))
    inner = network.permanent if isinstance(network, Contextual | Predictive) else network
    if isinstance(inner, AbstractNetwork | Duelling):
        layers = layers_of(inner)
        inputs = jax.vmap(lambda obs: as_shown(agent, obs))(probes)
        learner = learner_of(agent)
        if isinstance(learner, ContextualAgent):
            inputs = jax.vmap(learner.input_norm)(inputs)
        measured["features"] = jax.vmap(lambda obs: layers.features(obs))(inputs)
    return measured


@eqx.filter_jit
def _parts(agent: AbstractAgent, observations: Any) -> dict[str, Array]:
    def parts(obs: Array) -> dict[str, Array]:
        learner = learner_of(agent)
        shown = as_shown(agent, obs)
        if isinstance(learner, PTQ):  # As in training, a new slot takes its neighbours' values.
            transient = learner.transient.put(learner.transient.address(shown))
            learner = replace(learner, transient=transient)
        return value_parts(learner, shown)

    return jax.lax.map(parts, observations)  # Not `vmap`, which would copy the memory for each.


def _network_of(agent: AbstractAgent) -> Any:
    """The permanent part, or else the actor or the first twin. `None` if there is no such thing."""
    learner = learner_of(agent)
    if isinstance(learner, ContextualAgent):
        learner = learner.learner
    if isinstance(learner, QLambdaLearner):
        return learner.network
    if isinstance(learner, TD3 | ContinuousGEM | ActorCriticLearner):
        return learner.networks.actor
    if isinstance(learner, DiscreteGEM):
        return learner.twins[0]
    return getattr(learner, "permanent", None)
