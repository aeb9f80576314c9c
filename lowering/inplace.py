"""Letting array kernels update their operand in place."""

from __future__ import annotations

from collections.abc import Iterator

from xdsl.ir import Block, SSAValue

from pir.core.attributes import Literal
from pir.core.builder import Builder, derived_from
from pir.core.operation import Op, ops_of, producer
from pir.core.program import Program
from pir.core.types import tensor_type
from pir.core.value import Value
from pir.dialects import cf, pd_kernel, pd_op
from pir.lowering.buffers import BufferPlan
from pir.lowering.liveness import Liveness
from pir.lowering.pd_op_to_kernel import call_kernel
from pir.lowering.places import Place


def is_fresh(value: SSAValue) -> bool:
    """Whether `value` is an array that its kernel has just allocated."""
    op = producer(value)
    if op is None or op.definition is not pd_kernel.phi_kernel:
        return op is not None and op.definition is pd_kernel.jit_kernel
    definition = op.definition.semantics(op)
    return definition.is_built_in and not definition.is_view


def inplace(program: Program, place: Place) -> None:
    """Mark the updates whose operand is not needed afterwards.

    Loops, branches and stacks pass arrays by reference. So wherever an array enters or leaves a
    buffer that is updated in place, a copy is inserted.
    """
    ops = list(_interpreted(program.block))
    if not any(
        op.definition is pd_kernel.phi_kernel and op.definition.semantics(op).is_update
        for op in ops
    ):
        return

    def owns(value: SSAValue) -> bool:
        op = producer(value)
        is_passed_on = op is None or op.definition in (pd_op.while_, pd_op.if_)
        return tensor_type(value).ndim > 0 and (is_passed_on or is_fresh(value))

    liveness = Liveness(program.block, lambda op: op.definition.semantics(op).is_view)
    plan = BufferPlan(program.block, liveness, owns)
    interpreted = set(ops)
    moves = [move for move in plan.moves if move.op in interpreted]
    updates = [m for m in moves if m.op.definition is pd_kernel.phi_kernel and plan.is_free(m)]
    overwritten = {plan.tenants(move.target) for move in updates}

    def is_overwritten(value: SSAValue) -> bool:
        return any(plan.tenants(root) in overwritten for root in liveness.roots(value))

    copies = [
        (move.op, move.position)
        for move in moves
        if move.op.definition is not pd_kernel.phi_kernel
        and not plan.is_free(move)
        and (is_overwritten(move.source) or is_overwritten(move.target))
    ]
    for op in ops:
        if op.definition is cf.tuple_push:
            copies += [(op, k) for k, x in enumerate(op.operands) if k and is_overwritten(x)]
    for move in updates:
        move.op.attributes["inplace"] = Literal(True)
    for op, position in copies:
        x = Value.of(op.operands[position])
        with Builder.before(op), derived_from(op):
            op.operands[position] = call_kernel(pd_op.assign, [x], [x.type], {}, place).results[0]


def _interpreted(block: Block) -> Iterator[Op]:
    for op in ops_of(block):
        yield op
        if op.definition is not pd_kernel.jit_kernel:
            for inner in op.blocks:
                yield from _interpreted(inner)
