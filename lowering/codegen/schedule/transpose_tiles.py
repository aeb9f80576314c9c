"""Sweeps over tensors that lie across one another, a square at a time, turned in registers."""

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
from pir.lowering.codegen.tensors.tensor import Memory, in_room

_BAND = 16  # squares
_ABREAST = 3  # squares, which share the cache lines that unaligned vectors straddle
_ONE_SET = 2048  # bytes; lines that far apart compete for the same few places in the cache
_MOST_UNROLLED = 32  # instructions for a row

Span = tuple[Position, int]  # where a side of a square starts, and its length


@dataclass
class Squares:
    """Vectors lie along `axis`, but the elements of `read` and `written` along `other`.

    `visit(index, loaded, rooms)` does the work on one vector. It is given the lanes of each tensor
    in `read`, and a row to store in for each in `written`.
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
        together = 1 if any(n and n % _ONE_SET == 0 for n in pitches) else _ABREAST

        def square(along: Span, across: Span) -> None:
            self._square(index, *((across, along) if self.written else (along, across)))

        def band(start: Position) -> None:
            stop = at_most(fn, start + _BAND * side, whole)

            def column(first: Position, count: int) -> None:
                def abreast(k: Position) -> None:
                    blocks(fn, count, side, lambda j, n: square((k, side), (first + j, n)))

                loop(fn, start, stop, abreast, side, most_iterations=_BAND)

            blocks(fn, breadth, together * side, column)

        loop(fn, 0, whole, band, _BAND * side)
        if whole < length:
            blocks(fn, breadth, side, lambda *across: square((whole, length - whole), across))

    def _square(self, index: Index, columns: Span, rows: Span) -> None:
        fn, side, (left, width), (top, height) = self.fn, self.side, columns, rows
        corner, lane = with_position(index, self.other, top + LANE), LANE if width > 1 else 0
        lines = [
            [a + b for a, b in zip(with_position(corner, self.axis, left + k), self.origin)]
            for k in range(width)
        ]
        sources, sinks = (
            [in_room(fn, (purpose, k), (side, side), x.dtype) for k, x in enumerate(tensors)]
            for purpose, tensors in (("source", self.read), ("sink", self.written))
        )
        for memory, square in zip(self.read, sources):
            with fn.lanes(side, height):
                loaded = [memory.load(line) for line in lines]
            with fn.lanes(side):
                for k, row in enumerate(transposed(loaded, side)[:height]):
                    square.store([k, LANE], row)

        def visit_row(k: Position) -> None:
            place = with_position(with_position(index, self.axis, left + lane), self.other, top + k)
            with fn.lanes(next_power_of_two(width), width):
                given = {x.access: s.load([k, lane]) for x, s in zip(self.read, sources)}
                rooms = {x.access: (s, [k, lane]) for x, s in zip(self.written, sinks)}
                self.visit(place, given, rooms)

        before = fn.clock
        visit_row(0)
        if fn.clock - before > _MOST_UNROLLED or min(width, height) < side:
            loop(fn, 1, height, visit_row)
        else:  # the squares then stay in registers
            for k in range(1, height):
                visit_row(k)
        for memory, square in zip(self.written, sinks):
            with fn.lanes(side):
                computed = [square.load([k, LANE]) for k in range(height)]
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
