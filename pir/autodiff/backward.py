"""`append_backward`: gradients for a program that is built op by op."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import takewhile
from typing import Any

from xdsl.ir import Block

from pir.autodiff.activity import Activity
from pir.autodiff.cotangents import Cotangent
from pir.autodiff.reverse_mode import backpropagate
from pir.core.building.builder import Builder, current_builder, is_building
from pir.core.building.notebook_cells import open_for_cell
from pir.core.building.transactions import atomic, prune, transaction
from pir.core.building.value import Value, handles
from pir.core.definition.inputs_outputs import inputs_of
from pir.core.diagnostics.errors import Error
from pir.core.diagnostics.location import user_frame
from pir.core.ir.types import TensorType
from pir.core.operation import block_of, ops_of, parent_of
from pir.core.support.gc_pause import gc_paused
from pir.core.verifier import verify_ops
from pir.dialects import pd_op
from pir.dialects.pd_op.elementwise.complex_numbers import conjugate


class Gradients(dict[Value, Value]):
    """Maps a value to its gradient, whose `.op` is the op that produces it."""

    def __missing__(self, value: Value) -> Value:
        if isinstance(value, Value) and parent_of(block_of(value.ssa)):
            raise KeyError(
                f"{value!r} lies inside a loop or branch, so it has a gradient only while that "
                "runs: ask for a value that goes in or comes out"
            )
        raise KeyError(
            f"{value!r} has no gradient: the loss does not reach it, or no_grad stops it"
        )


def _as_values(values: Any, what: str) -> list[Value]:
    listed = (
        list(values)
        if isinstance(values, Iterable) and not isinstance(values, Value | str)
        else [values]
    )
    for value in listed:
        if not isinstance(value, Value):
            raise Error(f"{what} takes values of the program, not {value!r:.60}")
    return listed


def _require_float(value: Value, what: str, kinds: str = "f") -> None:
    if not (isinstance(value.type, TensorType) and value.dtype.kind in kinds):
        raise Error(f"{what} must be a float tensor, not {value.type}", hint="cast it to a float")


@atomic
@gc_paused()
def append_backward(
    loss: Value, wrt: Iterable[Value] | None = None, no_grad: Iterable[Value] = ()
) -> Gradients:
    """Add the ops that compute the gradient of `sum(loss)`, and map values to their gradients.

    `wrt` defaults to all float data and parameters; the values between them and the loss are in
    the map too. One that is listed in `wrt` but that the loss does not depend on gets zeros. No
    gradient flows to or through a value in `no_grad`.
    """
    (loss,) = _as_values([loss], "the loss")
    _require_float(loss, "the loss")
    if not is_building() and (block := block_of(loss.ssa)):
        open_for_cell(block, user_frame())  # which may take the loss out of the program
    block = block_of(loss.ssa)
    if block is None:
        raise Error("the loss is no longer part of a program", hint="run its cell again")
    if parent_of(block) or (is_building() and parent_of(current_builder().block)):
        raise Error(
            "append_backward works at the top level of a program",
            hint="inside a loop or branch, use pir.grad",
        )
    with current_builder() if is_building() else Builder(block) as builder:
        builder.require_visible(loss.ssa)
        ops = list(takewhile(lambda op: op is not builder.next_op, ops_of(block)))
        verify_ops(ops)
        listed = [] if wrt is None else _as_values(wrt, "wrt")
        for value in listed:
            _require_float(value, "a value in wrt", "fc")
            builder.require_visible(value.ssa)
        blocked = {value.ssa for value in _as_values(no_grad, "no_grad")}
        inputs = _program_inputs(block) if wrt is None else listed

        activity = Activity(ops, [x.ssa for x in inputs], [loss.ssa], blocked)
        with transaction() as built:
            seeds = [(loss, Cotangent(pd_op.ones_like(loss)))] if loss.ssa in activity else []
            grads = backpropagate(ops, seeds, activity)
            reached = [x for op in ops for x in op.results if x in grads and x in activity]
            asked = [x.ssa for x in listed if x.ssa not in blocked]
            gradients = {Value.of(x): conjugate(grads.rounded(x)) for x in (*reached, *asked)}
        prune(built, [x.ssa for x in gradients.values()])
        return Gradients(gradients)


def _program_inputs(block: Block) -> list[Value]:
    return handles(op.results[0] for op in inputs_of(block))
