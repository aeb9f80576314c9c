"""The arena: one allocation for a region's temporaries, placed first-fit by live range.

A temporary whose size is known only at run time gets a block of the workspace instead, which the
host enlarges when it is too small. Temporaries whose live ranges do not overlap share a block.
"""

from __future__ import annotations

import bisect
import heapq
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from pir.core.ir.types import INT64, DType
from pir.core.support.integer_math import rounded_up
from pir.lowering.codegen.llvm.affine import as_vector
from pir.lowering.codegen.llvm.function import Function
from pir.lowering.codegen.llvm.vector import Vector
from pir.lowering.codegen.tensors.sizes import Shape, Size, are_static
from pir.lowering.codegen.tensors.workspace import address_of_block, require_capacity

ALIGNMENT = 64


@dataclass(eq=False)
class Buffer:
    """Memory behind a pointer. In the arena, it has a live range in `Function.clock`."""

    pointer: str
    nbytes: int = 0
    itemsize: int = 1
    first_use: int = 0
    last_use: int = 0
    is_used: bool = False
    #: Deferred work reads it, or writes it.
    has_pending_read: bool = False
    has_pending_write: bool = False
    #: No op that is still to come reads it.
    is_dead: bool = False
    #: Emits its allocation. That is put off, since fusion may make it needless.
    pending_allocation: Callable[[], str] | None = None

    def touch(self, fn: Function) -> None:
        """Note a use. The live range starts at the first, unless a scope has opened since."""
        allocate, self.pending_allocation = self.pending_allocation, None
        if not self.is_used and (allocate or self.first_use > fn.scope_start):
            self.first_use = fn.clock
        if allocate:
            self.pointer = allocate()
        self.is_used, self.last_use = True, fn.clock


class _FreeList:
    """A free list of byte ranges, in order. The last one has no end."""

    def __init__(self) -> None:
        self._ranges = [(0, 1 << 128)]

    def take(self, nbytes: int) -> int:
        position = next(k for k, (low, high) in enumerate(self._ranges) if high - low >= nbytes)
        start, end = self._ranges[position]
        self._ranges[position : position + 1] = [(start + nbytes, end)] * (start + nbytes < end)
        return start

    def release(self, start: int, end: int) -> None:
        ranges, position = self._ranges, bisect.bisect(self._ranges, (start, end))
        if ranges[position][0] == end:
            end = ranges.pop(position)[1]
        if position and ranges[position - 1][1] == start:
            start = ranges.pop(position := position - 1)[0]
        ranges.insert(position, (start, end))


def _first_fit(lengths: dict[Buffer, int]) -> tuple[int, dict[Buffer, int]]:
    """The length that all buffers need, and the offset of each. They come in order of first use."""
    total, offsets, free = 0, {}, _FreeList()
    in_use: list[tuple[int, int, int]] = []  # a heap of last use, offset and end
    for buffer, length in lengths.items():
        while in_use and in_use[0][0] < buffer.first_use:
            free.release(*heapq.heappop(in_use)[1:])
        offset = offsets[buffer] = free.take(length)
        heapq.heappush(in_use, (buffer.last_use, offset, offset + length))
        total = max(total, offset + length)
    return total, offsets


class Layout(NamedTuple):
    nbytes: int
    blocks: int
    #: They point each buffer into `%arena`, or give it the number of its block.
    instructions: list[str]


