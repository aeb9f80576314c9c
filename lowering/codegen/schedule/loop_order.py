"""The order in which a sweep visits its elements, and the axis along which its vectors lie."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from pir.core.ir.types import working_dtype
from pir.core.support.integer_math import blocks_in, next_power_of_two
from pir.lowering.codegen.llvm.affine import LANE, Position
from pir.lowering.codegen.schedule.reductions import Folder, Partials
from pir.lowering.codegen.schedule.transpose_tiles import Squares
from pir.lowering.codegen.tensors.accesses import SEAM, Access, Index
from pir.lowering.codegen.tensors.loads import MOST_SHUFFLED_STEP
from pir.lowering.codegen.tensors.loops import (
    blocks,
    lanes_for,
    loop,
    loops,
    strips,
    unrolled,
    with_position,
)
from pir.lowering.codegen.tensors.tensor import in_room

if TYPE_CHECKING:
    from pir.lowering.codegen.schedule.loop_nests import Sweep

_MOST_UNROLLED = 4  # trips of the short loops that end up inside the vector loop


class Traversal:
    """`visit(index)` does a sweep's work on some lanes, and `keep(index, totals)` ends a reduction.

    `sizes` are the loops, and `origin` is where in the sweep's tensors they start.
    """

    def __init__(
        self,
        sweep: Sweep,
        sizes: dict[int, int],
        accesses: Sequence[Access],
        origin: Index,
        visit: Callable[..., Partials],
        keep: Callable[[Index, Partials], None],
    ) -> None:
        self.sweep, self.fn, self.accesses, self.origin = sweep, sweep.fn, accesses, origin
        self.visit, self.keep = visit, keep
        self.sizes = {axis: size for axis, size in sizes.items() if size > 1} or {max(sizes): 1}
        self.zero: Index = [0] * len(sweep.shape)
        self.lanes = min(lanes_for(self.fn, x.dtype) for s in sweep.statements for x in s[:2])
        reductions = [statement for statement in sweep.statements if statement.fold]
        dtypes = [working_dtype(statement.source.dtype) for statement in reductions]
        self.folder = Folder(self.fn, [s.fold for s in reductions if s.fold], dtypes)
        self.seams = [access for access in accesses if access.buffer is SEAM]
        is_opaque = any(access.strides is None for access in accesses)
        self.axis = (
            max(self.sizes) if is_opaque else min(sorted(self.sizes, reverse=True), key=self._cost)
        )

    def emit(self) -> None:
        if not self.folder.folds:
            return self._map()
        self._reduce_along() if self.axis in self.sweep.reduced else self._reduce_across()

    def _cost(self, axis: int) -> float:
        """Roughly the instructions for an element, if vectors lie along `axis`."""
        size, cost = self.sizes[axis], 4.0 * len(self.sweep.statements)
        turned = self._turned(axis)[1]
        for access in self.accesses:
            step = abs(access.strides[axis]) if access.strides else 1
            is_written = access.buffer in self.sweep.written
            if access in turned:
                cost += 5
            elif step > 1:
                cost += (1 + step if step <= MOST_SHUFFLED_STEP else 1.5 * self.lanes) * (
                    1 + is_written
                )
            else:
                cost += 1
        cost *= blocks_in(size, self.lanes) / size
        folded = math.prod(n for k, n in self.sizes.items() if k in self.sweep.reduced)
        return cost + 6 * len(self.folder.folds) / folded * (axis in self.sweep.reduced)

    def _turned(self, axis: int) -> tuple[int, list[Access]]:
        """Another axis, and the tensors that are best moved along it, and transposed."""
        strided = [
            access
            for access in self.accesses
            if access.is_memory
            and access.strides
            and abs(access.strides[axis]) > MOST_SHUFFLED_STEP
            and not (access.buffer in self.sweep.written and access.buffer in self.sweep.read)
        ]
        if not (self.folder.folds or self.seams):
            for other in (k for k, size in self.sizes.items() if k != axis and size >= 8):
                if turned := [a for a in strided if a.strides and a.strides[other] == 1]:
                    return other, turned
        return axis, []

    def _split(self, sizes: dict[int, int]) -> tuple[dict[int, int], dict[int, int]]:
        """The loops that go around the vector loop, and the short ones that are unrolled in it."""
        inner = {axis: size for axis, size in sizes.items() if axis > self.axis}
        inner = inner if math.prod(inner.values()) <= _MOST_UNROLLED else {}
        return {k: n for k, n in sizes.items() if k != self.axis and k not in inner}, inner

    def _rows(self, sizes: dict[int, int], width: int, body: Callable[[Index], Any]) -> None:
        outer, inner = self._split(sizes)
        seams = [
            cut
            for seam in self.seams
            if seam.strides
            and seam.strides[self.axis] == 1
            and isinstance(cut := -seam.offset - self.origin[self.axis], int)
        ]

        def row(index: Index) -> None:
            def strip(position: Position) -> None:
                for place in unrolled(with_position(index, self.axis, position), inner):
                    body(place)

            strips(self.fn, self.sizes[self.axis], width, strip, seams)

        loops(self.fn, self.zero, outer, row)

    def _map(self) -> None:
        other, turned = self._turned(self.axis)
        if not turned:
            return self._rows(self.sizes, self.lanes, self.visit)
        outer = {k: n for k, n in self.sizes.items() if k not in (self.axis, other)}
        memories = [self.sweep.memory(access) for access in turned]
        read = [x for x in memories if x.buffer not in self.sweep.written]
        written = [x for x in memories if x.buffer in self.sweep.written]
        squares = Squares(
            self.fn, self.lanes, self.axis, other, self.origin, read, written, self.visit
        )
        width, height = self.sizes[self.axis], self.sizes[other]
        visited = (self.sweep.memory(x) for x in self.accesses if x.is_memory and x.strides)
        pitches = [x.strides[k] * x.dtype.itemsize for x in visited for k in (self.axis, other)]
        loops(self.fn, self.zero, outer, lambda index: squares.cover(index, width, height, pitches))

    def _kept_and_reduced(self) -> tuple[dict[int, int], dict[int, int]]:
        reduced = {axis: size for axis, size in self.sizes.items() if axis in self.sweep.reduced}
        return {axis: size for axis, size in self.sizes.items() if axis not in reduced}, reduced

    def _reduce_across(self) -> None:
        """Each lane has a total of its own. Several vectors at a time hide the adder's latency."""
        kept, reduced = self._kept_and_reduced()
        is_light = len(self.accesses) <= 4 and math.prod(reduced.values()) > _MOST_UNROLLED
        width = self.lanes * (4 if is_light else 1)
        self._rows(
            kept,
            width,
            lambda i: self.keep(
                i,
                self.folder.over(i, reduced, self.visit)
                if reduced
                else self.folder.all_of([self.visit(i)]),
            ),
        )

    def _reduce_along(self) -> None:
        """The lanes hold parts of one total."""
        fn, folder, lanes = self.fn, self.folder, self.lanes
        kept, reduced = self._kept_and_reduced()
        size = reduced.pop(self.axis)
        vectors = 1 if size < 8 * lanes or len(self.accesses) > 6 else 2 if size < 32 * lanes else 4
        width = min(vectors * lanes, next_power_of_two(size))

        def totals(index: Index) -> Partials:
            with fn.lanes(width):
                return folder.over(
                    index, reduced, lambda i: folder.along(i, self.axis, size, self.visit)
                )

        rows = min(lanes, width)
        if not kept or rows < 4 or size > 64 * lanes or kept[last := max(kept)] < rows // 2:
            return loops(fn, self.zero, kept, lambda i: self.keep(i, folder.across(totals(i))))
        squares = [in_room(fn, ("totals", k), (rows, rows), t) for k, t in enumerate(folder.dtypes)]
        height = kept.pop(last)

        def bunch(index: Index, top: Position, count: int) -> None:
            def row(k: Position) -> None:
                parts = folder.across(totals(with_position(index, last, top + k)), rows)
                with fn.lanes(rows):
                    for square, part in zip(squares, parts):
                        square.store([k, LANE], part)

            loop(fn, 0, count, row)
            with fn.lanes(rows):
                lines = [[square.load([k, LANE]) for square in squares] for k in range(count)]
            with fn.lanes(rows, count):
                lines += lines[-1:] * (rows - count)
                self.keep(with_position(index, last, top + LANE), folder.across_each(lines))

        loops(
            fn, self.zero, kept, lambda i: blocks(fn, height, rows, lambda *span: bunch(i, *span))
        )
