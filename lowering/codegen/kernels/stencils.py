"""Stencils: pooling and depthwise convolution, whose windows stay within one channel."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cache
from typing import TYPE_CHECKING, Any

from pir.core.ir.types import working_dtype
from pir.core.support.integer_math import blocks_in, even_size, next_power_of_two
from pir.dialects.pd_op.nn.sliding_windows import Sliding
from pir.lowering.codegen.kernels.window_layout import Planes
from pir.lowering.codegen.llvm.affine import LANE, Position
from pir.lowering.codegen.llvm.vector import Vector
from pir.lowering.codegen.math import scalar_math
from pir.lowering.codegen.schedule.tasks import Task
from pir.lowering.codegen.tensors.accesses import Footprint, Index, dot
from pir.lowering.codegen.tensors.arena import Buffer
from pir.lowering.codegen.tensors.loops import blocks, lanes_for, loops, unravelled
from pir.lowering.codegen.tensors.tensor import Memory, Tensor, row_major

if TYPE_CHECKING:
    from pir.lowering.codegen.emitter import Emitter

MAX_TAPS = 49  # of a stencil, which unrolls them
_MAX_TERMS = 192  # in a tile
_MAX_VECTORS = 8  # in a tile


def reduce_windows(
    g: Emitter,
    out: Memory,
    x: Tensor,
    sliding: Sliding,
    fill: float,
    combine: Callable[..., Vector],
    identity: Any,
) -> None:
    """Store in `out` each window of `x`, reduced by a scalar formula."""
    if out.size and math.prod(sliding.kernel_size) <= MAX_TAPS:
        return g.schedule.add_task(Stencil(out, Planes(g, x, sliding, fill), combine))
    patches = sliding.padded(g, x, fill).view(sliding.patches_shape, sliding.source)
    g.reduce(out, patches, range(2, x.ndim), combine, identity)


class Stencil(Task):
    """A row is one channel of one image. `weights` are `[channel, multiplier, tap]`.

    A tile is some vectors, one below the other, so that the taps of different ones share loads.
    Where lines of windows are short, a vector holds several.
    """

    def __init__(
        self,
        out: Memory,
        planes: Planes,
        combine: Callable[..., Vector],
        weights: Memory | None = None,
    ) -> None:
        self.fn, self.combine, self.weights, self.starts = out.fn, combine, weights, planes.starts
        batch, self.channels, size = planes.memory.shape
        self.rows = batch * self.channels
        # A sequence is an image of one line.
        self.windows, self.pitches = (1, *planes.windows), (size, *planes.pitches)
        self.out: Memory = out.reshaped(
            (self.rows, out.shape[1] // self.channels, math.prod(self.windows))
        )
        self.source: Memory = planes.memory.reshaped((self.rows, size))
        self.touched = {x.buffer: None for x in (out, self.source, weights) if x is not None}
        self.written = {out.buffer: None}
        self.row_bytes = max(size, out.size // self.rows) * out.dtype.itemsize
        self.lanes = lanes_for(self.fn, out.dtype)
        #: The lines in a vector.
        self.lines_per_vector = max(self.lanes - self.windows[-1], 0) // self.pitches[-2] + 1

    def footprints(self) -> Iterable[tuple[Buffer, Footprint | None]]:
        for x in (self.out, self.source):
            yield x.buffer, Footprint.of(x.strides, x.shape, x.offset)
        if self.weights is not None:
            yield self.weights.buffer, None

    def emit(self, start: Position, count: int, block: Position) -> None:
        fn, (*outer, height, width) = self.fn, (self.out.shape[1], *self.windows)
        vectors = min(_MAX_TERMS // len(self.starts), _MAX_VECTORS)
        tall = self.lines_per_vector * even_size(blocks_in(height, self.lines_per_vector), vectors)

        def image(index: Index) -> None:
            def band(top: Position, lines: int) -> None:
                corner = [start + index[0], *index[1:], top]
                blocks(fn, width, self.lanes, lambda x, n: self._tile([*corner, x], lines, n))

            blocks(fn, height, tall, band)

        loops(fn, [0] * (1 + len(outer)), dict(enumerate([count, *outer])), image)

    def _tile(self, corner: Index, lines: int, width: int) -> None:
        fn, pitch, dtype = self.fn, self.pitches[-2], working_dtype(self.out.dtype)
        (row, multiplier, *place), tops = corner, range(0, lines, self.lines_per_vector)
        origin, weight = dot(place, self.pitches), self._weights(row, multiplier)
        # For each vector, the lanes that hold windows.
        kept = {
            top: [
                k * pitch + x
                for k in range(min(self.lines_per_vector, lines - top))
                for x in range(width)
            ]
            for top in tops
        }
        lanes = next_power_of_two(kept[0][-1] + 1)
        users: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)
        for top in tops:
            for tap, start in enumerate(self.starts):
                users[start + top * pitch].append((top, tap))
        totals: dict[int, Vector] = {}
        # Column by column, so that few weights are in registers at a time.
        for offset in sorted(users, key=lambda offset: (offset % pitch, offset)):
            with fn.lanes(lanes, max(kept[top][-1] for top, _ in users[offset]) + 1):
                loaded = self.source.load([row, origin + offset + LANE]).astype(dtype)
            for top, tap in users[offset]:
                term = loaded if weight is None else loaded * weight(tap)
                totals[top] = (
                    self.combine(scalar_math, totals[top], term) if top in totals else term
                )
        for top, total in totals.items():
            if len(picks := kept[top]) > width:
                total = total.shuffled(picks + [0] * (lanes - len(picks)))
            first = dot(place, row_major(self.windows)) + top * self.windows[-1]
            with fn.lanes(lanes, len(picks)):
                self.out.store([row, multiplier, first + LANE], total)

    def _weights(self, row: Position, multiplier: Position) -> Callable[[int], Vector] | None:
        if (weights := self.weights) is None:
            return None
        _, channel = unravelled(self.fn, row, (self.rows // self.channels, self.channels))
        dtype = working_dtype(weights.dtype)
        return cache(lambda tap: weights.load([channel, multiplier, tap]).astype(dtype))
