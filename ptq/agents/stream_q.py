"""Stream Q(λ), a baseline that keeps no step after it has learned from it."""

import math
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
from ptq.rules.masks import MaskAt, only_legal

_SPARSITY = 0.9  # The share of each unit's weights that start at zero.


class _Moments(eqx.Module):
    """Welford's running mean and variance. Past 2²¹ values, it takes a weighted sample of them."""

    count: Float[Array, ""]
    mean: Float[Array, "*shape"]
    squares: Float[Array, "*shape"]  # The sum of squared distances from the mean.

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.count = jnp.zeros((), jnp.float32)
        self.mean = jnp.zeros(shape, jnp.float32)
        self.squares = jnp.zeros(shape, jnp.float32)

    def add(self, x: Float[Array, "*shape"], tick: UInt32[Array, ""]) -> "_Moments":
        """The moments with one more value. `tick` must differ from step to step."""
        weight = increment(self.count, tick)
        count = self.count + weight
        mean = self.mean + weight * (x - self.mean) / count
        squares = self.squares + weight * (x - self.mean) * (x - mean)
        return replace(self, count=count, mean=mean, squares=squares)

    @property
    def deviation(self) -> Float[Array, "*shape"]:
        """The standard deviation, or 1 until there are two values."""
        variance = jnp.where(self.count < 2, 1, self.squares / (self.count - 1))
        return jnp.sqrt(variance + 1e-8)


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

    Example:
        ```python
        agent = ptq.StreamQ(env.obs_size, env.num_actions, key=jax.random.key(0))
        result = ptq.train(agent, env, steps=100_000)
        ```
    """

    layers: tuple[Dense, ...]
    traces: tuple[Dense, ...]
    obs_moments: _Moments
    return_moments: _Moments
    discounted: Float[Array, ""]  # The discounted sum of the episode's rewards so far.
    exploration: AbstractExploration
    lr: Float[Array, ""]
    kappa: Float[Array, ""]
    gamma: Float[Array, ""]
    lambda_: Float[Array, ""]
    steps: Counter
    period: int = eqx.field(static=True)
    mask_at: MaskAt = eqx.field(static=True, default=None)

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
        obs_size = as_size("obs_size", obs_size)
        num_actions = as_size("num_actions", num_actions)
        widths = [as_size("width", width)] * as_size("depth", depth, low=0)

        keys = jax.random.split(key, len(widths) + 1)
        layers = []
        inputs = obs_size
        for outputs, layer_key in zip([*widths, num_actions], keys, strict=True):
            layers.append(_sparse_layer(inputs=inputs, outputs=outputs, key=layer_key))
            inputs = outputs
        self.layers = tuple(layers)
        self.traces = jax.tree.map(jnp.zeros_like, self.layers)

        self.obs_moments = _Moments(shape=(obs_size,))
        self.return_moments = _Moments(shape=())
        self.discounted = jnp.zeros((), jnp.float32)
        self.steps = Counter()
        if exploration is None:
            exploration = EpsilonGreedy(LinearSchedule(start=1.0, end=0.01, horizon=5e4))
        self.exploration = exploration
        self.lr = as_rate("lr", lr)
        self.kappa = as_rate("kappa", kappa)
        self.gamma = as_rate("gamma", gamma, high=1)
        self.lambda_ = as_rate("lambda_", lambda_, high=1)
        self.period = as_size("period", period)

    def values(self, obs: Shaped[ArrayLike, " obs"]) -> Float[Array, " actions"]:
        return _forward(self.layers, self._standardise(obs)) * self.return_moments.deviation

    def preferences(self, obs: Shaped[ArrayLike, " obs"]) -> Float[Array, " actions"]:
        return only_legal(_forward(self.layers, self._standardise(obs)), obs, self.mask_at)

    def observe_first(self, obs: Shaped[ArrayLike, "envs obs"]) -> Float[Array, "envs obs"]:
        return jnp.asarray(obs, jnp.float32)

    def observe(
        self, view: Float[Array, "envs obs"], transition: Transition
    ) -> Float[Array, "envs obs"]:
        return self.observe_first(transition.next_obs)

    def start(self, obs: Shaped[ArrayLike, "envs obs"]) -> tuple["StreamQ", Array]:
        view = self.observe_first(obs)
        if len(view) != 1:
            raise ConfigError(f"Stream Q(λ) learns from one environment, not {len(view)}")
        agent = replace(
            self,
            obs_moments=self.obs_moments.add(view[0], tick=self.steps.low),
            traces=jax.tree.map(jnp.zeros_like, self.traces),
            discounted=jnp.zeros_like(self.discounted),
        )
        return agent, view

    def act(self, view: Float[Array, "envs obs"], key: PRNGKeyArray) -> Int[Array, " envs"]:
        if len(view) == 1:
            # The same operations as the forward pass in `learn`, so that XLA can share them.
            preferences = self.preferences(view[0])[None]
        else:
            preferences = jax.vmap(self.preferences)(view)
        return self.exploration.each(preferences, self.steps.to_float(), key)

    def learn(
        self, view: Float[Array, "1 obs"], transition: Transition
    ) -> tuple["StreamQ", Float[Array, "1 obs"], Float[Array, ""]]:
        step = jax.tree.map(lambda column: column[0], transition)  # That of the one environment.
        tick = self.steps.low

        # s is standardised as it was while acting. s′ and the reward are counted before their use.
        discounted = self.gamma * self.discounted + step.reward
        counted = replace(
            self,
            obs_moments=self.obs_moments.add(step.reached_obs.astype(jnp.float32), tick),
            return_moments=self.return_moments.add(discounted, tick),
        )
        values, gradients = self._values_and_gradients(view[0], step.action)
        next_value = counted.preferences(step.reached_obs).max()
        bootstrap = jnp.where(step.terminated, 0.0, self.gamma * next_value)
        scaled_reward = step.reward / counted.return_moments.deviation
        td_error = scaled_reward + bootstrap - values[step.action]

        # A non-greedy action cuts the earlier steps off from this error and the later ones.
        greedy = values[step.action] == only_legal(values, view[0], self.mask_at).max()
        trace_decay = jnp.where(greedy, self.gamma * self.lambda_, 0.0)
        traces = jax.tree.map(
            lambda trace, gradient: trace_decay * trace + gradient, self.traces, gradients
        )
        layers = self._stepped_layers(traces, td_error)

        # An episode's first observation must be counted too, or a value that only it has is huge.
        with_first = counted.obs_moments.add(step.next_obs.astype(jnp.float32), tick)
        obs_moments = jax.tree.map(
            lambda new, old: jnp.where(step.done, new, old), with_first, counted.obs_moments
        )
        agent = replace(
            counted,
            layers=layers,
            traces=jax.tree.map(lambda trace: jnp.where(step.done, 0.0, trace), traces),
            obs_moments=obs_moments,
            discounted=jnp.where(step.done, 0.0, discounted),
            steps=self.steps.add(1),
        )
        return agent, self.observe(view, transition), td_error

    def end_rollout(
        self, view: Array, records: Float[Array, " period"], key: PRNGKeyArray
    ) -> tuple["StreamQ", Array, dict[str, Any]]:
        return self, view, {"td_error": jnp.abs(records).mean()}

    def _values_and_gradients(
        self, obs: Float[Array, " obs"], action: Int[Array, ""]
    ) -> tuple[Float[Array, " actions"], tuple[Dense, ...]]:
        """Q(s, ·) and ∇Q(s, a), from one forward pass."""
        x = self._standardise(obs)
        values, pull_back = jax.vjp(lambda layers: _forward(layers, x), self.layers)
        (gradients,) = pull_back(jax.nn.one_hot(action, len(values), dtype=jnp.float32))
        return values, gradients

    def _stepped_layers(
        self, traces: tuple[Dense, ...], td_error: Float[Array, ""]
    ) -> tuple[Dense, ...]:
        """The weights after a step along the traces, bounded so that it does not overshoot."""
        trace_norm = sum(jnp.abs(trace).sum() for trace in jax.tree.leaves(traces))
        bound = self.lr * self.kappa * jnp.maximum(jnp.abs(td_error), 1) * trace_norm
        step = td_error * self.lr / jnp.maximum(bound, 1)
        return jax.tree.map(lambda weight, trace: weight + step * trace, self.layers, traces)

    def _standardise(self, obs: Shaped[ArrayLike, " obs"]) -> Float[Array, " obs"]:
        check_shape("obs", obs, self.obs_moments.mean.shape)
        return (jnp.asarray(obs, jnp.float32) - self.obs_moments.mean) / self.obs_moments.deviation


def _forward(layers: tuple[Dense, ...], x: Float[Array, " obs"]) -> Float[Array, " actions"]:
    for layer in layers[:-1]:
        normalised = jax.nn.standardize(layer(x), epsilon=1e-5)
        x = jax.nn.leaky_relu(normalised)
    return layers[-1](x)


def _sparse_layer(inputs: int, outputs: int, key: PRNGKeyArray) -> Dense:
    """Uniform weights, of which a random `_SPARSITY` of each unit's are zero, but never all."""
    weight_key, order_key = jax.random.split(key)
    shape = (inputs, outputs)
    limit = 1 / math.sqrt(inputs)
    weight = jax.random.uniform(weight_key, shape, jnp.float32, minval=-limit, maxval=limit)

    num_zeros = min(math.ceil(_SPARSITY * inputs), inputs - 1)
    permutations = jax.random.uniform(order_key, shape).argsort(axis=0)  # One in each column.
    weight = jnp.where(permutations < num_zeros, 0.0, weight)
    return replace(Dense(inputs=inputs, outputs=outputs, key=key), weight=weight)
