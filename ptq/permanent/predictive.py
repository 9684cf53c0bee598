"""A permanent network that also learns a one-step model, as an auxiliary task."""

from collections.abc import Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray, Shaped

from ptq._core.checks import Size, as_index_groups, as_rate
from ptq._core.errors import ConfigError
from ptq._core.trees import NonTrainable, replace
from ptq.permanent.base import AbstractPermanent
from ptq.permanent.duelling import Duelling, layers_of, values_from, with_layers
from ptq.permanent.network import AbstractNetwork, Dense

_SMALLEST_CHANGE = 1e-4  # Above the rounding of a mean, and below a byte's step in ten bins.
_PRIOR_LOGIT = -3.0  # Most events are rare.
_INITIAL_SCALE = 0.1  # Of the head's weights, so that it hardly disturbs the features at first.


class _Weight(NonTrainable):
    value: Float[Array, ""]


class Predictive(AbstractPermanent):
    """A permanent network with an auxiliary loss: it also predicts what its action will change.

        p(events | s, a) = sigmoid(W · (h(s) ⊙ (1 + gₐ)) + b)

    h is the last hidden layer, and gₐ is learned for each action. The *events* of a step are the
    rise and the fall of each watched value, a positive reward, a negative reward and termination.
    Their cross-entropies are summed, weighted and added to the loss of the action values. So the
    hidden layers learn when an action has an effect, even where that effect earns no reward.

    The predictions are not used for acting. `ReturnConsolidation` trains this network.

    Args:
        permanent: The network of action values.
        watched: Indices into the observation. A list of indices stands for their mean, and all such
            lists must be equally long.
        weight: Of the auxiliary loss.
        key: Draws the weights of the predictions.

    Example:
        ```python
        network = ptq.PermanentMLP(4, 2, width=64, depth=2, key=jax.random.key(0))
        permanent = ptq.Predictive(network, watched=range(4), key=jax.random.key(1))
        ```
    """

    permanent: AbstractNetwork | Duelling
    gates: Float[Array, "actions units"]
    head: Dense
    weight: _Weight
    watched: tuple[tuple[int, ...], ...] = eqx.field(static=True)

    def __init__(
        self,
        permanent: AbstractNetwork | Duelling,
        watched: Sequence[Size | Sequence[Size]],
        weight: ArrayLike = 0.05,
        *,
        key: PRNGKeyArray,
    ) -> None:
        self.permanent = permanent
        self.weight = _Weight(as_rate("weight", weight))
        self.watched = as_index_groups("a watched index", watched, self.network.obs_size)
        lengths = {len(group) for group in self.watched}
        if len(lengths) > 1 or 0 in lengths:
            raise ConfigError(f"the lists in watched must have one length, got {sorted(lengths)}")

        units, outputs = self.network.head.weight.shape
        num_actions = outputs - 1 if isinstance(permanent, Duelling) else outputs
        self.gates = jnp.zeros((num_actions, units), jnp.float32)
        head = Dense(inputs=units, outputs=2 * len(self.watched) + 3, key=key)
        self.head = replace(
            head, weight=_INITIAL_SCALE * head.weight, bias=head.bias + _PRIOR_LOGIT
        )

    @property
    def network(self) -> AbstractNetwork:
        """The layers that the values and the predictions share."""
        return layers_of(self.permanent)

    def values(self, obs: Shaped[ArrayLike, " obs"]) -> Float[Array, " actions"]:
        return self.permanent.values(obs)

    def training_values(
        self, obs: Shaped[ArrayLike, "batch obs"]
    ) -> tuple["Predictive", Float[Array, "batch actions"]]:
        """Refused, since a rule that trains on the values alone would drop the auxiliary loss."""
        raise ConfigError(
            "Predictive learns from the outcome of each step: use it as the permanent of PTQ with "
            "ReturnConsolidation"
        )

    def events(
        self,
        obs: Float[Array, "*steps obs"],
        reached_obs: Shaped[Array, "*steps obs"],
        rewards: Float[Array, "*steps"],
        terminated: Bool[Array, "*steps"],
    ) -> Bool[Array, "*steps events"]:
        """What rose, what fell and whether the episode terminated. The reward is the last value."""
        changes = self._watch(reached_obs) - self._watch(obs)
        # A replay buffer does not keep the observation that follows a termination.
        changes = jnp.where(terminated[..., None], 0.0, changes)
        changes = jnp.concatenate([changes, rewards[..., None]], axis=-1)
        rises = changes > _SMALLEST_CHANGE
        falls = changes < -_SMALLEST_CHANGE
        return jnp.concatenate([rises, falls, terminated[..., None]], axis=-1)

    def training_outputs(
        self,
        obs: Shaped[ArrayLike, "batch obs"],
        actions: Int[Array, " batch"],
        events: Bool[Array, "batch events"],
    ) -> tuple["Predictive", Float[Array, "batch actions"], Float[Array, " batch"]]:
        """The network with its statistics advanced, the values, and each step's auxiliary loss."""
        layers, features = self.network.training_features(obs)
        permanent = with_layers(self.permanent, layers)
        values = values_from(permanent, layers.head(features))

        # The gradient of a lookup would be a scatter, which is a loop on a CPU.
        gates = jax.nn.one_hot(actions, len(self.gates), dtype=jnp.float32) @ self.gates
        logits = self.head(features * (1 + gates))
        errors = optax.sigmoid_binary_cross_entropy(logits, events.astype(jnp.float32))
        return replace(self, permanent=permanent), values, self.weight.value * errors.sum(axis=-1)

    def report(self) -> dict[str, Float[Array, ""]]:
        return self.permanent.report()

    def _watch(self, obs: Shaped[Array, "*steps obs"]) -> Float[Array, "*steps watched"]:
        if not self.watched:
            return jnp.zeros((*obs.shape[:-1], 0), jnp.float32)
        return obs[..., np.array(self.watched)].astype(jnp.float32).mean(axis=-1)
