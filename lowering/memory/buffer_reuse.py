"""Buffer reuse (`memory_optimize`): a linear scan that gives dead values' buffers to new ones.

It saves allocations and page faults, and never raises the peak. `buffers` pairs a result with the
number of its buffer.

    %0 = exp(%x)                %0 = exp(%x) {buffers = [[0, 0]]}
    %1 = matmul(%0, %x)    ->   %1 = matmul(%0, %x)
    %2 = tanh(%1)               %2 = tanh(%1) {buffers = [[0, 0]]}
"""

from __future__ import annotations

import bisect
import heapq
import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, cast

import numpy as np
from xdsl.ir import Block, OpResult, SSAValue

from pir.core.definition.inputs_outputs import Input
from pir.core.ir.interfaces import IfLike, RegionBranch
from pir.core.ir.types import DYNAMIC, Array, TensorType, tensor_type
from pir.core.operation import Op, block_of, producer
from pir.core.program import Program
from pir.core.rewrite.passes import register_pass
from pir.dialects.pd_kernel import interpreted_ops, phi_kernel, place_of
from pir.lowering.kernels.registry import takes_out
from pir.lowering.memory.ownership import (
    Ownership,
    is_call,
    is_fresh,
    is_worth_reusing,
    require_lowered,
)
from pir.lowering.places import CPUPlace


class Size(NamedTuple):
    """`nbytes` times the product of `growth` dynamic sizes. Only equal growths are comparable."""

    growth: int
    nbytes: int

    @classmethod
    def of(cls, kind: TensorType) -> Size:
        fixed = math.prod(size for size in kind.shape if size != DYNAMIC)
        return cls(kind.shape.count(DYNAMIC), fixed * kind.dtype.itemsize)


@dataclass(eq=False)
class LiveRange:
    """The live range of a value and of those that overwrite it in place."""

    values: list[SSAValue]
    size: Size
    start: int
    stop: int


@dataclass(eq=False)
class Buffer:
    """Memory that is allocated for its first live range, and freed after the last."""

    size: Size
    ranges: list[LiveRange] = field(default_factory=list)

    @property
    def start(self) -> int:
        return self.ranges[0].start

    @property
    def stop(self) -> int:
        return self.ranges[-1].stop


def live_ranges(ownership: Ownership, min_bytes: int = 0) -> list[LiveRange]:
    """Sorted by start. A loop variable counts as its start, argument, next value and result."""
    liveness, range_of = ownership.liveness, dict[SSAValue, LiveRange]()
    for value in (x for op in ownership.ops for x in _defined_by(op)):
        if not (is_worth_reusing(value, min_bytes) and liveness.is_root(value)):
            continue
        start, stop = liveness.birth(value), max(stop for _, stop in liveness.spans(value))
        if (op := producer(value)) and not op.implements(RegionBranch):
            start -= 1  # a result is allocated while the op still reads; control flow only forwards
        if (reader := liveness.last_reader(value)) and reader.implements(IfLike):
            stop = max(stop, liveness.written(reader.blocks[-1]))  # no branch frees it
        merged = LiveRange([], Size.of(tensor_type(value)), start, stop)
        if (overwritten := _overwritten_by(value)) is not None:
            merged = range_of.get(next(iter(liveness.roots(overwritten))), merged)
        merged.values.append(value)
        merged.stop, range_of[value] = max(merged.stop, stop), merged
    return sorted(dict.fromkeys(range_of.values()), key=lambda live: live.start)


def _defined_by(op: Op) -> Sequence[SSAValue]:
    if isinstance(op.definition, Input):
        return ()
    return (*op.blocks[0].args, *op.results) if op.implements(RegionBranch) else op.results


def _overwritten_by(value: SSAValue) -> SSAValue | None:
    op = producer(value)
    if op is None or not is_call(op):
        return None
    position = dict(phi_kernel.pairs(op, "inplace")).get(cast(OpResult, value).index)
    return None if position is None else op.operands[position]


def bytes_in_use(users: Sequence[LiveRange | Buffer], origin: int, end: int) -> Array:
    """For each instant from `origin` up to `end`. Python's integers, as sums may pass 64 bits."""
    changes = np.zeros(end - origin + 1, object)
    for user in users:
        changes[user.start - origin] += user.size.nbytes
        changes[min(user.stop, end) - origin] -= user.size.nbytes
    return changes.cumsum()


