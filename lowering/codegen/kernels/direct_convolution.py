"""Direct convolution, with vectors along the filters and a register tile of adjacent windows.

The input is read an element at a time, so neither strides nor narrow images waste any lanes.
Filters may change between calls, so each part of the work transposes those that it needs.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING, cast

import numpy as np

from pir.core.ir.types import INT64, Array, Shape
from pir.core.support.integer_math import blocks_in, even_size
from pir.dialects.pd_op.nn.sliding_windows import Sliding
from pir.lowering.codegen.kernels.matmul_tile import multiply
from pir.lowering.codegen.llvm.affine import LANE, Affine, Position, as_vector
from pir.lowering.codegen.llvm.vector import Vector
from pir.lowering.codegen.schedule.tasks import Task
from pir.lowering.codegen.schedule.transpose_tiles import transposed
from pir.lowering.codegen.tensors.accesses import Footprint, Index
from pir.lowering.codegen.tensors.arena import Buffer
from pir.lowering.codegen.tensors.loads import address, prefetch
from pir.lowering.codegen.tensors.loops import at_most, blocks, lanes_for, loop, unravelled
from pir.lowering.codegen.tensors.memoisation import call_outlined
from pir.lowering.codegen.tensors.tensor import MAX_IN_REGISTERS, Formula, Memory, Tensor, on_stack

if TYPE_CHECKING:
    from pir.lowering.codegen.emitter import Emitter

VECTORS = 2  # of filters, in a panel
MAX_DEPTH = 576  # terms that are summed in registers; it also bounds rounding errors
_MIN_BAND, _MAX_BAND = 96, 768  # windows that share one transposition of a panel
_ENOUGH_PARTS = 8
_MAX_CACHED_BYTES = 1 << 18  # larger filters are prefetched


def windows_of(sliding: Sliding) -> Shape:
    """The windows along each axis. For a pointwise convolution, a whole image is one line."""
    is_flat = all(
        axis.size == axis.windows == axis.extent and not axis.before for axis in sliding.axes
    )
    return (math.prod(sliding.windows),) if is_flat else sliding.windows


def grid_of(filters: Memory, lines: int, length: int) -> tuple[int, int, int]:
    """The numbers of groups, bands of lines and panels of filters that the work is cut into."""
    groups, count, _ = filters.shape
    panels = blocks_in(count, VECTORS * lanes_for(filters.fn, filters.dtype))
    windows = min(max(lines * length * groups * panels // _ENOUGH_PARTS, _MIN_BAND), _MAX_BAND)
    return groups, blocks_in(lines, even_size(lines, blocks_in(windows, length))), panels


def table_of(g: Emitter, offsets: Array) -> Memory:
    """A constant table, padded to lie in memory so that it can be indexed at run time."""
    return cast(Memory, g.constant(np.resize(offsets, max(len(offsets), MAX_IN_REGISTERS + 1))))


def convolve(g: Emitter, x: Tensor, filters: Memory, sliding: Sliding) -> Memory:
    """`filters` are `[group, filter, channel and tap]`. The result has its channels innermost."""
    (batch, channels), (groups, count, _) = sliding.lead, filters.shape
    windows = windows_of(sliding)
    patches = sliding.padded(g, x, 0).view(sliding.patches_shape, sliding.source)
    patches = patches.reshaped((batch, groups, channels // groups, *sliding.kernel_size, *windows))
    storage = g.scratch((batch, *windows, groups, count), x.dtype)
    out: Memory = storage.permuted(
        [0, storage.ndim - 2, storage.ndim - 1, *range(1, storage.ndim - 2)]
    )
    g.schedule.add_task(_Convolution(g, out, patches, filters))
    return out


class _Convolution(Task):
    """A row is a panel of filters on a band of lines; a line is the windows along the last axis.

    `patches` are `[batch, group, channel, *taps, *windows]`, and `out` has a filter for those taps.
    """

    has_own_frame = True

    def __init__(self, g: Emitter, out: Memory, patches: Memory, filters: Memory) -> None:
        self.fn, self.out, self.patches, self.filters = g.fn, out, patches, filters
        self.touched = dict.fromkeys([patches.buffer, filters.buffer, out.buffer])
        self.written = {out.buffer: None}
        batch, _, _, *outer, length = out.shape
        self.lines = (batch, *outer)
        self.grid = grid_of(filters, math.prod(self.lines), length)
        self.rows, self.band = math.prod(self.grid), blocks_in(math.prod(self.lines), self.grid[1])
        self.width = VECTORS * lanes_for(g.fn, out.dtype)
        self.row_bytes = (self.band * length + filters.shape[2]) * self.width * out.dtype.itemsize
        channels, *self.kernel = patches.shape[2 : -len(self.lines)]
        self.taps = math.prod(self.kernel)
        #: The channels that are summed at a time.
        self.layer = even_size(channels, MAX_DEPTH // self.taps)
        places = np.indices((self.layer, *self.kernel)).reshape(1 + len(self.kernel), -1)
        self.offsets = table_of(g, np.dot(patches.strides[2 : -len(self.lines)], places))

    def footprints(self) -> Iterable[tuple[Buffer, Footprint | None]]:
        return ((buffer, None) for buffer in self.touched)

    def emit(self, start: Position, count: int, block: Position) -> None:
        fn, (whole, rest) = self.fn, divmod(self.out.shape[2], self.width)

        def row(k: Position) -> None:
            group, band, panel = unravelled(fn, start + k, self.grid)
            run = partial(self._panel, group, band * self.band, panel * self.width)
            if whole and rest:
                is_whole = as_vector(fn, panel) < whole
                fn.branch(is_whole.name, lambda: run(self.width), lambda: run(rest))
            else:
                run(rest or self.width)

        loop(fn, 0, count, row)

    def _panel(self, group: Position, top: Position, left: Position, width: int) -> None:
        fn, length = self.fn, self.out.shape[-1]
        storage = on_stack(fn, (self.layer * self.taps, self.width), self.out.dtype)
        height = even_size(length, (fn.vector_registers - 1) // VECTORS - 1)
        bottom = at_most(fn, top + self.band, math.prod(self.lines))

        def layer(first: Position, channels: int, adds: bool = True) -> None:
            depth = channels * self.taps
            packed = storage.view((depth, width), lambda index: index)
            part = self.filters.view(
                (width, depth), lambda i: (group, left + i[0], first * self.taps + i[1])
            )
            call_outlined(fn, partial(_transpose, part.rebased(), storage))

            def line(number: Position) -> None:
                image, *outer = unravelled(fn, number, self.lines)
                corner = [image, group, first, *[0] * len(self.kernel), *outer]
                prefetched = self._prefetched(group, left + self.width, first, number - top)

                def tile(x: Position, rows: int) -> None:
                    out = self.out.view(
                        (rows, width), lambda i: (image, group, left + i[1], *outer, x + i[0])
                    )
                    patch = self.patches.view((rows,), lambda i: (*corner, x + i[0]))
                    multiply(out, self._gathered(patch, depth, prefetched), packed, depth, adds)

                blocks(fn, length, height, tile)

            loop(fn, top, bottom, line, max_iterations=self.band)

        layer(0, self.layer, adds=False)
        rest = self.patches.shape[2] - self.layer
        blocks(fn, rest, self.layer, lambda first, channels: layer(first + self.layer, channels))

    def _prefetched(
        self, group: Position, left: Position, first: Position, line: Position
    ) -> Memory | None:
        """What a line prefetches, step by step. All lines and layers cover the panel at `left`."""
        filters, depth = self.filters, self.layer * self.taps
        if filters.size * filters.dtype.itemsize <= _MAX_CACHED_BYTES:
            return None
        stride = blocks_in(self.width, self.band)
        buffer, start = filters.key(
            [group, left, first * (self.taps * self.width) + line * (depth * stride)]
        )
        return Memory(self.fn, (depth,), filters.dtype, buffer, (stride,), start).rebased()

    def _gathered(self, windows: Memory, depth: int, prefetched: Memory | None) -> Tensor:
        """`[window, channel and tap]`, given the first element of each window."""
        fn, (step,) = self.fn, windows.strides
        memory = Memory(fn, (depth,), windows.dtype, windows.rebased().buffer, (1,))
        # With the table's address in a register, all tiles outline to the same function.
        pointer = fn.emit(f"getelementptr i8, ptr {self.offsets.buffer.pointer}, i64 0")
        table = Memory(fn, (depth,), INT64, Buffer(pointer))

        def offset(index: Index) -> Vector:
            if prefetched is not None:
                prefetch(fn, address(fn, *prefetched.key(index), prefetched.dtype), cache_level=2)
            return table.load(index)

        offsets = Formula(fn, (depth,), INT64, offset, ())

        def element(index: Index) -> Vector:
            return memory.load([Affine.of(offsets.load(index[1:])) + index[0] * step])

        return Formula(fn, (windows.size, depth), windows.dtype, element, ())


def _transpose(source: Memory, target: Memory) -> None:
    """A transpose in registers. The rows of `target` are padded to whole vectors."""
    fn, (height, width) = source.fn, source.shape
    side = lanes_for(fn, source.dtype)

    def transpose_tile(top: Position, rows: int, left: Position, columns: int) -> None:
        with fn.lanes(side, columns):
            lines = [source.load([top + k, left + LANE]).widened(side) for k in range(rows)]
        with fn.lanes(side):
            for k, line in enumerate(transposed(lines, side)[:columns]):
                target.store([left + k, top + LANE], line)

    blocks(fn, height, side, lambda *rows: blocks(fn, width, side, partial(transpose_tile, *rows)))
