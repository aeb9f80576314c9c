"""Derivatives of Python functions."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pir.autodiff.cotangents import Cotangent
from pir.core.building.builder import state
from pir.core.building.transactions import atomic
from pir.core.building.value import Value
from pir.core.diagnostics.errors import Error
from pir.core.ir.types import as_ints
from pir.dialects import pd_op
from pir.dialects.pd_op.elementwise.complex_numbers import conjugate
from pir.frontend.capture.arguments import is_numeric, positions_among
from pir.frontend.capture.callables import Function, require_callable
from pir.frontend.capture.tracing import as_value, as_weak_as, users
from pir.frontend.jit import Jitted
from pir.frontend.transformations.recording import VectorisedRecording
from pir.frontend.trees import Structure, flatten_only, tree_map


def stop_gradient(tree: Any) -> Any:
    """The same values, with no gradient flowing back through them."""

    def stopped(leaf: Any) -> Any:
        return as_weak_as(pd_op.stop_gradient(leaf), leaf) if isinstance(leaf, Value) else leaf

    return tree_map(stopped, tree)


def as_inputs(tree: Any, what: str) -> Any:
    """Copies of the values, so that a derivative does not count other uses of the originals."""

    def as_input(leaf: Any) -> Any:
        if isinstance(leaf, str) and leaf is not tree:  # such as the name in a dataclass
            return leaf
        value = as_value(leaf, what)
        if not value.type.is_inexact:
            path = "".join(f"[{step!r}]" for step in state.tree_path)
            raise Error(
                f"{what}{path} is {value.dtype}, but only floats have derivatives",
                hint="write 2.0 for 2, or convert an array with astype(float)",
            )
        return as_weak_as(pd_op.assign(value), value)

    return tree_map(as_input, tree)


def flatten_inputs(chosen: Any) -> tuple[list[Value], Structure]:
    return flatten_only(chosen, lambda leaf: isinstance(leaf, Value))


def split_aux(returned: Any, has_aux: bool) -> tuple[Any, Any]:
    if not has_aux:
        return returned, None
    if not isinstance(returned, tuple | list) or len(returned) != 2:
        raise Error("with has_aux=True the function must return a pair (result, aux)")
    return returned[0], returned[1]


def of_arguments(
    name: str, function: Function, argnums: Any, derive: Callable[[Function, tuple[Any, ...]], Any]
) -> Function:
    """A function that calls `derive(f, chosen)`, where `f` takes only those in `argnums`."""
    require_callable(function, name)
    numbers = as_ints(argnums, "argnums")

    @atomic
    @functools.wraps(function, updated=())
    def derived(*args: Any, **kwargs: Any) -> Any:
        positions = positions_among(len(args), numbers, "argnums")

        def of_chosen(*chosen: Any) -> Any:
            given = dict(zip(positions, chosen))
            arguments = (given.get(k, x) for k, x in enumerate(args))
            return users(function, is_inline=True)(*arguments, **kwargs)

        return derive(of_chosen, tuple(as_inputs(args[k], f"argument {k}") for k in positions))

    return compiled_outside_traces(derived)


def compiled_outside_traces(function: Function) -> Function:
    """`jit` with Python's integers and bools static, so the function can use them as untraced."""
    return Jitted(function, native=True, place=None, rule=_is_static)


def _is_static(place: int | str, leaf: Any) -> bool:
    return type(leaf) in (int, bool) or not is_numeric(leaf)


def _value_and_grad(function: Function, chosen: Any, argnums: Any, has_aux: bool) -> Any:
    inputs, structure = flatten_inputs(chosen)
    with VectorisedRecording(inputs) as recording:
        returned, aux = split_aux(function(*chosen), has_aux)
        if isinstance(returned, tuple | list | dict | None):
            raise Error(
                f"the function must return one float, not a {type(returned).__name__}",
                hint="to return more beside it, pass has_aux=True",
            )
        loss = as_value(returned, "the function's result")
    if not loss.type.is_float or loss.size != 1:
        raise Error(
            f"the function must return one float, not a {loss.type}",
            hint="sum its result, or use pir.vjp or pir.jacobian",
        )
    pulled = recording.pull_back([(loss, Cotangent(pd_op.ones_like(loss)))])
    grads = structure.build(map(conjugate, pulled))
    return ((loss, aux) if has_aux else loss), per_argnums(grads, argnums)


def per_argnums(results: Sequence[Any], argnums: Any) -> Any:
    return results if np.iterable(argnums) else results[0]


def value_and_grad(function: Function, argnums: Any = 0, has_aux: bool = False) -> Function:
    """Like `grad`, but giving `(value, gradient)`, or with `has_aux` `((value, aux), gradient)`."""
    derive = functools.partial(_value_and_grad, argnums=argnums, has_aux=has_aux)
    return of_arguments("value_and_grad", function, argnums, derive)


def grad(function: Function, argnums: Any = 0, has_aux: bool = False) -> Function:
    """The gradient of a function that returns one float, with respect to `argnums`.

    With `has_aux` the function returns `(float, aux)`, and its gradient `(gradient, aux)`. The
    gradient by a complex `x + iy` is `df/dx + i df/dy`, so a step against it lowers the result.
    """

    def derive(of_chosen: Function, chosen: Any) -> Any:
        value, grads = _value_and_grad(of_chosen, chosen, argnums, has_aux)
        return (grads, value[1]) if has_aux else grads

    return of_arguments("grad", function, argnums, derive)
