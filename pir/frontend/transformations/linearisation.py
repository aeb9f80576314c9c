"""`vjp` and `jvp`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from pir.autodiff.cotangents import Cotangent
from pir.autodiff.forward_mode import push_forward
from pir.core.building.builder import is_building
from pir.core.building.transactions import atomic
from pir.core.building.value import Value, is_weak
from pir.core.cloning import Cloner
from pir.core.definition.inputs_outputs import Boundary, inputs_of, outputs_of
from pir.core.diagnostics.errors import Error
from pir.core.operation import ops_of
from pir.dialects import pd_op
from pir.dialects.pd_op.elementwise.complex_numbers import conjugate
from pir.dialects.pd_op.support.promotion import convert
from pir.frontend.capture.arguments import Arguments
from pir.frontend.capture.callables import Function, require_callable
from pir.frontend.capture.tracing import as_value, flatten_values, trace_call, users
from pir.frontend.jit import jit
from pir.frontend.transformations.derivatives import (
    as_inputs,
    split_aux,
)
from pir.frontend.transformations.recording import VectorisedRecording
from pir.frontend.trees import Structure, flatten, tree_map
from pir.interpreter.executor.feeds import as_feed


def matching(primals: Sequence[Value], structure: Structure, tree: Any, what: str) -> list[Any]:
    """The leaves of `tree` in the types of `primals`, or None for those that are not floats."""

    def match(primal: Value, leaf: Any) -> Any:
        if not primal.type.is_inexact:
            return None
        value = as_value(leaf, what)
        if value.weak or primal.weak:
            value = convert(value, primal.dtype)
        if value.weak and primal.ndim:
            value = pd_op.expand_as(value, primal)
        if not (primal.type.accepts(value.type) or value.type.accepts(primal.type)):
            raise Error(f"{what} is a {value.type}, where a {primal.type} is needed")
        return value if primal.type.accepts(value.type) else pd_op.reshape_as(value, primal)

    return list(map(match, primals, structure.leaves_of(tree, what, may_be_none=True)))


@atomic
def vjp(function: Function, *args: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`function(*args)`, and a pullback from a gradient of that to a gradient for each argument.

    A pullback can be kept, and called any number of times. With `has_aux` the function returns
    `(result, aux)`, and `vjp` gives `(result, pullback, aux)`.
    """
    require_callable(function, "vjp")
    if not is_building():
        return _compiled_vjp(function, args, has_aux)
    inputs, structure = flatten(chosen := as_inputs(args, "an argument of vjp"))
    with VectorisedRecording(inputs) as recording:
        returned, aux = split_aux(users(function, is_inline=True)(*chosen), has_aux)
        outputs, results = flatten_values(returned, "the function's result")

    @atomic
    def pullback(gradient: Any) -> Any:
        seeds = zip(outputs, matching(outputs, results, gradient, "the pullback's argument"))
        given = [(x, Cotangent(conjugate(seed))) for x, seed in seeds if seed is not None]
        return structure.build(map(conjugate, recording.pull_back(given)))

    result = results.build(outputs)
    return (result, pullback, aux) if has_aux else (result, pullback)


def _compiled_vjp(function: Function, args: tuple[Any, ...], has_aux: bool) -> tuple[Any, ...]:
    """The pullback keeps the program and a copy of the arguments, and runs both passes."""
    args = tree_map(lambda x: x if is_weak(x) else as_feed(x).copy(), args)
    traced = trace_call(function, Arguments(args, {}, lambda place, leaf: False), may_fix=False)
    block = traced.program.block

    def replay(*args: Any) -> Any:
        cloner = Cloner(zip((op.results[0] for op in inputs_of(block)), flatten(args)[0]))
        cloner.copy([op for op in ops_of(block) if not isinstance(op.definition, Boundary)])
        return traced.results.build(cloner[op.operands[0]] for op in outputs_of(block))

    def forward(*args: Any) -> Any:
        result, _, *aux = vjp(replay, *args, has_aux=has_aux)
        return result, aux

    def pull_back(gradient: Any, *args: Any) -> Any:
        return vjp(replay, *args, has_aux=has_aux)[1](gradient)

    backward = jit(pull_back, place=traced.place())
    result, aux = jit(forward, place=traced.place())(*args)
    return (result, lambda gradient: backward(gradient, *args), *aux)


@atomic
def jvp(function: Function, args: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
    """`function(*args)`, and its directional derivative along `tangents`."""
    require_callable(function, "jvp")
    if not (isinstance(args, tuple | list) and isinstance(tangents, tuple | list)):
        raise Error("jvp takes its arguments and tangents as tuples", hint="for one, write (x,)")
    if not is_building():
        pair: tuple[Any, Any] = jit(lambda *both: jvp(function, *both))(args, tangents)
        return pair
    inputs, structure = flatten(chosen := as_inputs(args, "an argument of jvp"))
    seeds = list(zip(inputs, map(Cotangent, matching(inputs, structure, tangents, "a tangent"))))
    with VectorisedRecording(inputs) as recording:
        returned = users(function, is_inline=True)(*chosen)
        outputs, results = flatten_values(returned, "the function's result")
    return results.build(outputs), results.build(push_forward(recording.ops, seeds, outputs))
