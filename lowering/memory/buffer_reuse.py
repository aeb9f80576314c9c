"""Giving the buffers of dead values to new ones."""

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
    """`nbytes` times as many dynamic sizes as `growth` counts. Only equal growths compare."""

    growth: int
    nbytes: int

    @classmethod
    def of(cls, kind: TensorType) -> Size:
        fixed = math.prod(size for size in kind.shape if size != DYNAMIC)
        return cls(kind.shape.count(DYNAMIC), fixed * kind.dtype.itemsize)


@dataclass(eq=False)
class Tenancy:
    """A value, and those that overwrite it in place, from one instant up to another."""

    values: list[SSAValue]
    size: Size
    start: int
    stop: int


@dataclass(eq=False)
class Buffer:
    """Memory that its first tenant allocates, and that is freed after the last."""

    size: Size
    tenancies: list[Tenancy] = field(default_factory=list)

    @property
    def start(self) -> int:
        return self.tenancies[0].start

    @property
    def stop(self) -> int:
        return self.tenancies[-1].stop


def tenancies(ownership: Ownership, min_bytes: int = 0) -> list[Tenancy]:
    """In order of birth. A loop variable counts as its start, argument, next value and result."""
    liveness, homes = ownership.liveness, dict[SSAValue, Tenancy]()
    for value in (x for op in ownership.ops for x in _defined_by(op)):
        if not (is_worth_reusing(value, min_bytes) and liveness.is_root(value)):
            continue
        start, stop = liveness.birth(value), max(stop for _, stop in liveness.spans(value))
        if (op := producer(value)) and not _passes_on(op):
            start -= 1  # a result needs its memory while the op still reads
        if (reader := liveness.last_reader(value)) and reader.implements(IfLike):
            stop = max(stop, liveness.written(reader.blocks[-1]))  # no branch frees it
        home = Tenancy([], Size.of(tensor_type(value)), start, stop)
        if (overwritten := _overwritten_by(value)) is not None:
            home = homes.get(next(iter(liveness.roots(overwritten))), home)
        home.values.append(value)
        home.stop, homes[value] = max(home.stop, stop), home
    return sorted(dict.fromkeys(homes.values()), key=lambda tenancy: tenancy.start)


def _passes_on(op: Op) -> bool:
    """A loop or a branch allocates nothing: its values take over from what is handed to them."""
    return op.implements(RegionBranch)


def _defined_by(op: Op) -> Sequence[SSAValue]:
    if isinstance(op.definition, Input):
        return ()
    return (*op.blocks[0].args, *op.results) if _passes_on(op) else op.results


def _overwritten_by(value: SSAValue) -> SSAValue | None:
    op = producer(value)
    if op is None or not is_call(op):
        return None
    position = dict(phi_kernel.pairs(op, "inplace")).get(cast(OpResult, value).index)
    return None if position is None else op.operands[position]


def bytes_in_use(users: Sequence[Tenancy | Buffer], origin: int, end: int) -> Array:
    """For each instant from `origin` up to `end`. Python's integers, as sums may pass 64 bits."""
    changes = np.zeros(end - origin + 1, object)
    for user in users:
        changes[user.start - origin] += user.size.nbytes
        changes[min(user.stop, end) - origin] -= user.size.nbytes
    return changes.cumsum()


class _Pool:
    """Deals buffers to the tenancies of one block and one growth.

    Holding a dead buffer, or lending one that is too large, never takes more memory than these
    tenancies need at their peak anyway.
    """

    def __init__(self, ownership: Ownership, peers: Sequence[Tenancy]) -> None:
        self._ownership = ownership
        self._origin = peers[0].start
        self._needed = bytes_in_use(peers, self._origin, peers[-1].start + 1).astype(float)
        self._budget = self._needed.max()
        self._held = self._wasted = 0
        self._free: list[Buffer] = []  # by size
        self._occupied: list[tuple[int, int, Buffer]] = []  # a heap, by when each is left
        self.buffers: list[Buffer] = []

    def admit(self, tenancy: Tenancy) -> None:
        self._release_until(tenancy.start)
        buffer = self._reuse(tenancy) or self._allocate(tenancy.size)
        buffer.tenancies.append(tenancy)
        self._wasted += buffer.size.nbytes - tenancy.size.nbytes
        heapq.heappush(self._occupied, (tenancy.stop, id(buffer), buffer))

    def drain(self, instant: int) -> None:
        """Free all that is dead, ahead of a loop, branch or native call with needs of its own."""
        self._release_until(instant)
        self._held -= sum(buffer.size.nbytes for buffer in self._free)
        self._free.clear()

    def _release_until(self, instant: int) -> None:
        while self._occupied and self._occupied[0][0] <= instant:
            self._release(heapq.heappop(self._occupied)[-1])

    def _release(self, buffer: Buffer) -> None:
        last = buffer.tenancies[-1]
        self._wasted -= buffer.size.nbytes - last.size.nbytes
        if self._is_pooled(last) and all(map(self._ownership.is_private, last.values)):
            bisect.insort(self._free, buffer, key=lambda x: (x.size, x.stop, x.start))
        else:
            self._held -= buffer.size.nbytes

    def _is_pooled(self, tenancy: Tenancy) -> bool:
        first = tenancy.values[0]
        return is_fresh(first) and is_call(cast(Op, first.owner)) and not _overwritten_by(first)

    def _reuse(self, tenancy: Tenancy) -> Buffer | None:
        position = bisect.bisect_left(self._free, tenancy.size, key=lambda buffer: buffer.size)
        if position == len(self._free) or not self._is_pooled(tenancy):
            return None
        if not takes_out(phi_kernel.key(cast(Op, tenancy.values[0].owner))):
            return None
        spare = self._free[position].size.nbytes - tenancy.size.nbytes
        escapes = not self._ownership.escaping.isdisjoint(tenancy.values)
        if escapes and (spare or tenancy.size.growth):  # it would keep the excess alive
            return None
        meanwhile = self._needed[tenancy.start - self._origin : tenancy.stop - self._origin]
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
    """Each tenancy takes the smallest dead buffer of its block that fits, or a new one."""
    groups: defaultdict[tuple[Block | None, int, str], list[Tenancy]] = defaultdict(list)
    for tenancy in tenancies(ownership, min_bytes):
        first = tenancy.values[0]
        place = ((op := producer(first)) and place_of(op)) or CPUPlace.kind
        groups[block_of(first), tenancy.size.growth, place].append(tenancy)
    barriers: defaultdict[Block | None, list[int]] = defaultdict(list)
    for op in ownership.ops:
        if op.regions:
            barriers[op.parent].append(ownership.liveness.instant(op))
    buffers = []
    for (block, _, _), peers in groups.items():
        pool, ahead = _Pool(ownership, peers), barriers[block][::-1]
        for tenancy in peers:
            while ahead and ahead[-1] <= tenancy.start:
                pool.drain(ahead.pop())
            pool.admit(tenancy)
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
    shared = [buffer for buffer in buffers if len(buffer.tenancies) > 1]
    for number, buffer in enumerate(shared):
        for tenancy in buffer.tenancies:
            first = cast(OpResult, tenancy.values[0])
            op = cast(Op, first.op)
            phi_kernel.mark(op, buffers=(*phi_kernel.pairs(op, "buffers"), (first.index, number)))
    return sum(len(buffer.tenancies) - 1 for buffer in shared)
