"""Matrix products: chooses the vector axis, which operands to pack, and how to split the work."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from pir.core.definition.emitter import SizedType
from pir.core.ir.types import working_dtype
from pir.lowering.codegen.kernels.matmul_task import MatmulTask, Panels
from pir.lowering.codegen.kernels.matmul_tile import Tile
from pir.lowering.codegen.llvm.affine import Position
from pir.lowering.codegen.tensors.layouts import fills_better
from pir.lowering.codegen.tensors.loops import lanes_for
from pir.lowering.codegen.tensors.sizes import Shape, Size, are_static, divided, estimate, is_within
from pir.lowering.codegen.tensors.tensor import MAX_IN_REGISTERS, Memory, Tensor

if TYPE_CHECKING:
    from pir.lowering.codegen.emitter import Emitter

_MAX_SHARED_BYTES = 1 << 18  # a larger right operand is split between threads, not read by each
_MAX_UNPACKED_BYTES = 1 << 14
_MAX_SCATTERED = 1 << 19  # elements of a transposed left operand that is read in place
_CACHED_BYTES = 1 << 24  # what a core can count on in the last-level cache
_MIN_SUMMED_ROWS = 512  # enough for several blocks
_NARROW = 4  # fewer columns than this waste a vector


def _as_matrices(a: Shape, b: Shape) -> tuple[Shape, Shape]:
    return (1, *a) if len(a) == 1 else a, (*b, 1) if len(b) == 1 else b


def _swapped(x: Tensor) -> Tensor:
    swapped: Tensor = x.permuted([*range(x.ndim - 2), x.ndim - 1, x.ndim - 2])
    return swapped


def _should_transpose(m: int, n: int, like: Tensor) -> bool:
    """Whether to compute `(b.T @ a.T).T`, since vectors run along the columns."""
    return (n < _NARROW and m > n) or fills_better(m, n, lanes_for(like.fn, like.dtype))


def _is_uncached(x: Tensor) -> bool:
    return estimate(x.size) * x.dtype.itemsize > _CACHED_BYTES


def _can_share_pass(b: Tensor) -> bool:
    """Whether `row @ b`, as a sum of rows, can fuse with deferred work such as `b @ x`."""
    is_read = _rows_are_adjacent(b) and any(x.has_pending_read for x in b.buffers)
    is_long = _is_uncached(b) and estimate(b.shape[0]) >= _MIN_SUMMED_ROWS
    return bool(
        is_read and is_long and are_static(b.shape[1]) and b.shape[1] >= lanes_for(b.fn, b.dtype)
    )


def pack_invariant(g: Emitter, a: Shape, b: Shape, position: int, operand: Tensor) -> None:
    """Hoist the packing of a loop-invariant operand, if it is the one that tiles stream."""
    a, b = _as_matrices(a, b)
    m, k, n = map(estimate, (math.prod(a[:-1]), a[-1], b[-1]))
    transposes = _should_transpose(m, n, operand)
    is_streamed = position == (0 if transposes else 1) and operand.ndim == len(b) == 2
    if (
        is_streamed
        and k > _NARROW
        and max(m, n) >= _NARROW
        and m * n
        and estimate(operand.size) > 64
    ):
        key, m = (operand.accesses, operand.shape, transposes), n if transposes else m
        is_read_once = m == 1 and _is_uncached(operand)  # so memory sets the pace
        if key not in g.packed and isinstance(operand, Memory) and not is_read_once:
            g.packed[key] = _pack(g, _swapped(operand) if transposes else operand, m)


def _pack(g: Emitter, b: Tensor, m: Size) -> Panels:
    (k, n), dtype = b.shape, working_dtype(b.dtype)
    tile = Tile.choose(g.fn, m, n, dtype)
    whole, rest = divided(g.fn, n, width := tile.columns)
    memory = g.scratch((whole + bool(rest), k, width), dtype)
    g.copy(
        memory.window(0, 0, whole), b.view((whole, k, width), lambda i: (i[1], i[0] * width + i[2]))
    )
    g.copy(
        memory.view((k, rest), lambda i: (whole, *i)),
        b.window(1, whole * width, whole * width + rest),
    )
    return Panels(memory, tile)


def matmul(g: Emitter, out: Memory, a: Tensor, b: Tensor, depth: Position | None = None) -> None:
    """`out = a @ b`; with a `depth`, `out += a[:, :depth] @ b[:depth]`."""
    packed = [
        g.packed.get((x.accesses, x.shape, is_transposed)) if isinstance(x, Memory) else None
        for x, is_transposed in ((a, True), (b, False))
    ]
    a, b = (x.reshaped(shape) for x, shape in zip((a, b), _as_matrices(a.shape, b.shape)))
    batch = out.shape[: max(a.ndim, b.ndim) - 2]
    (m, k), n = a.shape[-2:], b.shape[-1]
    out = out.reshaped((*batch, m, n))
    height = math.prod(batch) * m
    if (
        out.size
        and batch
        and b.size == k * n
        and a.size == height * k
        and (rows := a.reshaped((height, k)))
        and (flat := out.reshaped((height, n)))
    ):
        out, a, b, batch, m = flat, rows, b.reshaped((k, n)), (), height
    a, b = a.broadcast_to((*batch, m, k)), b.broadcast_to((*batch, k, n))
    is_tiny = not out.size or (
        is_within(out.size, MAX_IN_REGISTERS) and is_within(out.size * k, 64)
    )
    m, k, n = map(estimate, (m, k, n))
    if transposes := _should_transpose(m, n, out):
        out, a, b, m, n = _swapped(out), _swapped(b), _swapped(a), n, m  # type: ignore[assignment]
    panels = None if batch else packed[0 if transposes else 1]

    is_strided = (m < _NARROW and not (panels or _rows_are_adjacent(b))) or 1 in out.strides[:-2]
    is_thin = k <= 1 or n < _NARROW or (transposes and k <= _NARROW)
    if depth is None and m == 1 and not batch and _can_share_pass(b):
        return _sum_of_rows(g, out, a, b)
    if depth is None and (is_tiny or is_strided or is_thin):
        return _sum_of_products(g, out, a, b)
    _in_tiles(g, out, a, b, panels, depth)


def _in_tiles(
    g: Emitter, out: Memory, a: Tensor, b: Tensor, panels: Panels | None, depth: Position | None
) -> None:
    (*batch, m, n), k = map(estimate, out.shape), estimate(a.shape[-1])
    dtype = working_dtype(out.dtype)
    total = out if dtype == out.dtype else g.scratch(out.shape, dtype)
    if depth is not None:
        g.copy(total, out)
    tile = panels.tile if panels else Tile.choose(g.fn, out.shape[-2], out.shape[-1], dtype)
    is_scattered = (
        estimate(a.size) > _MAX_SCATTERED and not _rows_are_adjacent(a) and n > 8 * tile.columns
    )
    if is_scattered or (not isinstance(a, Memory) and n > tile.columns):
        a = g.stored(a)
    nbytes = k * n * dtype.itemsize
    # Every thread reads the whole of the operand that is not split.
    is_right_large = n >= m or (nbytes > _MAX_SHARED_BYTES and n >= 4 * tile.columns)
    by_columns = not batch and n >= 2 * tile.columns and (m < 8 * tile.rows or is_right_large)
    is_fine_unpacked = _rows_are_adjacent(b) and (
        m <= 2 * tile.rows or nbytes <= _MAX_UNPACKED_BYTES
    )
    if not (panels or batch or by_columns or is_fine_unpacked or depth is not None):
        panels = _pack(g, b, out.shape[-2])
        panels.memory.buffer.is_dead = True
    packs = not (panels or is_fine_unpacked)
    g.schedule.add_task(MatmulTask(g, total, a, panels or b, tile, by_columns, packs, depth))
    g.copy(out, total)


def _rows_are_adjacent(x: Tensor) -> bool:
    return isinstance(x, Memory) and x.strides[-1] == 1


def _sum_of_products(g: Emitter, out: Memory, a: Tensor, b: Tensor) -> None:
    shape, dtype = (*out.shape, a.shape[-1]), working_dtype(out.dtype)
    left = a.view(shape, lambda i: (*i[:-2], i[-1]))
    right = b.view(shape, lambda i: (*i[:-3], i[-1], i[-2]))
    products = g.map(SizedType(shape, dtype), lambda m, x, y: x * y, left, right)
    g.reduce(out, products, [out.ndim], lambda m, x, y: x + y, 0)


def _sum_of_rows(g: Emitter, out: Memory, a: Tensor, b: Tensor) -> None:
    weights = a.view(b.shape, lambda i: (0, i[0]))
    products = g.map(
        SizedType(b.shape, working_dtype(out.dtype)), lambda m, x, y: x * y, weights, b
    )
    g.reduce(out, products, [0], lambda m, x, y: x + y, 0)
