"""Gradients of large matrices on small minibatches, kept as their two factors.

The gradient of a dense layer is Σ_b x_b ⊗ d_b, over the minibatch's inputs and errors. As a matrix
product it is written to memory, and read again for its norm and by each pass of the optimiser. On a
CPU that traffic is most of a step. With few examples it is quicker to take the norm from the
factors, and to let each pass add up the outer products as it goes.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.core import eval_jaxpr
from jax.extend.core import Var
from jaxtyping import Array, Float

from ptq.optim.rewrites import MOST_EXAMPLES, is_large, rewritten

_MOST_TERMS = 8  # With more, the outer products cost more than the traffic.


class Factors(NamedTuple):
    """The matrix Σ_b left[b] ⊗ right[b]."""

    left: Float[Array, "examples rows"]
    right: Float[Array, "examples columns"]

    def squared_norm(self) -> Float[Array, ""]:
        """Σ_b Σ_c (left_b · left_c)(right_b · right_c), which rounding could make negative."""
        products = (self.left @ self.left.T) * (self.right @ self.right.T)
        return jnp.maximum(products.sum(), 0)

    def scaled(self, factor: Float[Array, ""]) -> "Factors":
        return Factors(self.left, factor * self.right)

    def matrix(self) -> Float[Array, "rows columns"]:
        """Few terms are written out, and XLA fuses them into what reads the matrix."""
        if len(self.right) > _MOST_TERMS:
            return self.left.T @ self.right
        # It would also fuse in whatever made the factors, and do that again for every entry. A
        # matrix product stops it, which on a CPU an `optimization_barrier` does not.
        identity = jnp.eye(len(self.right), dtype=self.right.dtype)
        left = self.left.T @ identity
        right = identity @ self.right
        total = left[:, 0, None] * right[0]
        for example in range(1, len(right)):  # XLA would not fuse a `sum`.
            total += left[:, example, None] * right[example]
        return total


class _Operand(NamedTuple):
    """A factor in a traced program."""

    variable: Any
    example_axis: int


def is_factors(node: Any) -> bool:
    return isinstance(node, Factors)


def factored_grad(loss: Callable[[Any], tuple[Array, Any]], parameters: Any) -> tuple[Any, Any]:
    """`eqx.filter_grad(loss, has_aux=True)(parameters)`, with `Factors` where they are quicker.

    They are found in the traced gradient, so any network has them. A matrix that is used twice, or
    is in a penalty too, has a gradient that is no single product, and keeps it.
    """
    grad = eqx.filter_grad(loss, has_aux=True)
    if not any(is_large(leaf) for leaf in jax.tree.leaves(parameters)):
        return grad(parameters)
    closed, shapes, static = eqx.filter_make_jaxpr(lambda: grad(parameters))()
    jaxpr = closed.jaxpr
    makers = {output: equation for equation in jaxpr.eqns for output in equation.outvars}
    num_gradients = len(jax.tree.leaves(shapes[0]))
    pairs = [_factors_of(output, makers) for output in jaxpr.outvars[:num_gradients]]
    operands = [operand for pair in pairs for operand in pair]

    # The products are still traced, and XLA drops them since nothing reads them.
    wanted = [*jaxpr.outvars, *(operand.variable for operand in operands)]
    values = eval_jaxpr(rewritten(jaxpr.replace(outvars=wanted)), closed.consts)
    outputs = values[: len(jaxpr.outvars)]
    factors = (
        jnp.moveaxis(value, operand.example_axis, 0)
        for value, operand in zip(values[len(outputs) :], operands, strict=True)
    )
    gradients, aux = jax.tree.unflatten(jax.tree.structure(shapes), outputs)
    leaves = [
        Factors(next(factors), next(factors)) if pair else gradient
        for gradient, pair in zip(outputs, pairs, strict=False)
    ]
    _, static_aux = static
    return jax.tree.unflatten(jax.tree.structure(gradients), leaves), eqx.combine(aux, static_aux)


def _factors_of(output: Any, makers: dict[Any, Any]) -> tuple[_Operand, ...]:
    """The left and the right factor, if it is such a product, or else none."""
    if not isinstance(output, Var) or output not in makers or not is_large(output.aval):
        return ()
    equation = makers[output]
    inputs = equation.invars
    if equation.primitive.name == "transpose" and equation.params["permutation"] == (1, 0):
        return _factors_of(inputs[0], makers)[::-1]
    if equation.primitive.name != "dot_general":
        return ()
    (left_axes, right_axes), (batch_axes, _) = equation.params["dimension_numbers"]
    are_matrices = all(len(factor.aval.shape) == 2 for factor in inputs)
    are_alike = all(factor.aval.dtype == equation.outvars[0].aval.dtype for factor in inputs)
    if batch_axes or len(left_axes) != 1 or not (are_matrices and are_alike):
        return ()
    if not 1 < inputs[0].aval.shape[left_axes[0]] <= MOST_EXAMPLES:
        return ()
    return _Operand(inputs[0], left_axes[0]), _Operand(inputs[1], right_axes[0])
