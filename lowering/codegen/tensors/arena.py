"""The arena: one allocation for a region's temporaries, placed first-fit by live range."""

from __future__ import annotations

import bisect
import heapq
import math
from dataclasses import dataclass

from pir.core.ir.types import DType, Shape
from pir.core.support.integer_math import rounded_up
from pir.lowering.codegen.llvm.function import Function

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

    def touch(self, fn: Function) -> None:
        """Note a use. The live range starts at the first, unless a scope has opened since."""
        if not self.is_used and self.first_use > fn.scope_start:
            self.first_use = fn.clock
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


class Arena:
    """Hands out buffers while code is emitted, and gives them offsets once all uses are known."""

    def __init__(self, fn: Function) -> None:
        self._fn = fn
        self._buffers: list[Buffer] = []

    def reserve(self, shape: Shape, dtype: DType) -> Buffer:
        pointer = f"%{self._fn.name()}"
        nbytes = rounded_up(math.prod(shape) * dtype.itemsize, ALIGNMENT)
        self._buffers.append(
            Buffer(pointer, nbytes, dtype.itemsize, self._fn.clock, self._fn.clock)
        )
        return self._buffers[-1]

    def lay_out(self) -> tuple[int, list[str]]:
        """The arena's size, and the instructions that point each buffer into `%arena`."""
        used = (buffer for buffer in self._buffers if buffer.is_used)
        self._buffers = sorted(used, key=lambda buffer: buffer.first_use)
        self._extend_around_loops()
        size, instructions, free = 0, [], _FreeList()
        in_use: list[tuple[int, int, int]] = []  # a heap of last use, offset and end
        for buffer in self._buffers:
            while in_use and in_use[0][0] < buffer.first_use:
                free.release(*heapq.heappop(in_use)[1:])
            offset = free.take(buffer.nbytes)
            heapq.heappush(in_use, (buffer.last_use, offset, offset + buffer.nbytes))
            size = max(size, offset + buffer.nbytes)
            instructions.append(f"{buffer.pointer} = getelementptr i8, ptr %arena, i64 {offset}")
        return size, instructions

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
