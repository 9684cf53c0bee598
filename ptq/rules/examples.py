"""What a consolidation teaches a permanent: single steps, or for a recurrent one, sequences."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from ptq.rules.targets import squared_error, taken


class Examples(NamedTuple):
    """Steps and their targets, in streams: an environment's rollout, or a replayed sequence.

    Attributes:
        obs: s.
        actions: a.
        targets: For Q_P(s, a).
        counted: The row holds a step.
        first: An episode starts here. `None` unless the permanent is recurrent.
        carry: Each stream's, from before its first row. `None` unless the permanent is recurrent.
        events: What each step changed. `None` unless the permanent is `Predictive`.
    """

    obs: Float[Array, "time streams obs"]
    actions: Int[Array, "time streams"]
    targets: Float[Array, "time streams"]
    counted: Bool[Array, "time streams"]
    first: Bool[Array, "time streams"] | None = None
    carry: Any = None
    events: Bool[Array, "time streams events"] | None = None


def as_steps(examples: Examples) -> tuple[Array, ...]:
    """One row for each step, as `regression_loss` or `predictive_loss` takes them."""
    columns = [examples.obs, examples.actions, examples.targets, examples.counted]
    if examples.events is not None:
        columns.append(examples.events)
    return tuple(jax.lax.collapse(column, 0, 2) for column in columns)


def as_sequences(examples: Examples) -> Examples:
    """One row for each stream, as `sequence_loss` takes them."""
    return _swap_time_and_streams(examples)


def sequence_loss(
    network: Any, minibatch: Examples
) -> tuple[Float[Array, ""], tuple[Any, dict[str, Float[Array, ""]]]]:
    """½ (Q(s, a) − target)², with the gradient going back through each sequence."""
    examples = _swap_time_and_streams(minibatch)
    network, values = network.unroll(examples.carry, examples.obs, examples.first)
    chosen = taken(values, examples.actions)
    targets = jnp.where(examples.counted, examples.targets, chosen)
    return squared_error(network, chosen.ravel(), targets.ravel())


def predictive_loss(
    network: Any, minibatch: tuple[Array, ...]
) -> tuple[Float[Array, ""], tuple[Any, dict[str, Float[Array, ""]]]]:
    """½ (Q(s, a) − target)² plus the auxiliary loss of a `Predictive`, which the metrics omit."""
    obs, actions, targets, counted, events = minibatch
    network, values, auxiliary = network.training_outputs(obs, actions, events)
    chosen = taken(values, actions)
    loss, results = squared_error(network, chosen, jnp.where(counted, targets, chosen))
    return loss + jnp.where(counted, auxiliary, 0.0).mean(), results


def _swap_time_and_streams(examples: Examples) -> Examples:
    timed = examples._replace(carry=None)  # The carry has no axis of time.
    swapped = jax.tree.map(lambda array: array.swapaxes(0, 1), timed)
    return swapped._replace(carry=examples.carry)
