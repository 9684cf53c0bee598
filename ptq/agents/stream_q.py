"""Stream Q(λ), a baseline that keeps no step after it has learned from it."""

import math
from itertools import pairwise
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray, Shaped, UInt32

from ptq._core.checks import Size, as_rate, as_size, check_shape
from ptq._core.counter import Counter
from ptq._core.errors import ConfigError
from ptq._core.trees import replace
from ptq.agents.base import AbstractAgent
from ptq.envs.base import Transition
from ptq.optim.schedule import LinearSchedule
from ptq.permanent.network import Dense
from ptq.rules.counting import increment
from ptq.rules.exploration import AbstractExploration, EpsilonGreedy

_SPARSITY = 0.9


class _Moments(eqx.Module):
    """Welford's running mean and variance. Past 2²¹ values, it takes a weighted sample of them."""

    count: Float[Array, ""]
    mean: Float[Array, "*shape"]
    squares: Float[Array, "*shape"]

    def __init__(self, *shape: int) -> None:
        self.count = jnp.zeros((), jnp.float32)
        self.mean, self.squares = (jnp.zeros(shape, jnp.float32) for _ in range(2))

    def add(self, x: Float[Array, "*shape"], tick: UInt32[Array, ""]) -> "_Moments":
        weight = increment(self.count, tick)
        count = self.count + weight
        mean = self.mean + weight * (x - self.mean) / count
        squares = self.squares + weight * (x - self.mean) * (x - mean)
        return replace(self, count=count, mean=mean, squares=squares)

    @property
    def deviation(self) -> Float[Array, "*shape"]:
        return jnp.sqrt(jnp.where(self.count < 2, 1, self.squares / (self.count - 1)) + 1e-8)


