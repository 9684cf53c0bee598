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
    shared = adams[0].count
    counts = [jnp.minimum(count, shared) for count in counts]

    def factors(own: Int[Array, " _"]) -> Float[Array, " _"]:
        probe = jax.vmap(lambda count: _step_size(count, updates, transformation, state))
        sizes = probe(jnp.append(own, shared))
        # A schedule inside the transformation may be at 0.
        return jnp.where((own < shared) & (sizes[-1] > 0), sizes[:-1] / sizes[-1], 1.0)

    # The head's outputs and the first layer's inputs are as old as the optimiser.
    outputs = jnp.full(len(updates.head.bias), shared)
    inputs = jnp.full(len(updates.layers[0].weight), shared)
    column_counts = [*counts, outputs]
    row_counts = [inputs, *updates.by_reading_row(counts, shared)]
    unit_factors = [factors(count) for count in counts]
    column_factors = [*unit_factors, jnp.ones(len(outputs))]
    row_factors = [jnp.ones(len(inputs)), *updates.by_reading_row(unit_factors, 1.0)]

    layers = []
    for index, layer in enumerate((*updates.layers, updates.head)):
        row_is_younger = row_counts[index][:, None] < column_counts[index]
        by_weight = jnp.where(row_is_younger, row_factors[index][:, None], column_factors[index])
        weight = by_weight * layer.weight
        layers.append(replace(layer, weight=weight, bias=column_factors[index] * layer.bias))
    norms = tuple(
        jax.tree.map(factor.__mul__, norm)
        for factor, norm in zip(unit_factors, updates.layer_norms, strict=True)
    )
    return replace(updates, layers=tuple(layers[:-1]), layer_norms=norms, head=layers[-1])


def _step_size(
    count: Int[Array, ""],
    updates: AbstractNetwork,
    transformation: optax.GradientTransformation,
    state: Any,
) -> Float[Array, ""]:
    """The size of the step with this number, for fixed moments and no gradient.

    Adam's decay rates are hidden in a closure, so it is asked, on parameters of one value each.
    """

    def probing(node: Any) -> Any:
        if _is_adam(node):
            first = _filled(node.mu, _FIRST_MOMENT)
            second = _filled(node.nu, _SECOND_MOMENT)
            return optax.ScaleByAdamState(count=count - 1, mu=first, nu=second)
        return _filled(node, 0.0) if isinstance(node, AbstractNetwork) else node

    def is_probed(node: Any) -> bool:
        return _is_adam(node) or isinstance(node, AbstractNetwork)

    zeros = _filled(updates, 0.0)
    steps, _ = transformation.update(zeros, jax.tree.map(probing, state, is_leaf=is_probed), zeros)
    return jnp.max(jnp.stack([jnp.abs(step).sum() for step in jax.tree.leaves(steps)]))


def _filled(tree: Any, value: float) -> Any:
    return jax.tree.map(lambda leaf: jnp.full((1,) * leaf.ndim, value, leaf.dtype), tree)


def _is_adam(node: Any) -> bool:
    return isinstance(node, optax.ScaleByAdamState)
