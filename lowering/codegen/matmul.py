"""Matrix products as register tiles."""

from __future__ import annotations

from collections.abc import Callable

from pir.core.types import DType, Shape
from pir.lowering.codegen import scalar_math
from pir.lowering.codegen.index import Affine, Position, as_lanes
from pir.lowering.codegen.lanes import Lanes, Variable
from pir.lowering.codegen.nests import copy, lanes_for, loop, nest, strips
from pir.lowering.codegen.reductions import reduce, working_dtype
from pir.lowering.codegen.tensors import Formula, Index, Memory, Tensor
from pir.lowering.fusion import MOST_IN_REGISTERS

_TILE_ROWS = 6
_DEPTH = 256  # of a panel of the right operand, which then stays in the first caches
_MOST_UNROLLED = 64  # multiplications

Scratch = Callable[[Shape, DType], Memory]


def matmul(out: Memory, a: Tensor, b: Tensor, scratch: Scratch) -> None:
    """`out = a @ b`. `scratch` gives temporary memory."""
    a = a.with_unit_axes((1, *a.shape)) if a.ndim == 1 else a
    batch_rank = max(a.ndim, b.ndim) - 2
    b = b.with_unit_axes((*b.shape, 1)) if b.ndim == 1 else b
    (m, k), n, batch = a.shape[-2:], b.shape[-1], out.shape[:batch_rank]
    out = out.reshaped((*batch, m, n))
    a, b = a.broadcast_to((*batch, m, k)), b.broadcast_to((*batch, k, n))
    swap = [*range(batch_rank), batch_rank + 1, batch_rank]
    if n < 4 and m > n:  # vectors run along the columns, so those should be many
        out, a, b, m, n = out.permuted(swap), b.permuted(swap), a.permuted(swap), n, m

    is_tiny = out.size <= MOST_IN_REGISTERS and out.size * k <= _MOST_UNROLLED
    if is_tiny or k == 0 or n < 4 or (m < 4 and k > 1 and not _rows_are_adjacent(b)):
        return _dot_products(out, a, b, is_tiny)
    wide = working_dtype(out.dtype)
    total = out if wide == out.dtype else scratch(out.shape, wide)
    nest(out.fn, batch, lambda index: _tiles(total, a, b, index, scratch))
    copy(out, total)


def _rows_are_adjacent(x: Tensor) -> bool:
    return isinstance(x, Memory) and x.strides[-1] == 1


def _dot_products(out: Memory, a: Tensor, b: Tensor, unroll: bool) -> None:
    wide = working_dtype(out.dtype)

    def product(index: Index) -> Lanes:
        *batch, i, j, k = index
        term: Lanes = a.load([*batch, i, k]).astype(wide) * b.load([*batch, k, j]).astype(wide)
        return term

    products = Formula(out.fn, (*out.shape, a.shape[-1]), wide, product, flat_from=out.ndim)
    reduce(out, products, [out.ndim], lambda m, x, y: x + y, 0, unroll)


def _tiles(out: Memory, a: Tensor, b: Tensor, batch: Index, scratch: Scratch) -> None:
    fn, dtype, (m, depth), n = out.fn, out.dtype, a.shape[-2:], out.shape[-1]
    rows = min(m, _TILE_ROWS)
    vectors = fn.vector_registers // 8 * (2 if rows <= 2 else 1)
    width = vectors * lanes_for(fn, dtype)
    packs = m > 4 * _TILE_ROWS or (m > rows and not _rows_are_adjacent(b))
    packed = scratch((min(depth, _DEPTH), width), dtype) if packs else None

    def panel(j: Position, first: Position) -> None:
        stop: Position = depth
        if depth > _DEPTH:
            stop = Affine.of(scalar_math.minimum(as_lanes(fn, first + _DEPTH), depth))
        lane = Affine(0, {}, j.step) if isinstance(j, Affine) and j.step else 0

        def b_row(k: Position) -> Lanes:
            return b.load([*batch, k, j]).astype(dtype)

        if packed is not None:
            loop(fn, first, stop, lambda k: packed.store([k - first, lane], b_row(k)), 1, _DEPTH)

        def tile(top: Position, height: int) -> None:
            sums = [Variable(Lanes.constant(fn, 0, dtype).widened(fn.width)) for _ in range(height)]

            def accumulate(k: Position) -> None:
                right = b_row(k) if packed is None else packed.load([k - first, lane])
                for row, total in enumerate(sums):
                    total.set(total.get() + a.load([*batch, top + row, k]).astype(dtype) * right)

            loop(fn, first, stop, accumulate, 1, _DEPTH)
            for row, total in enumerate(sums):
                index = [*batch, top + row, j]
                out.store(index, out.load(index) + total.get() if depth > _DEPTH else total.get())

        loop(fn, 0, m - m % rows, lambda top: tile(top, rows), rows)
        if m % rows:
            tile(m - m % rows, m % rows)

    if depth > _DEPTH:
        zero = Lanes.constant(fn, 0, dtype)
        nest(fn, (m, n), lambda index: out.store([*batch, *index], zero), lanes_for(fn, dtype))
    loop(fn, 0, depth, lambda first: strips(fn, n, width, lambda j: panel(j, first)), _DEPTH)
