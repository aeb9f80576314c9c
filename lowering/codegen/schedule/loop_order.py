"""Loop ordering and vectorisation: picks a loop nest's vector axis by cost, and emits the loops."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from pir.core.support.integer_math import blocks_in, next_power_of_two
from pir.lowering.codegen.llvm.affine import LANE, Position
from pir.lowering.codegen.schedule.reductions import Partials
from pir.lowering.codegen.schedule.transpose_tiles import TransposeTiles
from pir.lowering.codegen.tensors.accesses import SPLIT_POINT, Access, Index
from pir.lowering.codegen.tensors.loads import MAX_SHUFFLED_STEP
from pir.lowering.codegen.tensors.loops import (
    blocks,
    lanes_for,
    loop,
    loops,
    strips,
    unrolled,
    with_lanes,
    with_position,
)
from pir.lowering.codegen.tensors.sizes import SHORT, Size, are_static, estimate, is_within
from pir.lowering.codegen.tensors.tensor import reused_on_stack

if TYPE_CHECKING:
    from pir.lowering.codegen.schedule.loop_nests import LoopNest

_MAX_UNROLLED = 4  # iterations of the short loops that end up inside the vector loop


class LoopOrder:
    """`visit(index)` computes one vector, and `store_totals(index, totals)` ends a reduction.

    `sizes` are the loops, and `origin` is where in the nest's tensors they start.
    """

    def __init__(
        self,
        nest: LoopNest,
        sizes: dict[int, Size],
        origin: Index,
        visit: Callable[..., Partials],
        store_totals: Callable[[Index, Partials], None],
    ) -> None:
        self.nest, self.fn, self.origin = nest, nest.fn, origin
        self.accesses = accesses = [x for x in nest.accesses if x.buffer not in nest.private]
        self.visit, self.store_totals = visit, store_totals
        self.sizes = {axis: size for axis, size in sizes.items() if size != 1} or {max(sizes): 1}
        self.zero: Index = [0] * len(nest.shape)
        self.lanes = min(lanes_for(self.fn, x.dtype) for s in nest.statements for x in s[:2])
        self.reducer = nest.reducer()
        self.splits = [access for access in accesses if access.buffer is SPLIT_POINT]
        is_opaque = any(access.strides is None for access in accesses)
        self.axis = (
            max(self.sizes) if is_opaque else min(sorted(self.sizes, reverse=True), key=self._cost)
        )

    def emit(self) -> None:
        if not self.reducer.combiners:
            return self._map()
        self._reduce_along() if self.axis in self.nest.reduced else self._reduce_across()

    def _cost(self, axis: int) -> float:
        """Roughly the instructions for an element, if vectors lie along `axis`."""
        size, cost = estimate(self.sizes[axis]), 4.0 * len(self.nest.statements)
        transposed = self._transposed(axis)[1]
        for access in self.accesses:
            stride = access.strides[axis] if access.strides else 1
            step = abs(stride) if isinstance(stride, int) else MAX_SHUFFLED_STEP + 1
            is_written = access.buffer in self.nest.written
            if access in transposed:
                cost += 5
            elif step > 1:
                moving = 1 + step if step <= MAX_SHUFFLED_STEP else 1.5 * self.lanes
                cost += moving * (1 + is_written)
            else:
                cost += 1
        cost *= blocks_in(size, self.lanes) / size
        terms = math.prod(estimate(n) for k, n in self.sizes.items() if k in self.nest.reduced)
        return cost + 6 * len(self.reducer.combiners) / terms * (axis in self.nest.reduced)

    def _transposed(self, axis: int) -> tuple[int, list[Access]]:
        """Another axis, and the accesses that are best loaded along it and transposed."""
        strided = [
            access
            for access in self.accesses
            if access.is_memory
            and access.strides
            and are_static(*access.strides, *self.sizes.values())
            and abs(access.strides[axis]) > MAX_SHUFFLED_STEP
            and not (access.buffer in self.nest.written and access.buffer in self.nest.read)
        ]
        if strided and not (self.reducer.combiners or self.splits):
            for other in (k for k, size in self.sizes.items() if k != axis and size >= 8):
                if transposed := [a for a in strided if a.strides and a.strides[other] == 1]:
                    return other, transposed
        return axis, []

    def _split(self, sizes: dict[int, Size]) -> tuple[dict[int, Size], dict[int, Size]]:
        """The loops that go around the vector loop, and the short ones that are unrolled in it."""
        inner = {axis: size for axis, size in sizes.items() if axis > self.axis}
        inner = inner if is_within(math.prod(inner.values()), _MAX_UNROLLED) else {}
        return {k: n for k, n in sizes.items() if k != self.axis and k not in inner}, inner

    def _rows(self, sizes: dict[int, Size], width: int, body: Callable[[Index], Any]) -> None:
        outer, inner = self._split(sizes)
        splits = [
            cut
            for split in self.splits
            if split.strides
            and split.strides[self.axis] == 1
            and isinstance(cut := -split.offset - self.origin[self.axis], int)
        ]

        def row(index: Index) -> None:
            def strip(position: Position) -> None:
                for place in unrolled(with_position(index, self.axis, position), inner):
                    body(place)

            strips(self.fn, self.sizes[self.axis], width, strip, splits)

        loops(self.fn, self.zero, outer, row)

    def _map(self) -> None:
        other, transposed = self._transposed(self.axis)
        if not transposed:
            return self._rows(self.sizes, self.lanes, self.visit)
        outer = {k: n for k, n in self.sizes.items() if k not in (self.axis, other)}
        memories = [self.nest.memory(access) for access in transposed]
        read = [x for x in memories if x.buffer not in self.nest.written]
        written = [x for x in memories if x.buffer in self.nest.written]
        tiles = TransposeTiles(
            self.fn, self.lanes, self.axis, other, self.origin, read, written, self.visit
        )
        width, height = self.sizes[self.axis], self.sizes[other]
        visited = (self.nest.memory(x) for x in self.accesses if x.is_memory and x.strides)
        steps = (x.strides[k] * x.dtype.itemsize for x in visited for k in (self.axis, other))
        pitches = list(filter(are_static, steps))
        loops(self.fn, self.zero, outer, lambda index: tiles.cover(index, width, height, pitches))

    def _kept_and_reduced(self) -> tuple[dict[int, Size], dict[int, Size]]:
        reduced = {axis: size for axis, size in self.sizes.items() if axis in self.nest.reduced}
        return {axis: size for axis, size in self.sizes.items() if axis not in reduced}, reduced

    def _reduce_across(self) -> None:
        """Vectorised along a kept axis. Several vectors at a time hide the adder's latency."""
        kept, reduced = self._kept_and_reduced()
        is_light = len(self.accesses) <= 4 and not is_within(
            math.prod(reduced.values()), _MAX_UNROLLED
        )
        width = self.lanes * (4 if is_light else 1)

        def reduce(index: Index) -> None:
            if reduced:
                self.store_totals(index, self.reducer.over(index, reduced, self.visit))
            else:
                self.store_totals(index, self.reducer.all_of([self.visit(index)]))

        self._rows(kept, width, reduce)

    def _reduce_along(self) -> None:
        """Vectorised along a reduced axis, so the lanes are reduced horizontally at the end."""
        fn, reducer, lanes, store = self.fn, self.reducer, self.lanes, self.store_totals
        kept, reduced = self._kept_and_reduced()
        size = estimate(length := reduced.pop(self.axis))
        if not isinstance(length, int):  # it may be short, so a tail of many vectors would not pay
            size = min(size, 16 * lanes) if size > SHORT else lanes
        vectors = 1 if size < 8 * lanes or len(self.accesses) > 6 else 2 if size < 32 * lanes else 4
        width = min(vectors * lanes, next_power_of_two(size))

        def totals(index: Index) -> Partials:
            with fn.lanes(width):
                return reducer.over(
                    index, reduced, lambda i: reducer.along(i, self.axis, length, self.visit)
                )

        rows = min(lanes, width)
        if (
            not kept
            or rows < 4
            or size > 64 * lanes
            or estimate(kept[last := max(kept)]) < rows // 2
        ):
            return loops(fn, self.zero, kept, lambda i: store(i, reducer.across(totals(i))))
        tiles = [
            reused_on_stack(fn, ("totals", k), (rows, rows), t)
            for k, t in enumerate(reducer.dtypes)
        ]
        height = kept.pop(last)

        def row_group(index: Index, top: Position, count: Size) -> None:
            def row(k: Position) -> None:
                parts = reducer.across(totals(with_position(index, last, top + k)), rows)
                with fn.lanes(rows):
                    for tile, part in zip(tiles, parts):
                        tile.store([k, LANE], part)

            loop(fn, 0, count, row, max_iterations=rows)
            filled = count if isinstance(count, int) else rows
            with fn.lanes(rows):
                lines = [[tile.load([k, LANE]) for tile in tiles] for k in range(filled)]
            with with_lanes(fn, rows, count):
                lines += lines[-1:] * (rows - filled)
                store(with_position(index, last, top + LANE), reducer.across_each(lines))

        def row_groups(index: Index) -> None:
            blocks(fn, height, rows, lambda top, count: row_group(index, top, count))

        loops(fn, self.zero, kept, row_groups)
