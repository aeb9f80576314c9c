"""Liveness analysis: when each value's memory is in use, through views, branches and loops."""

from __future__ import annotations

import bisect
import sys
from collections import defaultdict
from collections.abc import Callable
from typing import TypeAlias, cast

from xdsl.ir import Block, BlockArgument, SSAValue

from pir.core.definition.inputs_outputs import Output
from pir.core.ir.interfaces import LoopLike
from pir.core.ir.traits import Trait
from pir.core.operation import Op, block_of, ops_of, parent_of, producer, terminator, users
from pir.dialects import cf, pd_kernel
from pir.dialects.pd_op.shape.layout import ShapedLike

# From one instant up to, but not including, another.
Span: TypeAlias = tuple[int, int]


def disjoint(spans: list[Span]) -> list[Span]:
    """The same instants, as spans that are sorted and disjoint."""
    merged: list[Span] = []
    for start, stop in sorted(spans):
        if merged and start <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(stop, merged[-1][1]))
        elif start < stop:
            merged.append((start, stop))
    return merged


def overlaps(spans: list[Span], span: Span) -> bool:
    """`spans` are sorted and disjoint."""
    following = bisect.bisect_left(spans, (span[1],))
    return following > 0 and spans[following - 1][1] > span[0]


class Liveness:
    """Numbers the ops in program order. An op reads at its instant and writes at the next.

    `refers(op)` says whether the result of `op` has no memory of its own and reads that of its
    operands instead: a view, or a formula that is evaluated where it is used. Values that do have
    memory are called roots. Where a value `keeps_shape` without its memory, reading that is no use.
    """

    def __init__(
        self,
        block: Block,
        refers: Callable[[Op], bool] = lambda op: False,
        keeps_shape: bool = False,
    ) -> None:
        self._refers, self._keeps_shape = refers, keeps_shape
        self._clock = 0
        self._instant: dict[Op, int] = {}
        self._start: dict[Block, int] = {}
        # For each alias, its roots, and whether it reads each only at its own element's position.
        self._roots: dict[SSAValue, dict[SSAValue, bool]] = {}
        # For each root, who reads it, and whether that op may overwrite it while doing so.
        self._readers: defaultdict[SSAValue, list[tuple[Op, bool]]] = defaultdict(list)
        self._disjoint_spans: dict[SSAValue, list[Span]] = {}
        self._number(block)

    def _number(self, block: Block) -> None:
        self._start[block] = self._clock - 1
        for op in ops_of(block):
            self._instant[op] = self._clock
            self._clock += 2
            reads: dict[SSAValue, bool] = {}
            unread = op.definition.shape_only(op) if self._keeps_shape else ()
            for position, operand in enumerate(op.operands):
                in_step = _reads_in_step(op, position)
                for root, is_aligned in (
                    self.roots(operand).items() if position not in unread else ()
                ):
                    reads[root] = reads.get(root, True) and is_aligned and in_step
            for root, may_overwrite in reads.items():
                self._readers[root].append((op, may_overwrite))
            if self._refers(op):
                self._roots[op.results[0]] = reads
            for inner in op.blocks if op.definition is not pd_kernel.jit_kernel else ():
                self._clock += 1  # so that a branch starts after the previous one's last write
                self._number(inner)

    def instant(self, op: Op) -> int:
        return self._instant[op]

    def roots(self, value: SSAValue) -> dict[SSAValue, bool]:
        return self._roots.get(value, {value: True})

    def is_root(self, value: SSAValue) -> bool:
        return value not in self._roots

    def written(self, block: Block) -> int:
        """When a region writes what it yields."""
        return self._instant[terminator(block)] + 1

    def _writes(self, root: SSAValue) -> list[int]:
        source = producer(root)
        if source is None:
            return [self._start[cast(BlockArgument, root).block]]
        if source.regions and source.definition is not pd_kernel.jit_kernel:
            return [self.written(block) for block in source.blocks]
        return [self._instant[source] + 1]

    def birth(self, root: SSAValue) -> int:
        """When `root` is written, on the path that does so last."""
        return self._writes(root)[-1]

    def spans(self, root: SSAValue) -> list[Span]:
        """When the memory of `root` is in use. The spans may overlap."""
        defining_block, writes = block_of(root), self._writes(root)
        spans = [(write, write + 1) for write in writes]
        for op, may_overwrite in self._readers.get(root, ()):
            stop = self._instant[op] + (1 if may_overwrite else 2)
            if isinstance(op.definition, Output):  # it is returned when the run ends
                stop = sys.maxsize
            inside: list[Span] = []
            while op.parent is not defining_block:
                block = cast(Block, op.parent)
                op = cast(Op, parent_of(block))
                if op.implements(LoopLike):  # the next iteration reads it again
                    inside, stop = [], self.written(block) + 1
                else:  # the other branch does not need it
                    inside.append((self._start[block], stop))
                    stop = self._instant[op] + 1
            spans += [*inside, (writes[-1], stop)]
        return spans

    def is_live_after(self, root: SSAValue, op: Op) -> bool:
        """Whether anything may read `root` once `op` is done, in a later iteration too."""
        if root not in self._disjoint_spans:
            self._disjoint_spans[root] = disjoint(self.spans(root))
        after = self._instant[op] + 2
        return overlaps(self._disjoint_spans[root], (after, after + 1))

    def last_reader(self, root: SSAValue) -> Op | None:
        """The op, in the block that defines `root`, after which nothing reads it."""
        if root not in self._readers:
            return None
        op = self._readers[root][-1][0]
        while op.parent is not block_of(root):
            op = cast(Op, parent_of(op.parent))
        return op


def passes_buffer_on(op: Op) -> bool:
    """For an op in native code such as `expand_as`, which mostly finds nothing to change.

    If its result is updated or carried, it should be in the buffer of its operand.
    """
    if not isinstance(op.definition, ShapedLike) or op.operands[0].type != op.results[0].type:
        return False
    return any(
        user.regions
        or (user.has(Trait.TERMINATOR) and cf.owner_of(user).definition is not pd_kernel.jit_kernel)
        or (
            user.operands[0] is op.results[0] and (user.has(Trait.UPDATE) or passes_buffer_on(user))
        )
        for user in users(op.results[0])
    )


def _reads_in_step(op: Op, position: int) -> bool:
    """Whether `op` is done with each element of this operand before it writes that element."""
    definition = op.definition.semantics(op)
    if definition.has(Trait.ELEMENTWISE):
        return op.operands[position].type == op.results[0].type
    if definition.has(Trait.UPDATE) or passes_buffer_on(op):
        return position == 0
    return definition.has(Trait.TERMINATOR) or definition.interface is not None
