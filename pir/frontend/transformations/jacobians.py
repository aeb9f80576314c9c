"""Jacobians: a batch of `vjp`s, one for each row, or of `jvp`s, one for each column."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import partial
from itertools import accumulate
from typing import Any

from pir.autodiff.cotangents import Cotangent
from pir.autodiff.forward_mode import push_forward
from pir.autodiff.pullback import Recording
from pir.batching.batcher import batch
from pir.core.building.value import Value
from pir.core.cloning import Cloner
from pir.core.diagnostics.errors import Error
from pir.dialects import pd_op
from pir.dialects.pd_op.elementwise.complex_numbers import conjugate
from pir.frontend.capture.callables import Function
from pir.frontend.capture.tracing import flatten_values
from pir.frontend.transformations.derivatives import (
    flatten_inputs,
    of_arguments,
    per_argnums,
    split_aux,
)
from pir.frontend.transformations.recording import VectorisedRecording
from pir.frontend.trees import tree_map


def _one_hot(positions: Value, like: Value) -> Cotangent:
    """It leaves the other elements out, as a subscript would."""
    picked = pd_op.positions(like) == positions
    return Cotangent(picked.astype(like.dtype), picked)


def by_rows(recording: Recording, output: Value) -> list[Value]:
    """The Jacobian of `output` by each input."""

    def row(position: Sequence[Value]) -> list[Value]:
        return recording.pull_back([(output, _one_hot(position[0], output))])

    stacked = batch(row, [pd_op.arange(output.size)])
    return [x.reshape((*output.shape, *x.shape[1:])) for x in stacked]


def _by_columns(recording: Recording, outputs: Sequence[Value]) -> list[list[Value]]:
    inputs = recording.inputs
    *starts, count = accumulate((x.size for x in inputs), initial=0)

    def column(position: Sequence[Value]) -> list[Value]:
        seeds = [(x, _one_hot(position[0] - start, x)) for x, start in zip(inputs, starts)]
        copies = (cloner := Cloner()).copy(recording.ops)
        return push_forward(copies, seeds, [cloner[x] for x in outputs])

    def block(stacked: Value, x: Value, start: int) -> Any:
        columns = stacked[start : start + x.size].transpose(*range(1, stacked.ndim), 0)
        return columns.reshape((*stacked.shape[1:], *x.shape))

    stacks = batch(column, [pd_op.arange(count)])
    return [list(map(partial(block, stacked), inputs, starts)) for stacked in stacks]


def _jacobian(name: str, function: Function, argnums: Any, has_aux: bool) -> Function:
    def derive(of_chosen: Function, chosen: Any) -> Any:
        inputs, structure = flatten_inputs(chosen)
        with VectorisedRecording(inputs) as recording:
            returned, aux = split_aux(of_chosen(*chosen), has_aux)
            outputs, results = flatten_values(returned, "the function's result")
        for x in (*inputs, *outputs):
            if not (x.type.is_static and x.type.is_inexact):
                raise Error(f"a Jacobian needs floats of static shape, not a {x.type}")

        def by_argument(blocks: Iterable[Value]) -> Any:
            return per_argnums(structure.build(blocks), argnums)

        def rows(output: Value) -> Any:
            return by_argument(map(conjugate, by_rows(recording, output)))

        if _is_forward(name, inputs, outputs):
            jacobians = results.build(map(by_argument, _by_columns(recording, outputs)))
        else:
            jacobians = tree_map(rows, results.build(outputs))  # its path tags any collectives
        return (jacobians, aux) if has_aux else jacobians

    return of_arguments(name, function, argnums, derive)


def _is_forward(name: str, inputs: Sequence[Value], outputs: Sequence[Value]) -> bool:
    """A row is the gradient of a real number, and a column the derivative by one."""
    has_rows, has_columns = (all(x.type.is_float for x in side) for side in (outputs, inputs))
    is_tall = sum(x.size for x in inputs) < sum(x.size for x in outputs)
    is_forward = (
        has_columns and (is_tall or not has_rows) if name == "jacobian" else name == "jacfwd"
    )
    if not (has_columns if is_forward else has_rows):
        side = "arguments" if is_forward else "results"
        raise Error(f"{name} needs real {side} here", hint="use their real and imaginary parts")
    return is_forward


def jacobian(function: Function, argnums: Any = 0, has_aux: bool = False) -> Function:
    """For each result and each argument in `argnums`, an array of shape `(*result, *argument)`.

    It is `jacfwd` if the results have more elements than those arguments, and otherwise `jacrev`.
    """
    return _jacobian("jacobian", function, argnums, has_aux)


def jacfwd(function: Function, argnums: Any = 0, has_aux: bool = False) -> Function:
    """`jacobian` in forward mode, whose cost grows with the elements of the arguments."""
    return _jacobian("jacfwd", function, argnums, has_aux)


def jacrev(function: Function, argnums: Any = 0, has_aux: bool = False) -> Function:
    """`jacobian` in reverse mode, whose cost grows with the elements of the results."""
    return _jacobian("jacrev", function, argnums, has_aux)


def hessian(function: Function, argnums: Any = 0) -> Function:
    """The second derivatives: the Jacobian of the Jacobian."""
    return jacobian(jacobian(function, argnums), argnums)
