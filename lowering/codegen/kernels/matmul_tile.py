"""The micro-kernel of a matrix product: a tile of the result, accumulated in registers."""

from __future__ import annotations

import functools
import operator
from contextlib import nullcontext
from typing import Any, NamedTuple, cast

from pir.core.ir.types import DType
from pir.core.support.integer_math import blocks_in
from pir.lowering.codegen.llvm.affine import LANE, Position, as_vector
from pir.lowering.codegen.llvm.function import Function
from pir.lowering.codegen.llvm.vector import Variable, Vector, mul_add
from pir.lowering.codegen.tensors.loops import at_most, lanes_for, loop, with_lanes
from pir.lowering.codegen.tensors.memoisation import call_outlined
from pir.lowering.codegen.tensors.sizes import Size, estimate, most
from pir.lowering.codegen.tensors.tensor import Memory, Tensor

_MIN_OUTLINED = 256  # multiply-adds of vectors
_IN_FLIGHT = 8  # independent multiply-adds that keep a core's pipelines full


class Tile(NamedTuple):
    rows: int
    columns: int

    @classmethod
    def choose(cls, fn: Function, m: Size, n: Size, dtype: DType) -> Tile:
        """The one that covers an `m` by `n` result in the fewest cycles."""
        lanes = lanes_for(fn, dtype)
        # The last tile of a run-time size costs as much as a whole one, so it should be narrow.
        m, n = estimate(m), n if isinstance(n, int) else 2 * lanes

        def cycles(tile: Tile) -> float:
            return sum(
                across * down * _step_cost(height, blocks_in(width, lanes))
                for across, width in _cover(n, tile.columns)
                for down, height in _cover(m, tile.rows)
            )

        tiles = [
            cls(rows, vectors * lanes)
            for vectors in (1, 2, 3, 4, 8)
            for rows in range(1, min(m, 8) + 1)
            if (vectors - 1) * lanes < n
            and rows * vectors + min(rows, vectors) + 1 <= fn.vector_registers - 2
        ]
        return min(tiles, key=cycles)


def _cover(count: int, size: int) -> list[tuple[int, int]]:
    return [(count // size, size), (count % size > 0, count % size)]


def _step_cost(rows: int, vectors: int) -> float:
    """A step is bound by its multiplications or its loads, which hinder each other a little."""
    loads = rows + 1.5 * vectors
    return max(rows * vectors, loads) + 0.25 * loads


def multiply(out: Memory, a: Tensor, b: Tensor, depth: Position, adds: bool) -> None:
    """`out = a[:, :depth] @ b[:depth]`, or `+=` if it `adds`, for an `out` that fits registers."""
    fn = out.fn
    if estimate(out.size) * a.shape[1] < _MIN_OUTLINED * lanes_for(fn, out.dtype):
        return _multiply(out, a, b, depth, adds)
    # With pointers of its own, every tile of this shape outlines to the same function.
    parts: list[Any] = [x.rebased() if isinstance(x, Memory) else x for x in (out, a, b)]
    call_outlined(fn, lambda: _multiply(parts[0], parts[1], parts[2], depth, adds))
    for buffer in (*out.buffers, *a.buffers, *b.buffers):
        buffer.touch(fn)


def _multiply(out: Memory, a: Tensor, b: Tensor, depth: Position, adds: bool) -> None:
    """A tile of run-time size has the registers for its largest. Its spare rows repeat the last."""
    fn, dtype, (height, width) = out.fn, out.dtype, out.shape
    rows, columns = (cast(int, most(fn, size)) for size in out.shape)
    lanes, max_depth = lanes_for(fn, dtype) if columns > 1 else 1, a.shape[1]
    is_static = isinstance(height, int)
    sources = [row if is_static else at_most(fn, height - 1, row) for row in range(rows)]
    vectors = [
        (start + LANE, min(lanes, width - start) if isinstance(width, int) else width - start)
        for start in range(0, columns, lanes)
    ]
    # A small tile uses several accumulators in turn, to hide the latency of a multiply-add.
    ways = max(1, min(_IN_FLIGHT // (rows * len(vectors)), max_depth // 8))
    ways = next(
        n for n in range(ways, 0, -1) if n == 1 or (isinstance(depth, int) and depth % n == 0)
    )
    zero = Vector.constant(fn, 0, dtype).widened(lanes)
    sums = [[[Variable(zero) for _ in vectors] for _ in range(rows)] for _ in range(ways)]

    def step(first: Position) -> None:
        for way, way_sums in enumerate(sums):
            factors = []
            for column, active in vectors:
                with with_lanes(fn, lanes, active):
                    factors.append(b.load([first + way, column]).astype(dtype))
            for row, totals in zip(sources, way_sums):
                factor = a.load([row, first + way]).astype(dtype).widened(lanes)
                for total, other in zip(totals, factors):
                    total.set(mul_add(factor, other, total.get()))

    with fn.lanes(1):
        loop(fn, 0, depth, step, ways, max_depth)
    for row in range(rows):
        with nullcontext() if is_static else fn.when((as_vector(fn, height) > row).name):
            for position, (column, active) in enumerate(vectors):
                with with_lanes(fn, lanes, active):
                    total = functools.reduce(operator.add, (x[row][position].get() for x in sums))
                    out.store([row, column], out.load([row, column]) + total if adds else total)
