"""Alias sets, by copy coalescing: values share a buffer so that updates and loops need not copy.

while(%x) { ^bb0(%a):
  %b = index_put(%a, ...)   ->   {%x, %a, %b} share a buffer, unless %x is read later
  yield(%more, %b) }
"""

from __future__ import annotations

import bisect
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from xdsl.ir import Block, SSAValue

from pir.core.ir.interfaces import IfLike, LoopLike, RegionBranch
from pir.core.ir.traits import Trait
from pir.core.ir.types import tensor_type
from pir.core.operation import Op, block_of, loop_depth, parent_of, producer, users
from pir.dialects import pd_kernel, pd_op
from pir.lowering.memory.liveness import Liveness, Span, disjoint, overlaps, passes_buffer_on


class Move(NamedTuple):
    """An operand whose contents become those of `target`."""

    op: Op
    position: int
    target: SSAValue

    @property
    def source(self) -> SSAValue:
        return self.op.operands[self.position]


def moves(op: Op) -> Iterator[Move]:
    if op.definition.semantics(op).has(Trait.UPDATE) or passes_buffer_on(op):
        yield Move(op, 0, op.results[0])
    elif op.implements(RegionBranch):
        control = RegionBranch.of(op)
        targets = control.body.args if isinstance(control, LoopLike) else op.results
        for sender in control.senders:
            yield from (Move(sender, k, x) for (k, _), x in zip(control.sent_by(sender), targets))


def updated_whole(op: Op, overwritten: Container[SSAValue]) -> SSAValue | None:
    """The updated buffer of which `op` reads a part. Done lazily, that would force a copy of it."""
    is_only_indexed = all(x.definition is pd_op.index for x in users(op.results[0]))
    if not op.operands or (op.has(Trait.VIEW) and is_only_indexed):
        return None
    whole = op.operands[0]
    while (view := producer(whole)) and view.has(Trait.VIEW) and whole not in overwritten:
        whole = view.operands[0]
    part, total = tensor_type(op.results[0]), tensor_type(whole)
    if part.is_static and total.is_static:
        is_part = part.size < total.size
    else:
        is_part = op.has(Trait.SELECTS) and not op.has(Trait.ELEMENTWISE)
    return whole if is_part and whole in overwritten else None


@dataclass(eq=False)
class AliasSet:
    """Values whose live ranges do not overlap, and which share one buffer."""

    values: list[SSAValue]
    spans: list[Span]  # sorted and disjoint


class BufferPlan:
    """Coalesces the two ends of each move unless they overlap, innermost loops first.

    `owns(value)` says whether a value's memory is this program's to overwrite. If buffers are
    `typed`, a static value shares none with a dynamic one.
    """

    def __init__(
        self,
        block: Block,
        liveness: Liveness,
        owns: Callable[[SSAValue], bool],
        typed: bool = False,
    ) -> None:
        self._liveness = liveness
        self._sets: dict[SSAValue, AliasSet] = {}
        ops = list(pd_kernel.interpreted_ops(block))
        for op in ops:
            if op.implements(LoopLike):
                for arg, result in zip(op.blocks[0].args, op.results):
                    # The result is the variable, even where the yield still reads a view of that.
                    both = AliasSet(
                        [arg, result], disjoint(liveness.spans(arg) + liveness.spans(result))
                    )
                    self._sets[arg] = self._sets[result] = both
        self.moves = [move for op in ops for move in moves(op)]
        for move in sorted(self.moves, key=_priority, reverse=True):
            if typed and move.source.type != move.target.type:
                continue
            if liveness.is_root(move.source) and owns(move.source) and owns(move.target):
                self._merge(move.source, move.target)

    def alias_set(self, value: SSAValue) -> AliasSet:
        if value not in self._sets:
            self._sets[value] = AliasSet([value], disjoint(self._liveness.spans(value)))
        return self._sets[value]

    def is_free(self, move: Move) -> bool:
        """Whether the move was coalesced, so that it needs no copy."""
        return self.alias_set(move.source) is self.alias_set(move.target)

    def _merge(self, first: SSAValue, second: SSAValue) -> None:
        few, many = sorted(
            map(self.alias_set, (first, second)), key=lambda group: len(group.values)
        )
        if few is many or any(overlaps(many.spans, span) for span in few.spans):
            return
        for span in few.spans:
            bisect.insort(many.spans, span)
        many.values += few.values
        self._sets.update(dict.fromkeys(few.values, many))


def _priority(move: Move) -> tuple[int, bool, bool]:
    """A branch that passes a buffer on as it is should not copy it for the sake of the other."""
    owner = parent_of(move.op.parent)
    is_passed_on = (
        bool(owner and owner.implements(IfLike)) and block_of(move.source) is not move.op.parent
    )
    return (
        loop_depth(move.op),
        move.op.definition.semantics(move.op).has(Trait.UPDATE),
        is_passed_on,
    )
