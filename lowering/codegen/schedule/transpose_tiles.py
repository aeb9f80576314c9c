"""Transpose tiles: for a loop nest whose tensors are contiguous along different axes.

Square tiles are loaded along one axis and transposed in registers, which avoids gathers.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

from pir.core.support.integer_math import next_power_of_two
from pir.lowering.codegen.llvm.affine import LANE, Position
from pir.lowering.codegen.llvm.function import Function
from pir.lowering.codegen.llvm.vector import Vector
from pir.lowering.codegen.tensors.accesses import Index
from pir.lowering.codegen.tensors.loops import at_most, blocks, loop, with_position
from pir.lowering.codegen.tensors.tensor import Memory, reused_on_stack

_BAND = 16  # tiles
_SIDE_BY_SIDE = 3  # tiles, which share the cache lines that unaligned vectors straddle
_CACHE_SET_STRIDE = (
    2048  # bytes; lines that far apart map to the same cache set, and evict each other
)
_MAX_UNROLLED = 32  # instructions for a row

Span = tuple[Position, int]  # where a side of a tile starts, and its length


@dataclass
class TransposeTiles:
    """Vectors lie along `axis`, but `read` and `written` are contiguous along `other`.

    `visit(index, loaded, redirected)` computes one vector. It is given a value for each tensor in
    `read`, and a tile's row to store into for each in `written`.
    """

    fn: Function
    side: int
    axis: int
    other: int
    origin: Index  # of the index, in the tensors
    read: Sequence[Memory]
    written: Sequence[Memory]
    visit: Callable[..., Any]

    def cover(self, index: Index, width: int, height: int, pitches: Collection[int]) -> None:
        """In bands, so that what is read stays in the cache and what is written comes in runs.

        `pitches` are the bytes from row to row, in the tensors that are visited.
        """
        fn, side = self.fn, self.side
        length, breadth = (height, width) if self.written else (width, height)
        whole = length - length % side
        together = 1 if any(n and n % _CACHE_SET_STRIDE == 0 for n in pitches) else _SIDE_BY_SIDE

        def tile(along: Span, across: Span) -> None:
            self._tile(index, *((across, along) if self.written else (along, across)))

        def band(start: Position) -> None:
            stop = at_most(fn, start + _BAND * side, whole)

            def column(first: Position, count: int) -> None:
                def side_by_side(k: Position) -> None:
                    blocks(fn, count, side, lambda j, n: tile((k, side), (first + j, n)))

                loop(fn, start, stop, side_by_side, side, max_iterations=_BAND)

            blocks(fn, breadth, together * side, column)

        loop(fn, 0, whole, band, _BAND * side)
        if whole < length:
            blocks(fn, breadth, side, lambda *across: tile((whole, length - whole), across))

    def _tile(self, index: Index, columns: Span, rows: Span) -> None:
        fn, side, (left, width), (top, height) = self.fn, self.side, columns, rows
        corner, lane = with_position(index, self.other, top + LANE), LANE if width > 1 else 0
        lines = [
            [a + b for a, b in zip(with_position(corner, self.axis, left + k), self.origin)]
            for k in range(width)
        ]
        sources, sinks = (
            [
                reused_on_stack(fn, (purpose, k), (side, side), x.dtype)
                for k, x in enumerate(tensors)
            ]
            for purpose, tensors in (("source", self.read), ("sink", self.written))
        )
        for memory, tile in zip(self.read, sources):
            with fn.lanes(side, height):
                loaded = [memory.load(line) for line in lines]
            with fn.lanes(side):
                for k, row in enumerate(transposed(loaded, side)[:height]):
                    tile.store([k, LANE], row)

        def visit_row(k: Position) -> None:
            place = with_position(with_position(index, self.axis, left + lane), self.other, top + k)
            with fn.lanes(next_power_of_two(width), width):
                given = {x.access: s.load([k, lane]) for x, s in zip(self.read, sources)}
                redirected = {x.access: (s, [k, lane]) for x, s in zip(self.written, sinks)}
                self.visit(place, given, redirected)

        before = fn.clock
        visit_row(0)
        if fn.clock - before > _MAX_UNROLLED or min(width, height) < side:
            loop(fn, 1, height, visit_row)
        else:  # the tiles then stay in registers
            for k in range(1, height):
                visit_row(k)
        for memory, tile in zip(self.written, sinks):
            with fn.lanes(side):
                computed = [tile.load([k, LANE]) for k in range(height)]
            with fn.lanes(side, height):
                for line, lanes in zip(lines, transposed(computed, side)):
                    memory.store(line, lanes)


def transposed(lines: Sequence[Vector], side: int) -> list[Vector]:
    """Interleaving the two halves, log2(side) times over, transposes a square."""
    lines, half = [*lines, *[lines[-1]] * (side - len(lines))], side // 2
    low = [k // 2 + side * (k % 2) for k in range(side)]
    for _ in range(half.bit_length()):
        pairs = zip(lines[:half], lines[half:])
        lines = [a.shuffled([k + shift for k in low], b) for a, b in pairs for shift in (0, half)]
    return lines