class StreamQ(AbstractAgent):
    """Watkins's Q(λ) with a network and a bounded step, on one environment (Elsayed et al., 2024).

        z ← γλ z + ∇Q(s, a)        w ← w + δ z · lr / max(1, lr · κ · max(|δ|, 1) · ‖z‖₁)

    The trace is cleared after a non-greedy action and when an episode ends. As in the paper, nine
    tenths of each unit's weights start at zero; hidden layers have a LayerNorm without parameters
    and a leaky ReLU; observations are standardised; and rewards are divided by the deviation of
    their discounted sum. `values` undoes that division.

    Args:
        obs_size: Length of an observation.
        num_actions: Number of action values.
        width: Units in each hidden layer.
        depth: Hidden layers.
        period: Steps between reports of metrics. It does not affect learning.
        lr: The largest step size.
        kappa: κ. The larger, the smaller the bounded step.
        gamma: The discount.
        lambda_: λ.
        exploration: By default ε from 1 to 0.01 over 50,000 steps. It sees the scaled values.
        key: Draws the weights.
    """

    layers: tuple[Dense, ...]
    traces: tuple[Dense, ...]
    obs_moments: _Moments
    return_moments: _Moments
    discounted: Float[Array, ""]
    exploration: AbstractExploration
    lr: Float[Array, ""]
    kappa: Float[Array, ""]
    gamma: Float[Array, ""]
    lambda_: Float[Array, ""]
    steps: Counter
    period: int = eqx.field(static=True)

    def __init__(
        self,
        obs_size: Size,
        num_actions: Size,
        width: Size = 128,
        depth: Size = 2,
        period: Size = 32,
        *,
        lr: ArrayLike = 1.0,
        kappa: ArrayLike = 2.0,
        gamma: ArrayLike = 0.99,
        lambda_: ArrayLike = 0.8,
        exploration: AbstractExploration | None = None,
        key: PRNGKeyArray,
    ) -> None:
        hidden = [as_size("width", width)] * as_size("depth", depth, low=0)
        sizes = [as_size("obs_size", obs_size), *hidden]
        shapes = [*pairwise([*sizes, as_size("num_actions", num_actions)])]
        self.layers = tuple(map(_sparse_layer, shapes, jax.random.split(key, len(shapes))))
        self.traces = jax.tree.map(jnp.zeros_like, self.layers)
        self.obs_moments, self.return_moments = _Moments(sizes[0]), _Moments()
        self.discounted, self.steps = jnp.zeros((), jnp.float32), Counter()
        self.exploration = exploration or EpsilonGreedy(LinearSchedule(1.0, 0.01, 5e4))
        self.lr, self.kappa = as_rate("lr", lr), as_rate("kappa", kappa)
        self.gamma = as_rate("gamma", gamma, high=1)
        self.lambda_ = as_rate("lambda_", lambda_, high=1)
        self.period = as_size("period", period)

    def values(self, obs: Shaped[ArrayLike, " obs"]) -> Float[Array, " actions"]:
        return self.preferences(obs) * self.return_moments.deviation

    def preferences(self, obs: Shaped[ArrayLike, " obs"]) -> Float[Array, " actions"]:
        return _forward(self.layers, self._standardise(obs))

    def start(self, obs: Shaped[ArrayLike, "envs obs"]) -> tuple["StreamQ", Array]:
        if len(obs := jnp.asarray(obs, jnp.float32)) != 1:
            raise ConfigError(f"Stream Q(λ) learns from one environment, not {len(obs)}")
        moments = self.obs_moments.add(obs[0], self.steps.low)
        traces = jax.tree.map(jnp.zeros_like, self.traces)
        return replace(self, obs_moments=moments, traces=traces, discounted=0 * self.gamma), obs

    def act(self, view: Float[Array, "1 obs"], key: PRNGKeyArray) -> Int[Array, "1"]:
        return self.exploration.each(self.preferences(view[0])[None], self.steps.to_float(), key)

    def learn(
        self, view: Float[Array, "1 obs"], transition: Transition
    ) -> tuple["StreamQ", Float[Array, "1 obs"], Float[Array, ""]]:
        t = jax.tree.map(lambda x: x[0], transition)
        discounted = self.gamma * self.discounted + t.reward
        seen = replace(
            self,
            obs_moments=self.obs_moments.add(t.reached_obs.astype(jnp.float32), self.steps.low),
            return_moments=self.return_moments.add(discounted, self.steps.low),
        )
        x = self._standardise(view[0])
        values, pull_back = jax.vjp(lambda layers: _forward(layers, x), self.layers)
        (gradients,) = pull_back(jax.nn.one_hot(t.action, len(values), dtype=jnp.float32))
        ahead = jnp.where(t.terminated, 0.0, self.gamma * seen.preferences(t.reached_obs).max())
        error = t.reward / seen.return_moments.deviation + ahead - values[t.action]

        # A non-greedy action cuts the earlier steps off from this error and the later ones.
        fade = jnp.where(values[t.action] == values.max(), self.gamma * self.lambda_, 0.0)
        traces = jax.tree.map(lambda z, g: fade * z + g, self.traces, gradients)
        size = sum(jnp.abs(z).sum() for z in jax.tree.leaves(traces))
        bound = self.lr * self.kappa * jnp.maximum(jnp.abs(error), 1) * size
        step = error * self.lr / jnp.maximum(bound, 1)
        agent = replace(
            seen,
            layers=jax.tree.map(lambda w, z: w + step * z, self.layers, traces),
            traces=jax.tree.map(lambda z: jnp.where(t.done, 0.0, z), traces),
            discounted=jnp.where(t.done, 0.0, discounted),
            steps=self.steps.add(1),
        )
        # An episode's first observation must be counted too, or a value that only it has is huge.
        first = agent.obs_moments.add(t.next_obs.astype(jnp.float32), self.steps.low)
        moments = jax.tree.map(lambda *pair: jnp.where(t.done, *pair), first, agent.obs_moments)
        return replace(agent, obs_moments=moments), transition.next_obs.astype(jnp.float32), error

    def end_rollout(
        self, view: Array, records: Float[Array, " period"], key: PRNGKeyArray
    ) -> tuple["StreamQ", Array, dict[str, Any]]:
        return self, view, {"td_error": jnp.abs(records).mean()}

    def _standardise(self, obs: Shaped[ArrayLike, " obs"]) -> Float[Array, " obs"]:
        check_shape("obs", obs, self.obs_moments.mean.shape)
        return (jnp.asarray(obs, jnp.float32) - self.obs_moments.mean) / self.obs_moments.deviation


def _forward(layers: tuple[Dense, ...], x: Float[Array, " obs"]) -> Float[Array, " actions"]:
    for layer in layers[:-1]:
        x = jax.nn.leaky_relu(jax.nn.standardize(layer(x), epsilon=1e-5))
    return layers[-1](x)


def _sparse_layer(shape: tuple[int, int], key: PRNGKeyArray) -> Dense:
    weight_key, order_key = jax.random.split(key)
    limit, zeros = 1 / math.sqrt(shape[0]), min(math.ceil(_SPARSITY * shape[0]), shape[0] - 1)
    weight = jax.random.uniform(weight_key, shape, jnp.float32, -limit, limit)
    ranks = jax.random.uniform(order_key, shape).argsort(axis=0)
    return replace(Dense(*shape, key), weight=jnp.where(ranks < zeros, 0.0, weight))
