"""A model of a step's outcome that is linear in the context."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, ArrayLike, Bool, Float, PRNGKeyArray

from ptq._core.checks import Size, as_rate, as_size
from ptq._core.counter import Counter
from ptq._core.trees import replace, toward
from ptq.context.kalman import Evidence
from ptq.features.layout import Layout
from ptq.features.moments import GridMoments
from ptq.optim.optimizer import Optimizer
from ptq.permanent.network import Dense
from ptq.permanent.norm import CumulativeNorm
from ptq.rules.replay import ReplayBatch

_RANK = 32  # Of the map from the context to the outcome.
_GRID_WEIGHT = 0.2  # A grid has many moments, which would otherwise drown the values after it.
_AVERAGING = 0.05  # Evidence comes from a Polyak average, which has less of the optimiser's noise.
_ERROR_RATE = 0.002  # Of the running means of squared errors, per gradient step.

# Outcomes are scaled to about ±1, and these variances are in those units.
_NOISE_FLOOR = 0.02  # Keeps the first occurrence of a rare event from swamping the evidence.
_RELEVANCE_FLOOR = 1e-3

_LEAST_WEIGHT = 3e-4  # Every output gives some evidence, so that a first change can be found.
_RELEVANCE_POWER = 1.5
_EVIDENCE_SCALE = 2.5
_RELEVANCE_BOOST = 30.0  # In the loss, so that the network spends itself on what changes.


class OutcomeNetwork(eqx.Module):
    """From a summary and an action to several predictions of the outcome, which share a decoder."""

    layers: tuple[Dense, Dense]
    action_weights: Float[Array, "2 actions width"]  # The action enters both layers.
    head: Dense
    decoder: Float[Array, "rank outputs"]

    def __init__(
        self, inputs: int, actions: int, outputs: int, codes: int, width: int, key: PRNGKeyArray
    ) -> None:
        first_key, second_key, action_key, head_key, decoder_key = jax.random.split(key, 5)
        rank = min(_RANK, outputs)
        self.layers = (Dense(inputs, width, first_key), Dense(width, width, second_key))
        self.action_weights = 0.4 * jax.random.normal(action_key, (2, actions, width), jnp.float32)
        # Small but not zero: only a context that affects the prediction gets any evidence.
        head = Dense(width, codes * rank, head_key)
        self.head = replace(head, weight=0.3 * head.weight)
        self.decoder = 0.3 * Dense(rank, outputs, decoder_key).weight

    def __call__(
        self, summaries: Float[Array, "batch inputs"], actions: Float[Array, "batch actions"]
    ) -> Float[Array, "batch codes rank"]:
        x = self.layers[0](summaries) + actions @ self.action_weights[0]
        x = jax.nn.relu(jax.nn.standardize(x))
        x = jax.nn.relu(self.layers[1](x) + actions @ self.action_weights[1])
        return self.head(x).reshape(len(x), -1, len(self.decoder))


class OutcomeModel(eqx.Module):
    """Predicts the outcome y of a step from its observation, its action and a context z.

        y ≈ f(s, a) + F(s, a) · z

    y holds the change of the observation's `GridMoments`, the reward and the termination. Each
    is centred, and divided by the largest size that it has had. Since z enters linearly, a step
    gives Gaussian evidence about z in closed form.

    A second prediction is made without z. An output's *relevance* is the share of that prediction's
    squared error that z removes. Evidence is weighted by relevance, so the few outputs that differ
    between regimes are not lost among the many that are only noisy.

    Args:
        layout: Of the observations, or the `GridMoments` that summarise them.
        num_actions: The number of actions, or the length of a continuous one.
        size: Length of a context.
        width: Units in each of two hidden layers.
        lr: Adam's learning rate.
        key: Draws the weights.
    """

    moments: GridMoments
    input_norm: CumulativeNorm
    network: OutcomeNetwork
    average: OutcomeNetwork
    optimizer: Optimizer
    outcome_moments: CumulativeNorm
    largest: Float[Array, " outputs"]
    errors: Float[Array, " outputs"]
    blind_errors: Float[Array, " outputs"]  # Of the prediction without a context.
    updates: Counter
    size: int = eqx.field(static=True)

    def __init__(
        self,
        layout: Layout | GridMoments,
        num_actions: Size,
        size: Size = 8,
        width: Size = 64,
        lr: ArrayLike = 1e-3,
        *,
        key: PRNGKeyArray,
    ) -> None:
        self.size = as_size("size", size)
        self.moments = layout if isinstance(layout, GridMoments) else GridMoments(layout)
        self.input_norm = CumulativeNorm(self.moments.size, clip=3.0)
        outputs = self.moments.size + 2
        self.network = OutcomeNetwork(
            inputs=self.moments.size,
            actions=as_size("num_actions", num_actions),
            outputs=outputs,
            codes=2 + self.size,  # The blind prediction, f, and the columns of F.
            width=as_size("width", width),
            key=key,
        )
        self.average = self.network
        self.optimizer = Optimizer(optax.adam(1.0), as_rate("lr", lr)).init(self.network)
        self.outcome_moments = CumulativeNorm(outputs)
        self.largest = jnp.full(outputs, 1e-6, jnp.float32)
        self.errors = jnp.zeros(outputs, jnp.float32)
        self.blind_errors = jnp.zeros(outputs, jnp.float32)
        self.updates = Counter()

    @property
    def relevance(self) -> Float[Array, " outputs"]:
        """For each output, the share of its squared error that the context removes."""
        removed = jnp.maximum(self.blind_errors - self.errors, 0)
        return removed / (self.blind_errors + _RELEVANCE_FLOOR)

    def rescaled(self, steps: ReplayBatch) -> "OutcomeModel":
        """The model with these new steps counted in the scales of its inputs and outputs."""
        summaries, outcomes = self._summarise(steps)
        input_norm, _ = self.input_norm.train(summaries)
        largest = jnp.maximum(self.largest, jnp.abs(outcomes).max(axis=0))
        moments, _ = self.outcome_moments.train(outcomes)
        return replace(self, input_norm=input_norm, outcome_moments=moments, largest=largest)

    def evidence(self, steps: ReplayBatch, counted: Bool[Array, "groups length"]) -> Evidence:
        """The evidence of each group of consecutive steps of a batch, from those that count."""
        inputs, actions, outcomes = self._examples(steps)
        codes = self.average(inputs, actions)
        decoder = self.average.decoder
        residuals = outcomes - codes[:, 1] @ decoder
        weights = _EVIDENCE_SCALE * (_LEAST_WEIGHT + self.relevance**_RELEVANCE_POWER)
        weighted_decoder = decoder * weights / (self.errors + _NOISE_FLOOR)

        # F is codes · decoder, so the sums over outputs are taken once, in the decoder's basis.
        slopes = jnp.where(counted.reshape(-1, 1, 1), codes[:, 2:], 0.0)
        slopes = slopes.reshape(*counted.shape, self.size, -1)
        pulls = (residuals @ weighted_decoder.T).reshape(*counted.shape, -1)
        weighted_slopes = slopes @ (weighted_decoder @ decoder.T)
        return Evidence(
            information=jnp.einsum("gtir,gtr->gi", slopes, pulls),
            precision=jnp.einsum("gtir,gtjr->gij", weighted_slopes, slopes),
        )

    def update(self, steps: ReplayBatch, contexts: Float[Array, "batch size"]) -> "OutcomeModel":
        """One gradient step on a minibatch of steps with their contexts."""
        inputs, actions, outcomes = self._examples(steps)
        emphasis = 1 + _RELEVANCE_BOOST * self.relevance
        old_errors = jnp.stack([self.blind_errors, self.errors])
        weights = emphasis / emphasis.mean() / (old_errors + _NOISE_FLOOR)

        def loss(network: OutcomeNetwork) -> tuple[Array, tuple[OutcomeNetwork, Array]]:
            codes = network(inputs, actions)
            informed = codes[:, 1] + (contexts[:, :, None] * codes[:, 2:]).sum(axis=1)
            predictions = jnp.stack([codes[:, 0], informed]) @ network.decoder
            errors = jnp.square(predictions - outcomes).mean(axis=1)
            return (weights * errors).mean(), (network, errors)

        updates = self.updates.add(1)
        optimizer, network, errors = self.optimizer.step(self.network, loss, steps=0)
        # Faster at first, to forget the untrained network's errors.
        rate = jnp.maximum(_ERROR_RATE, 3 / (2 + updates.to_float()))
        blind_errors, errors = old_errors + rate * (errors - old_errors)
        return replace(
            self,
            network=network,
            average=toward(self.average, network, _AVERAGING),
            optimizer=optimizer,
            errors=errors,
            blind_errors=blind_errors,
            updates=updates,
        )

    def _summarise(
        self, steps: ReplayBatch
    ) -> tuple[Float[Array, "batch summary"], Float[Array, "batch outputs"]]:
        """Each step's summary and outcome, unscaled."""
        summaries = jax.vmap(self.moments)(steps.obs)
        changes = jax.vmap(self.moments)(steps.reached_obs) - summaries
        changes = jnp.where(steps.terminated[:, None], 0.0, changes)
        return summaries, jnp.column_stack([changes, steps.reward, steps.terminated])

    def _examples(
        self, steps: ReplayBatch
    ) -> tuple[
        Float[Array, "batch summary"], Float[Array, "batch actions"], Float[Array, "batch outputs"]
    ]:
        """The network's two inputs, and its targets."""
        summaries, outcomes = self._summarise(steps)
        is_moment = np.arange(self.moments.size) < self.moments.num_moments
        weights = np.where(is_moment, _GRID_WEIGHT, 1.0).astype(np.float32)
        inputs = jax.vmap(self.input_norm)(summaries) * weights
        actions = steps.action
        if actions.ndim == 1:
            num_actions = self.network.action_weights.shape[1]
            actions = jax.nn.one_hot(actions, num_actions, dtype=jnp.float32)
        # Centred, or the context would seem relevant to a constant merely by helping to learn it.
        return inputs, actions, (outcomes - self.outcome_moments.mean) / self.largest
