"""Adam's bias correction for units that are younger than their optimiser.

optax keeps one count for all parameters. With that count and fresh moments, a new unit's first
steps would be up to 6.5 times too large.
"""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int

from ptq._core.trees import replace
from ptq.permanent.network import AbstractNetwork

# The probe's moments. Their ratio is large, so that RAdam's first steps, which are not divided by
# the second moment and so cannot be had by scaling, come out small.
_FIRST_MOMENT = 1.0
_SECOND_MOMENT = 1e-4


def as_if_counted_by_unit(
    updates: AbstractNetwork,
    counts: list[Int[Array, " _"]],
    transformation: optax.GradientTransformation,
    state: Any,
) -> AbstractNetwork:
    """The updates that Adam would have made, had it kept a count for each unit.

    A weight takes the count of the younger of its two units. `state` is the optimiser's after the
    step. Without an Adam in it, the updates stay as they are.
    """
    adams = [node for node in jax.tree.leaves(state, is_leaf=_is_adam) if _is_adam(node)]
    if len(adams) != 1:
        return updates
    shared_count = adams[0].count
    counts = [jnp.minimum(count, shared_count) for count in counts]

    def step_size(count: Int[Array, ""]) -> Float[Array, ""]:
        return _step_size(count, updates, transformation, state)

    def factors(own_counts: Int[Array, " units"]) -> Float[Array, " units"]:
        """Each unit's step with its own count, over its step with the shared one."""
        sizes = jax.vmap(step_size)(jnp.append(own_counts, shared_count))
        own_sizes = sizes[:-1]
        shared_size = sizes[-1]
        # A schedule inside the transformation may be at 0.
        corrected = (own_counts < shared_count) & (shared_size > 0)
        return jnp.where(corrected, own_sizes / shared_size, 1.0)

    unit_factors = [factors(count) for count in counts]

    # A row of weights reads a unit, and a column feeds one. The first layer's inputs and the head's
    # outputs are as old as the optimiser.
    num_inputs = len(updates.layers[0].weight)
    num_outputs = len(updates.head.bias)
    row_counts = [jnp.full(num_inputs, shared_count), *updates.by_reading_row(counts, shared_count)]
    row_factors = [jnp.ones(num_inputs), *updates.by_reading_row(unit_factors, 1.0)]
    column_counts = [*counts, jnp.full(num_outputs, shared_count)]
    column_factors = [*unit_factors, jnp.ones(num_outputs)]

    layers = []
    for index, layer in enumerate((*updates.layers, updates.head)):
        row_is_younger = row_counts[index][:, None] < column_counts[index]
        by_weight = jnp.where(row_is_younger, row_factors[index][:, None], column_factors[index])
        weight = by_weight * layer.weight
        bias = column_factors[index] * layer.bias
        layers.append(replace(layer, weight=weight, bias=bias))

    norms = []
    for norm, factor in zip(updates.layer_norms, unit_factors, strict=True):
        norms.append(_scaled(norm, factor))
    return replace(updates, layers=tuple(layers[:-1]), layer_norms=tuple(norms), head=layers[-1])


def _step_size(
    count: Int[Array, ""],
    updates: AbstractNetwork,
    transformation: optax.GradientTransformation,
    state: Any,
) -> Float[Array, ""]:
    """The size of the step with this number, for fixed moments and no gradient.

    Adam's decay rates are hidden in a closure, so it is asked, on parameters of one value each.
    """

    def is_per_parameter(node: Any) -> bool:
        return _is_adam(node) or isinstance(node, AbstractNetwork)

    def shrunk(node: Any) -> Any:
        if _is_adam(node):
            return optax.ScaleByAdamState(
                count=count - 1,  # The step itself adds one.
                mu=_filled(node.mu, _FIRST_MOMENT),
                nu=_filled(node.nu, _SECOND_MOMENT),
            )
        if isinstance(node, AbstractNetwork):
            return _filled(node, 0.0)
        return node

    probe_state = jax.tree.map(shrunk, state, is_leaf=is_per_parameter)
    zeros = _filled(updates, 0.0)
    steps, _ = transformation.update(zeros, probe_state, zeros)
    sizes = [jnp.abs(step).sum() for step in jax.tree.leaves(steps)]
    return jnp.max(jnp.stack(sizes))


def _scaled(tree: Any, factor: Float[Array, " units"]) -> Any:
    return jax.tree.map(lambda leaf: factor * leaf, tree)


def _filled(tree: Any, value: float) -> Any:
    """The tree with each array shrunk to this one value."""
    return jax.tree.map(lambda leaf: jnp.full((1,) * leaf.ndim, value, leaf.dtype), tree)


def _is_adam(node: Any) -> bool:
    return isinstance(node, optax.ScaleByAdamState)
