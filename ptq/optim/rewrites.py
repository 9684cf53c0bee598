"""Quicker forms of two operations on large matrices, put into traced programs on a CPU.

Working on the traced program reaches any network and any optax optimiser, and leaves their code as
it is. Only the rounding changes.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import equinox as eqx
import jax
from jax.core import eval_jaxpr
from jax.extend.core import Jaxpr, JaxprEqn
from jaxtyping import Array, Float

T = TypeVar("T")

MOST_EXAMPLES = 16  # With more, a step's time goes on arithmetic and not on moving weights.
_FEWEST_ENTRIES = 2**15  # A smaller matrix stays in the cache.


def is_large(array: Any) -> bool:
    return len(getattr(array, "shape", ())) == 2 and array.size >= _FEWEST_ENTRIES


def rewritten(jaxpr: Jaxpr) -> Jaxpr:
    """The program with a quicker form in place of each operation that has one."""
    equations = []
    for equation in jaxpr.eqns:
        form = _quicker_form(equation)
        if form is not None:
            # Under `jit` the form is one equation, which can take the other's place.
            traced = jax.make_jaxpr(jax.jit(form))(*(operand.aval for operand in equation.invars))
            (call,) = traced.eqns
            equation = call.replace(invars=equation.invars, outvars=equation.outvars)
        equations.append(equation)
    return jaxpr.replace(eqns=equations)


def call_rewritten(function: Callable[[], T]) -> T:
    """`function()`, by its rewritten program."""
    closed, shapes, static = eqx.filter_make_jaxpr(function)()
    arrays = eval_jaxpr(rewritten(closed.jaxpr), closed.consts)
    return eqx.combine(jax.tree.unflatten(jax.tree.structure(shapes), arrays), static)


def _quicker_form(equation: JaxprEqn) -> Callable[[Array, Array], Array] | None:
    if equation.primitive.name not in ("div", "dot_general"):
        return None
    first: Any = equation.invars[0].aval
    second: Any = equation.invars[1].aval
    result: Any = equation.outvars[0].aval
    if not first.dtype == second.dtype == result.dtype == "float32":
        return None
    if equation.primitive.name == "div":
        return _times_reciprocal if is_large(first) and second.ndim == 0 else None

    over_columns = equation.params["dimension_numbers"] == (((1,), (1,)), ((), ()))
    few_rows = first.ndim == 2 and 1 < first.shape[0] <= MOST_EXAMPLES
    return _times_transposed if over_columns and few_rows and is_large(second) else None


def _times_reciprocal(
    matrix: Float[Array, "rows columns"], divisor: Float[Array, ""]
) -> Float[Array, "rows columns"]:
    """Adam's step is bound by the divider, and its bias corrections are two of three divisions."""
    return matrix * (1 / divisor)


def _times_transposed(
    errors: Float[Array, "examples outputs"], weight: Float[Array, "inputs outputs"]
) -> Float[Array, "examples inputs"]:
    """errors · weightᵀ, the backward pass of a layer, with the errors transposed instead.

    XLA would transpose the weights, which takes longer than the product. The barriers keep it from
    turning this form back into that one.
    """
    product = weight @ jax.lax.optimization_barrier(errors.T)
    return jax.lax.optimization_barrier(product).T