class _Pool:
    """Assigns buffers to the live ranges of one block and one growth.

    Holding a dead buffer, or lending one that is too large, never takes more memory than these
    ranges need at their peak anyway.
    """

    def __init__(self, ownership: Ownership, peers: Sequence[LiveRange]) -> None:
        self._ownership = ownership
        self._origin = peers[0].start
        self._needed = bytes_in_use(peers, self._origin, peers[-1].start + 1).astype(float)
        self._budget = self._needed.max()
        self._held = self._wasted = 0
        self._free: list[Buffer] = []  # by size
        self._occupied: list[tuple[int, int, Buffer]] = []  # a heap, by the end of the live range
        self.buffers: list[Buffer] = []

    def admit(self, live: LiveRange) -> None:
        self._release_until(live.start)
        buffer = self._reuse(live) or self._allocate(live.size)
        buffer.ranges.append(live)
        self._wasted += buffer.size.nbytes - live.size.nbytes
        heapq.heappush(self._occupied, (live.stop, id(buffer), buffer))

    def drain(self, instant: int) -> None:
        """Free all dead buffers before a loop, branch or native call, which allocates too."""
        self._release_until(instant)
        self._held -= sum(buffer.size.nbytes for buffer in self._free)
        self._free.clear()

    def _release_until(self, instant: int) -> None:
        while self._occupied and self._occupied[0][0] <= instant:
            self._release(heapq.heappop(self._occupied)[-1])

    def _release(self, buffer: Buffer) -> None:
        last = buffer.ranges[-1]
        self._wasted -= buffer.size.nbytes - last.size.nbytes
        if self._is_pooled(last) and all(map(self._ownership.is_private, last.values)):
            bisect.insort(self._free, buffer, key=lambda x: (x.size, x.stop, x.start))
        else:
            self._held -= buffer.size.nbytes

    def _is_pooled(self, live: LiveRange) -> bool:
        first = live.values[0]
        return is_fresh(first) and is_call(cast(Op, first.owner)) and not _overwritten_by(first)

    def _reuse(self, live: LiveRange) -> Buffer | None:
        position = bisect.bisect_left(self._free, live.size, key=lambda buffer: buffer.size)
        if position == len(self._free) or not self._is_pooled(live):
            return None
        if not takes_out(phi_kernel.key(cast(Op, live.values[0].owner))):
            return None
        spare = self._free[position].size.nbytes - live.size.nbytes
        escapes = not self._ownership.escaping.isdisjoint(live.values)
        if escapes and (spare or live.size.growth):  # it would keep the excess alive
            return None
        meanwhile = self._needed[live.start - self._origin : live.stop - self._origin]
        if spare and meanwhile.max() + self._wasted + spare > self._budget:
            return None
        return self._free.pop(position)

    def _allocate(self, size: Size) -> Buffer:
        self._held += size.nbytes
        while self._free and self._held > self._budget:
            self._held -= self._free.pop().size.nbytes
        self.buffers.append(Buffer(size))
        return self.buffers[-1]


def plan_buffers(ownership: Ownership, min_bytes: int) -> list[Buffer]:
    """Best fit: each live range takes the smallest dead buffer of its block, or a new one."""
    groups: defaultdict[tuple[Block | None, int, str], list[LiveRange]] = defaultdict(list)
    for live in live_ranges(ownership, min_bytes):
        first = live.values[0]
        place = ((op := producer(first)) and place_of(op)) or CPUPlace.kind
        groups[block_of(first), live.size.growth, place].append(live)
    barriers: defaultdict[Block | None, list[int]] = defaultdict(list)
    for op in ownership.ops:
        if op.regions:
            barriers[op.parent].append(ownership.liveness.instant(op))
    buffers = []
    for (block, _, _), peers in groups.items():
        pool, ahead = _Pool(ownership, peers), barriers[block][::-1]
        for live in peers:
            while ahead and ahead[-1] <= live.start:
                pool.drain(ahead.pop())
            pool.admit(live)
        buffers += pool.buffers
    return sorted(buffers, key=lambda buffer: buffer.start)


@register_pass
def memory_optimize(program: Program, *, skip: Collection[Any] = (), min_bytes: int = 0) -> int:
    """Let new values take the buffers of dead ones, except those in `skip` or under `min_bytes`."""
    require_lowered(program)
    calls = [op for op in interpreted_ops(program.block) if is_call(op)]
    for op in calls:
        phi_kernel.mark(op, buffers=())
    if not (skip or any(is_worth_reusing(x, min_bytes) for op in calls for x in op.results)):
        return 0
    buffers = plan_buffers(Ownership(program, skip), min_bytes)
    shared = [buffer for buffer in buffers if len(buffer.ranges) > 1]
    for number, buffer in enumerate(shared):
        for live in buffer.ranges:
            first = cast(OpResult, live.values[0])
            op = cast(Op, first.op)
            phi_kernel.mark(op, buffers=(*phi_kernel.pairs(op, "buffers"), (first.index, number)))
    return sum(len(buffer.ranges) - 1 for buffer in shared)
