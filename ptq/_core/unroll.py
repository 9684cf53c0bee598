"""Unrolling the short loops in another package's function."""

from collections.abc import Callable
from typing import Any

import jax
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun

_LONGEST = 32  # Longer loops stay, since unrolling lengthens compilation.


def unrolled(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function` of pytrees of arrays, with every short `scan` in it written out.

    A GPU launches the kernels of a loop's body at each turn. Without the loop, they can fuse.
    """

    def call(*args: Any) -> Any:
        program, shapes = jax.make_jaxpr(function, return_shape=True)(*args)
        results = jaxpr_as_fun(_unroll(program))(*jax.tree.leaves(args))
        return jax.tree.unflatten(jax.tree.structure(shapes), results)

    return call


def _unroll(program: ClosedJaxpr) -> ClosedJaxpr:
    equations = []
    for equation in program.jaxpr.eqns:
        params = dict(equation.params)
        name = equation.primitive.name
        if name in ("scan", "jit"):
            params["jaxpr"] = _unroll(params["jaxpr"])
        if name == "scan" and 1 < params["length"] <= _LONGEST:
            params["unroll"] = params["length"]
        equations.append(equation.replace(params=params))
    return ClosedJaxpr(program.jaxpr.replace(eqns=equations), program.consts)
