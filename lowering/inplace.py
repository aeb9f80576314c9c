"""Letting array kernels write a result over an operand that is no longer needed."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import Any

from xdsl.ir import SSAValue

from pir.core.builder import Builder, derived_from
from pir.core.operation import Op, producer
from pir.core.passes import register_pass
from pir.core.program import Program
from pir.core.types import DYNAMIC, tensor_type
from pir.core.value import Value
from pir.dialects import cf, pd_op
from pir.dialects.pd_kernel import interpreted_ops, phi_kernel
from pir.lowering.buffers import BufferPlan
from pir.lowering.kernels import takes_out
from pir.lowering.ownership import (
    Ownership,
    hands_on,
    is_call,
    is_fresh,
    is_worth_reusing,
    require_lowered,
)
from pir.lowering.pd_op_to_kernel import select_kernel


@register_pass
def inplace(program: Program, *, skip: Collection[Any] = (), min_bytes: int = 0) -> int:
    """Let kernels overwrite dead operands, but not those in `skip` or under `min_bytes`.

    An update of a part is in place at any size, since that spares a copy of the whole.
    """
    require_lowered(program)
    calls = [op for op in interpreted_ops(program.block) if is_call(op)]
    updates, others = [], []
    for op in calls:
        phi_kernel.mark(op, inplace=(), buffers=())
        if phi_kernel.semantics(op).is_update:
            updates.append(op)
        elif any(is_worth_reusing(x, min_bytes) for x in op.results):
            others.append(op)
    if not (updates or others or skip):
        return 0
    ownership = Ownership(program, skip)
    if updates and _share_updated_buffers(program, ownership):
        ownership = Ownership(program, list(map(Value.of, ownership.skipped)))
    for op in others:
        if takes_out(phi_kernel.key(op)):
            phi_kernel.mark(op, inplace=tuple(_safe_pairs(op, ownership, min_bytes)))
    return sum(len(phi_kernel.pairs(op, "inplace")) for op in calls)


def _safe_pairs(op: Op, ownership: Ownership, min_bytes: int) -> Iterator[tuple[int, int]]:
    declared, liveness = phi_kernel.declared_pairs(op), ownership.liveness
    taken: set[SSAValue] = set()
    for position, candidate in declared:
        result, operand = op.results[position], op.operands[candidate]
        root = _whole_root(operand, ownership)
        if root is None or not taken.isdisjoint((result, root)):
            continue
        # The declaration covers an overlap with this very array, not with another view of it.
        is_safe = all(
            other is operand and (position, k) in declared
            for k, other in enumerate(op.operands)
            if root in liveness.roots(other)
        )
        if (
            is_safe
            and _have_one_size(op, result, operand)
            and is_worth_reusing(result, min_bytes)
            and is_worth_reusing(root, min_bytes)
            and ownership.is_private(root)
            and not liveness.is_live_after(root, op)
        ):
            taken.update((result, root))
            yield position, candidate


def _whole_root(value: SSAValue, ownership: Ownership) -> SSAValue | None:
    """The array of which `value` is all the elements, each once, if there is one."""
    while not ownership.liveness.is_root(value) and (view := producer(value)):
        size, value = tensor_type(value).nbytes, view.operands[0]
        if size == DYNAMIC or size != tensor_type(value).nbytes:
            return None
    return value


def _have_one_size(op: Op, result: SSAValue, operand: SSAValue) -> bool:
    wanted, offered = tensor_type(result), tensor_type(operand)
    if wanted.is_static:
        return wanted.nbytes == offered.nbytes
    if wanted != offered or not phi_kernel.semantics(op).is_elementwise:
        return False
    # A dynamic size may turn out to be 1 and be broadcast, unless nothing else could be larger.
    others = (tensor_type(x).shape for x in op.operands if x is not operand)
    return all(
        size == 1 or own != DYNAMIC
        for shape in others
        for size, own in zip(reversed(shape), reversed(offered.shape))
    )


def _share_updated_buffers(program: Program, ownership: Ownership) -> bool:
    """Mark the updates that can be in place, around loops too. True if that took copies.

    Loops, branches and stacks pass arrays by reference. So wherever an array enters or leaves a
    buffer that is updated in place, a copy is inserted.
    """

    def owns(value: SSAValue) -> bool:
        op = producer(value)
        is_passed_on = op is None or op.definition in (pd_op.while_, pd_op.if_)
        is_writable = tensor_type(value).ndim > 0 and value not in ownership.skipped
        return is_writable and (is_passed_on or is_fresh(value))

    liveness = ownership.liveness
    plan = BufferPlan(program.block, liveness, owns)
    updates = [
        move
        for move in plan.moves
        if is_call(move.op) and plan.is_free(move) and (0, 0) in phi_kernel.declared_pairs(move.op)
    ]
    places = {plan.tenants(move.target): phi_kernel.key(move.op).place for move in updates}

    def overwritten_on(*values: SSAValue) -> str | None:
        homes = (plan.tenants(root) for value in values for root in liveness.roots(value))
        return next((places[home] for home in homes if home in places), None)

    copies = [
        (move.op, move.position, place)
        for move in plan.moves
        if not is_call(move.op)
        and not plan.is_free(move)
        and (place := overwritten_on(move.source, move.target))
    ]
    for op in ownership.ops:
        if op.definition is cf.tuple_push or (is_call(op) and hands_on(op)):
            copies += [(op, k, on) for k, x in enumerate(op.operands) if (on := overwritten_on(x))]
    for move in updates:
        phi_kernel.mark(move.op, inplace=((0, 0),))
    for op, position, place in copies:
        with Builder.before(op), derived_from(op):
            copy = pd_op.assign(Value.of(op.operands[position]))
        select_kernel(copy.op, place)
        op.operands[position] = copy.ssa
    return bool(copies)