class Arena:
    """Hands out buffers while code is emitted, and gives them offsets once all uses are known."""

    def __init__(self, fn: Function) -> None:
        self._fn = fn
        self._buffers: list[Buffer] = []
        #: For each buffer of run-time size, the register with the number of its block.
        self._blocks: dict[Buffer, Vector] = {}
        self._waiting: list[Buffer] = []
        # In the current scope: the elements that buffers have room for, and their earlier pointers.
        self._counts: dict[Buffer, Size] = {}
        self._outer_pointers: dict[Buffer, str] = {}

    def reserve(self, shape: Shape, dtype: DType) -> Buffer:
        if not are_static(*shape):
            self.resize(buffer := self.resizable(dtype), math.prod(shape))
            return buffer
        return self._new(rounded_up(math.prod(shape) * dtype.itemsize, ALIGNMENT), dtype)

    def _new(self, nbytes: int, dtype: DType) -> Buffer:
        pointer, clock = f"%{self._fn.name()}", self._fn.clock
        self._buffers.append(Buffer(pointer, nbytes, dtype.itemsize, clock, clock))
        return self._buffers[-1]

    def resizable(self, dtype: DType) -> Buffer:
        buffer = self._new(ALIGNMENT, dtype)
        self._blocks[buffer] = Vector(self._fn, f"%{self._fn.name()}", INT64)
        return buffer

    def is_resizable(self, buffer: Buffer) -> bool:
        return buffer in self._blocks

    def resize(self, buffer: Buffer, count: Size, is_filled: bool = False) -> None:
        """Make room for `count` elements, unless it `is_filled` already. It keeps its contents."""
        fn, block = self._fn, self._blocks[buffer]

        def allocate() -> str:
            if not is_filled:
                require_capacity(fn, block, as_vector(fn, count) * buffer.itemsize)
            return address_of_block(fn, block)

        if buffer not in self._counts or self._counts[buffer] != count:
            if buffer.has_pending_read or buffer.has_pending_write:  # growing may move it
                fn.flush()
            self._counts[buffer] = count
            self._outer_pointers.setdefault(buffer, buffer.pointer)
            self.allocate_later(buffer, allocate)

    def allocate_later(self, buffer: Buffer, allocate: Callable[[], str]) -> None:
        buffer.pending_allocation = allocate
        self._waiting.append(buffer)

    def allocate_waiting(self) -> None:
        """Called before control flow, inside which a pointer would not dominate all its uses."""
        for buffer in self._waiting:
            if buffer.pending_allocation and not buffer.is_dead:
                buffer.touch(self._fn)
        self._waiting.clear()

    @contextmanager
    def scope(self) -> Iterator[None]:
        """For a loop body or a branch. Afterwards, what it has resized must be resized again."""
        outer, self._outer_pointers, self._counts = self._outer_pointers, {}, {}
        yield
        self._fn.flush()
        for buffer, pointer in self._outer_pointers.items():
            buffer.pointer = pointer
        self._outer_pointers, self._counts = outer, {}

    def lay_out(self, first_block: int) -> Layout:
        """The blocks of buffers of run-time size are numbered from `first_block` on."""
        used = (buffer for buffer in self._buffers if buffer.is_used)
        self._buffers = sorted(used, key=lambda buffer: buffer.first_use)
        self._extend_around_loops()
        fixed = {x: x.nbytes for x in self._buffers if x not in self._blocks}
        nbytes, offsets = _first_fit(fixed)
        blocks, numbers = _first_fit({x: 1 for x in self._buffers if x in self._blocks})
        instructions = [
            *(f"{x.pointer} = getelementptr i8, ptr %arena, i64 {k}" for x, k in offsets.items()),
            *(f"{self._blocks[x].name} = add i64 {first_block}, {k}" for x, k in numbers.items()),
        ]
        return Layout(nbytes, blocks, instructions)

    def _extend_around_loops(self) -> None:
        """A buffer from outside a loop that is used in it must last until the loop ends."""
        loops = sorted(self._fn.loops)
        around: list[tuple[int, int]] = []  # the loops open at the current use, outermost first
        upcoming = 0
        for buffer in sorted(self._buffers, key=lambda buffer: buffer.last_use):
            while upcoming < len(loops) and loops[upcoming][0] <= buffer.last_use:
                around.append(loops[upcoming])
                upcoming += 1
            around = [loop for loop in around if loop[1] >= buffer.last_use]
            ends = (closed for opened, closed in around if opened > buffer.first_use)
            buffer.last_use = next(ends, buffer.last_use)
