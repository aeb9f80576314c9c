"""In-place rewriting (`inplace`): an array kernel writes its result over a dead operand.

It lowers the peak, and lets an update skip the copy of its whole array. `inplace` pairs a result
with the operand that it overwrites.

    %0 = exp(%x)          %0 = exp(%x)                          // a feed is never overwritten
    %1 = sin(%0)     ->   %1 = sin(%0) {inplace = [[0, 0]]}
"""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable, Iterator
from itertools import zip_longest
from typing import Any

from xdsl.ir import SSAValue

from pir.core.building.builder import Builder, derived_from
from pir.core.building.value import Value
from pir.core.ir.interfaces import RegionBranch
from pir.core.ir.traits import Trait
from pir.core.ir.types import DYNAMIC, tensor_type
from pir.core.operation import Op, producer, set_operand
from pir.core.program import Program
from pir.core.rewrite.passes import register_pass
from pir.dialects import cf, pd_op
from pir.dialects.pd_kernel import interpreted_ops, phi_kernel
from pir.lowering.kernels.registry import takes_out
from pir.lowering.kernels.selection import select_kernel
from pir.lowering.memory.alias_sets import BufferPlan
from pir.lowering.memory.ownership import (
    Ownership,
    is_call,
    is_fresh,
    is_worth_reusing,
    lets_escape,
    require_lowered,
    whole_root,
)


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
        if phi_kernel.semantics(op).has(Trait.UPDATE):
            updates.append(op)
        elif any(is_worth_reusing(x, min_bytes) for x in op.results):
            others.append(op)
    if not (updates or others or skip):
        return 0
    ownership = Ownership(program, skip)
    if updates and _share_updated_buffers(program, ownership):
        ownership = Ownership(program, list(map(Value.of, ownership.skipped)))
    shapes = _Shapes(others)
    for op in others:
        if takes_out(phi_kernel.key(op)):
            phi_kernel.mark(op, inplace=tuple(_safe_pairs(op, ownership, shapes, min_bytes)))
    return sum(len(phi_kernel.pairs(op, "inplace")) for op in calls)


def _safe_pairs(
    op: Op, ownership: Ownership, shapes: _Shapes, min_bytes: int
) -> Iterator[tuple[int, int]]:
    declared, liveness = phi_kernel.declared_pairs(op), ownership.liveness
    taken: set[SSAValue] = set()
    for position, candidate in declared:
        result, operand = op.results[position], op.operands[candidate]
        root = whole_root(operand)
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
            and shapes.have_equal_bytes(result, operand)
            and is_worth_reusing(result, min_bytes)
            and is_worth_reusing(root, min_bytes)
            and ownership.is_private(root)
            and not liveness.is_live_after(root, op)
        ):
            taken.update((result, root))
            yield position, candidate


class _Shapes:
    """Shapes in which two dynamic sizes compare equal only if they are in every run."""

    def __init__(self, calls: Iterable[Op]) -> None:
        self._known: dict[SSAValue, list[Hashable]] = {}
        for op in (op for op in calls if phi_kernel.semantics(op).has(Trait.ELEMENTWISE)):
            if tensor_type(op.results[0]).is_static:
                continue
            shape = self._known[op.results[0]] = self._of(op.results[0])
            meeting = zip_longest(*(reversed(self._of(x)) for x in op.operands), fillvalue=1)
            for axis, sizes in enumerate(meeting, start=1):
                # Of two dynamic sizes, either may turn out to be 1 and be broadcast.
                if len(larger := set(sizes) - {1}) == 1:
                    shape[-axis] = larger.pop()

    def _of(self, value: SSAValue) -> list[Hashable]:
        sizes = enumerate(tensor_type(value).shape)
        return self._known.get(value) or [(value, k) if n == DYNAMIC else n for k, n in sizes]

    def have_equal_bytes(self, result: SSAValue, operand: SSAValue) -> bool:
        wanted, offered = tensor_type(result), tensor_type(operand)
        if wanted.is_static:
            return wanted.nbytes == offered.nbytes
        return wanted == offered and self._of(result) == self._of(operand)


def _share_updated_buffers(program: Program, ownership: Ownership) -> bool:
    """Mark the updates that can be in place, around loops too. True if that took copies.

    Loops, branches and stacks pass arrays by reference. So wherever an array enters or leaves a
    buffer that is updated in place, a copy is inserted.
    """

    def owns(value: SSAValue) -> bool:
        op = producer(value)
        is_forwarded = op is None or op.implements(RegionBranch)
        is_writable = tensor_type(value).ndim > 0 and value not in ownership.skipped
        return is_writable and (is_forwarded or is_fresh(value))

    liveness = ownership.liveness
    plan = BufferPlan(program.block, liveness, owns)
    updates = [
        move
        for move in plan.moves
        if is_call(move.op) and plan.is_free(move) and (0, 0) in phi_kernel.declared_pairs(move.op)
    ]
    places = {plan.alias_set(move.target): phi_kernel.key(move.op).place for move in updates}

    def overwritten_on(*values: SSAValue) -> str | None:
        sets = (plan.alias_set(root) for value in values for root in liveness.roots(value))
        return next((places[aliases] for aliases in sets if aliases in places), None)

    copies = [
        (move.op, move.position, place)
        for move in plan.moves
        if not is_call(move.op)
        and not plan.is_free(move)
        and (place := overwritten_on(move.source, move.target))
    ]
    for op in ownership.ops:
        if op.definition is cf.tuple_push or (is_call(op) and lets_escape(op)):
            copies += [(op, k, on) for k, x in enumerate(op.operands) if (on := overwritten_on(x))]
    for move in updates:
        phi_kernel.mark(move.op, inplace=((0, 0),))
    for op, position, place in copies:
        with Builder.before(op), derived_from(op):
            copy = pd_op.assign(Value.of(op.operands[position]))
        select_kernel(copy.op, place)
        set_operand(op, position, copy.ssa)
    return bool(copies)
