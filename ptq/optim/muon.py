"""Muon, set up for ptq's networks."""

from typing import Any

import jax
import optax

_HIDDEN_LAYERS = jax.tree_util.GetAttrKey("layers")


def muon(eps: float = 1e-8) -> optax.GradientTransformation:
    """Optax's Muon (Jordan et al., 2024) for the hidden layers' weights, and NAdam for the rest.

    NAdam is Adam with Nesterov's momentum, which optax's Muon has for both kinds of weight.

    Muon orthogonalises each matrix's momentum, so that rare inputs are learned as quickly as
    common ones. That costs about as much as a minibatch of 500 examples, so it suits few and large
    minibatches. Its steps are scaled to the size of Adam's. The rate is 1, as `Optimizer` needs.

    A hidden layer's weights are any matrix under a field named `layers`.

    Args:
        eps: What is added to the norms that the steps are divided by.

    Example:
        ```python
        optimizer = ptq.Optimizer(ptq.muon(), lr=3e-3, weight_decay=0.1)
        ```
    """
    return optax.contrib.muon(
        learning_rate=1.0,
        ns_steps=4,
        beta=0.9,
        eps=eps,
        consistent_rms=0.2,
        muon_weight_dimension_numbers=_hidden_matrices,
    )


def _hidden_matrices(parameters: Any) -> Any:
    """Optax's description of each array that Muon trains, and `None` for the others."""

    def describe(path: tuple[Any, ...], array: Any) -> Any:
        if _HIDDEN_LAYERS in path and array.ndim == 2:
            return optax.contrib.MuonDimensionNumbers()
        return None

    return jax.tree.map_with_path(describe, parameters)
