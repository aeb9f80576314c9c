"""Matrix products: which operand the vectors run along, what is packed, and how the work is cut."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple, TypeVar, cast

from pir.core.types import Shape, TensorType
from pir.lowering.codegen import scalar_math
from pir.lowering.codegen.accesses import Footprint, Index
from pir.lowering.codegen.arena import Buffer
from pir.lowering.codegen.index import Affine, Position, as_lanes
from pir.lowering.codegen.layouts import fills_better
from pir.lowering.codegen.nests import blocks, lanes_for, loop, loops
from pir.lowering.codegen.reductions import working_dtype
from pir.lowering.codegen.sweeps import Statement, Sweep
from pir.lowering.codegen.tasks import Task
from pir.lowering.codegen.tensors import Memory, Tensor, in_room
from pir.lowering.codegen.tiles import Tile, multiply
from pir.lowering.fusion import MOST_IN_REGISTERS

if TYPE_CHECKING:
    from pir.lowering.codegen.emitter import Emitter

_MOST_DEPTH = (
    512  # of a panel, which then stays in the second cache; it also bounds rounding errors
)
_MOST_SHARED_BYTES = 1 << 18  # a larger right operand is split between threads, not read by each
_MOST_UNPACKED_BYTES = 1 << 14
_MOST_SCATTERED = 1 << 19  # elements of a transposed left operand that is read where it lies
_NARROW = 4  # fewer columns than this waste a vector

T = TypeVar("T", bound=Tensor)


class Panels(NamedTuple):
    """A right operand as `[panel, k, column]`, so that a tile reads it in one aligned stream."""

    memory: Memory
    tile: Tile


def _as_matrices(a: Shape, b: Shape) -> tuple[Shape, Shape]:
    return (1, *a) if len(a) == 1 else a, (*b, 1) if len(b) == 1 else b


def _swapped(x: Tensor) -> Tensor:
    swapped: Tensor = x.permuted([*range(x.ndim - 2), x.ndim - 1, x.ndim - 2])
    return swapped


def _turns_round(m: int, n: int, like: Tensor) -> bool:
    """Vectors run along the columns, so those should be many."""
    return (n < _NARROW and m > n) or fills_better(m, n, lanes_for(like.fn, like.dtype))


def pack_ahead(g: Emitter, a: Shape, b: Shape, position: int, operand: Tensor) -> None:
    """Pack the operand at `position` for the products in a loop, if it is one that tiles stream."""
    a, b = _as_matrices(a, b)
    m, k, n = math.prod(a[:-1]), a[-1], b[-1]
    turns = _turns_round(m, n, operand)
    is_streamed = position == (0 if turns else 1) and operand.ndim == len(b) == 2
    if is_streamed and k > _NARROW and max(m, n) >= _NARROW and m * n and operand.size > 64:
        key, m = (operand.accesses, operand.shape, turns), n if turns else m
        if key not in g.packed and isinstance(operand, Memory):
            g.packed[key] = _pack(g, _swapped(operand) if turns else operand, m)


def _pack(g: Emitter, b: Tensor, m: int) -> Panels:
    (k, n), dtype = b.shape, working_dtype(b.dtype)
    tile = Tile.choose(g.fn, m, n, dtype)
    whole, rest = divmod(n, width := tile.columns)
    memory = g.scratch((whole + bool(rest), k, width), dtype)
    g.copy(
        memory.window(0, 0, whole), b.view((whole, k, width), lambda i: (i[1], i[0] * width + i[2]))
    )
    g.copy(memory.view((k, rest), lambda i: (whole, *i)), b.window(1, n - rest, n))
    return Panels(memory, tile)


def matmul(g: Emitter, out: Memory, a: Tensor, b: Tensor, depth: Position | None = None) -> None:
    """`out = a @ b`; with a `depth`, `out += a[:, :depth] @ b[:depth]`."""
    packed = [
        g.packed.get((x.accesses, x.shape, x is a)) if isinstance(x, Memory) else None
        for x in (a, b)
    ]
    a, b = (x.reshaped(shape) for x, shape in zip((a, b), _as_matrices(a.shape, b.shape)))
    batch = out.shape[: max(a.ndim, b.ndim) - 2]
    (m, k), n = a.shape[-2:], b.shape[-1]
    out = out.reshaped((*batch, m, n))
    if (
        out.size
        and batch
        and b.size == k * n
        and (rows := a.reshaped((out.size // n, k)))
        and (flat := out.reshaped((out.size // n, n)))
    ):
        out, a, b, batch, m = flat, rows, b.reshaped((k, n)), (), out.size // n
    a, b = a.broadcast_to((*batch, m, k)), b.broadcast_to((*batch, k, n))
    if turns := _turns_round(m, n, out):
        out, a, b, m, n = _swapped(out), _swapped(b), _swapped(a), n, m  # type: ignore[assignment]
    panels = None if batch else packed[0 if turns else 1]

    is_tiny = not out.size or (out.size <= MOST_IN_REGISTERS and out.size * k <= 64)
    is_strided = (m < _NARROW and not (panels or _rows_are_adjacent(b))) or 1 in out.strides[:-2]
    if depth is None and (
        is_tiny or k <= 1 or n < _NARROW or is_strided or (turns and k <= _NARROW)
    ):
        return _sum_of_products(g, out, a, b)
    dtype = working_dtype(out.dtype)
    total = out if dtype == out.dtype else g.scratch(out.shape, dtype)
    if depth is not None:
        g.copy(total, out)
    tile = panels.tile if panels else Tile.choose(g.fn, m, n, dtype)
    is_scattered = a.size > _MOST_SCATTERED and not _rows_are_adjacent(a) and n > 8 * tile.columns
    if is_scattered or (not isinstance(a, Memory) and n > tile.columns):
        a = g.stored(a)
    nbytes = k * n * dtype.itemsize
    # Every thread reads the whole of the operand that is not split.
    is_right_large = n >= m or (nbytes > _MOST_SHARED_BYTES and n >= 4 * tile.columns)
    by_columns = not batch and n >= 2 * tile.columns and (m < 8 * tile.rows or is_right_large)
    is_fine_unpacked = _rows_are_adjacent(b) and (
        m <= 2 * tile.rows or nbytes <= _MOST_UNPACKED_BYTES
    )
    if not (panels or batch or by_columns or is_fine_unpacked or depth is not None):
        panels = _pack(g, b, m)
        panels.memory.buffer.is_dead = True
    packs = not (panels or is_fine_unpacked)
    g.schedule.add_task(_Product(g, total, a, panels or b, tile, by_columns, packs, depth))
    g.copy(out, total)


def _rows_are_adjacent(x: Tensor) -> bool:
    return isinstance(x, Memory) and x.strides[-1] == 1


def _sum_of_products(g: Emitter, out: Memory, a: Tensor, b: Tensor) -> None:
    shape, dtype = (*out.shape, a.shape[-1]), working_dtype(out.dtype)
    left = a.view(shape, lambda i: (*i[:-2], i[-1]))
    right = b.view(shape, lambda i: (*i[:-3], i[-1], i[-2]))
    products = g.map(TensorType(shape, dtype), lambda m, x, y: x * y, left, right)
    g.reduce(out, products, [out.ndim], lambda m, x, y: x + y, 0)


class _Product(Task):
    """Its rows are panels if it goes `by_columns`, else the first axis of the result."""

    def __init__(
        self,
        g: Emitter,
        out: Memory,
        a: Tensor,
        b: Tensor | Panels,
        tile: Tile,
        by_columns: bool,
        packs: bool,
        depth: Position | None,
    ) -> None:
        self.g, self.out, self.a, self.b, self.tile, self.depth = g, out, a, b, tile, depth
        self.by_columns, self.has_own_frame = by_columns, packs
        self.right = b.memory if isinstance(b, Panels) else b
        self.touched = dict.fromkeys([*a.buffers, *self.right.buffers, out.buffer])
        self.written = {out.buffer: None}
        self.rows = -(-out.shape[-1] // tile.columns) if by_columns else out.shape[0]
        weight = self.right.size if by_columns else a.size
        self.row_bytes = max(out.size, weight) * out.dtype.itemsize // self.rows
        if by_columns:
            self.rows = out.shape[-1]
            self.row_bytes, self.least_rows = self.row_bytes // tile.columns, tile.columns
            self.row_alignment = tile.columns
        elif out.ndim == 2:
            self.least_rows = min(self.rows, tile.rows * (8 if packs else 2))

    def footprints(self) -> Iterable[tuple[Buffer, Footprint | None]]:
        for x in (self.out, self.a, self.right):
            has_rows = not self.by_columns and (x is not self.right or self.out.ndim > 2)
            for buffer, strides, offset, _ in (access for access in x.accesses if access.is_memory):
                yield (
                    buffer,
                    Footprint.of(strides, x.shape, offset) if strides and has_rows else None,
                )

    def emit(self, start: Position, count: int, block: Position) -> None:
        *batch, m, n = self.out.shape
        if self.by_columns:
            self._matrix((), 0, m, start, count)
        elif not batch:
            self._matrix((), start, count, 0, n)
        else:
            sizes = dict(enumerate([count, *batch[1:]]))
            loops(
                self.g.fn,
                [0] * len(batch),
                sizes,
                lambda i: self._matrix([i[0] + start, *i[1:]], 0, m, 0, n),
            )

    def _matrix(self, batch: Index, top: Position, height: int, left: Position, width: int) -> None:
        fn, k = self.g.fn, self.a.shape[-1]
        step = -(-k // -(-k // _MOST_DEPTH))
        room = (
            in_room(fn, "panel", (step, self.tile.columns), self.out.dtype)
            if self.has_own_frame
            else None
        )

        def layer(first: Position, most: int, adds: bool) -> None:
            depth: Position = most
            if self.depth is not None:
                depth = Affine.of(scalar_math.minimum(as_lanes(fn, self.depth - first), most))

            def panel(offset: Position, columns: int) -> None:
                right = self._panel(batch, first, most, left + offset, columns)
                if room is not None:
                    right = self._packed(right, room, depth)

                def tile(row: Position, rows: int) -> None:
                    a = _part(self.a, (rows, most), batch, top + row, first)
                    out = _part(self.out, (rows, columns), batch, top + row, left + offset)
                    multiply(out, a, right, depth, adds)

                blocks(fn, height, self.tile.rows, tile)

            blocks(fn, width, self.tile.columns, panel)

        if k <= step:
            return layer(0, k, self.depth is not None)
        if self.depth is None:
            zeros = self.g.splat(TensorType((height, width), self.out.dtype), 0)
            _copy_now(self.g, _part(self.out, zeros.shape, batch, top, left), zeros)
        blocks(fn, k, step, lambda first, most: layer(first, most, True))

    def _panel(
        self, batch: Index, first: Position, depth: int, left: Position, columns: int
    ) -> Tensor:
        fn = self.g.fn
        if isinstance(self.b, Panels):
            number = (
                left // self.tile.columns
                if isinstance(left, int)
                else Affine.of(scalar_math.truncated_divide(as_lanes(fn, left), self.tile.columns))
            )
            return _part(self.right, (depth, columns), [number], first, 0)
        return _part(self.right, (depth, columns), batch, first, left)

    def _packed(self, panel: Tensor, room: Memory, depth: Position) -> Tensor:
        packed = room.view(panel.shape, lambda index: index)

        def copy_row(k: Position) -> None:
            _copy_now(self.g, *(x.window(0, k, k + 1) for x in (packed, panel)))

        if isinstance(depth, int):
            _copy_now(self.g, packed, panel)
        else:
            loop(self.g.fn, 0, depth, copy_row, most_trips=panel.shape[0])
        return packed


def _part(x: T, shape: Shape, batch: Index, top: Position, left: Position) -> T:
    return cast(T, x.view(shape, lambda index: (*batch, top + index[0], left + index[1])))


def _copy_now(g: Emitter, target: Memory, source: Tensor) -> None:
    Sweep(g.arena, Statement.of(target, source)).emit_whole()
