"""The blocked loops of a matrix product, as in BLIS: over depth, column panels and row tiles."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, TypeVar, cast

from pir.core.definition.emitter import SizedType
from pir.core.support.integer_math import even_size
from pir.lowering.codegen.kernels.matmul_tile import Tile, multiply
from pir.lowering.codegen.llvm.affine import Position
from pir.lowering.codegen.schedule.loop_nests import LoopNest, Statement
from pir.lowering.codegen.schedule.tasks import Task
from pir.lowering.codegen.tensors.accesses import Footprint, Index
from pir.lowering.codegen.tensors.arena import Buffer
from pir.lowering.codegen.tensors.loops import at_most, blocks, lanes_for, loop, loops, quotient
from pir.lowering.codegen.tensors.sizes import Shape, Size, estimate, is_within
from pir.lowering.codegen.tensors.tensor import Memory, Tensor, reused_on_stack

if TYPE_CHECKING:
    from pir.lowering.codegen.emitter import Emitter

_MAX_DEPTH = 512  # of a panel, which then stays in the L2 cache; this also bounds rounding

T = TypeVar("T", bound=Tensor)


class Panels(NamedTuple):
    """A right operand as `[panel, k, column]`, so that a tile reads it in one aligned stream."""

    memory: Memory
    tile: Tile


@dataclass(eq=False)
class MatmulTask(Task):
    """`out = a @ b`. Its rows are the first axis of `out`, or the last if it goes `by_columns`."""

    g: Emitter
    out: Memory
    a: Tensor
    b: Tensor | Panels
    tile: Tile
    by_columns: bool
    packs: bool  # each block packs the panels of `b` that it needs
    depth: Position | None  # as for `matmul`

    def __post_init__(self) -> None:
        out, a, tile, by_columns = self.out, self.a, self.tile, self.by_columns
        self.has_own_frame = self.packs
        self.right = self.b.memory if isinstance(self.b, Panels) else self.b
        self.touched = dict.fromkeys([*a.buffers, *self.right.buffers, out.buffer])
        self.written = {out.buffer: None}
        self.rows = out.shape[-1 if by_columns else 0]
        weight = self.right.size if by_columns else a.size
        nbytes = max(estimate(out.size), estimate(weight)) * out.dtype.itemsize
        self.row_bytes = nbytes // estimate(self.rows)
        self.iterations = out.size * a.shape[-1]
        self.work_per_iteration = 3 / lanes_for(out.fn, out.dtype)
        if by_columns:
            self.min_rows = self.row_alignment = tile.columns
        elif out.ndim == 2:
            self.min_rows = min(estimate(self.rows), tile.rows * (8 if self.packs else 2))

    def footprints(self) -> Iterable[tuple[Buffer, Footprint | None]]:
        for x in (self.out, self.a, self.right):
            has_rows = not self.by_columns and (x is not self.right or self.out.ndim > 2)
            for buffer, strides, offset, _ in (access for access in x.accesses if access.is_memory):
                footprint = Footprint.of(strides, x.shape, offset) if strides and has_rows else None
                yield buffer, footprint

    def emit(self, start: Position, count: Size, block: Position) -> None:
        *batch, m, n = self.out.shape
        if self.by_columns:
            self._matrix((), 0, m, start, count)
        elif not batch:
            self._matrix((), start, count, 0, n)
        else:
            sizes, zero = dict(enumerate([count, *batch[1:]])), [0] * len(batch)
            loops(
                self.g.fn, zero, sizes, lambda i: self._matrix([i[0] + start, *i[1:]], 0, m, 0, n)
            )

    def _matrix(
        self, batch: Index, top: Position, height: Size, left: Position, width: Size
    ) -> None:
        fn, k = self.g.fn, self.a.shape[-1]
        step = even_size(k, _MAX_DEPTH) if isinstance(k, int) else _MAX_DEPTH // 2
        limit = self.depth if isinstance(k, int) else k
        shape = step, self.tile.columns
        storage = reused_on_stack(fn, "panel", shape, self.out.dtype) if self.packs else None

        def layer(first: Position, max_depth: int, adds: bool) -> None:
            depth: Position = max_depth
            if limit is not None:
                depth = at_most(fn, limit - first, max_depth)

            def panel(offset: Position, columns: Size) -> None:
                right = self._panel(batch, first, max_depth, left + offset, columns)
                if storage is not None:
                    right = self._packed(right, storage, depth)

                def tile(row: Position, rows: Size) -> None:
                    a = _part(self.a, (rows, max_depth), batch, top + row, first)
                    out = _part(self.out, (rows, columns), batch, top + row, left + offset)
                    multiply(out, a, right, depth, adds)

                blocks(fn, height, self.tile.rows, tile)

            blocks(fn, width, self.tile.columns, panel)

        if is_within(k, step):
            return layer(0, k, self.depth is not None)
        if self.depth is None:
            zeros = self.g.splat(SizedType((height, width), self.out.dtype), 0)
            _copy_now(self.g, _part(self.out, zeros.shape, batch, top, left), zeros)
        if isinstance(k, int):
            blocks(fn, k, step, lambda first, max_depth: layer(first, max_depth, True))
        else:
            loop(fn, 0, k, lambda first: layer(first, step, True), step)

    def _panel(
        self, batch: Index, first: Position, depth: int, left: Position, columns: Size
    ) -> Tensor:
        if isinstance(self.b, Panels):
            number = quotient(self.g.fn, left, self.tile.columns)
            return _part(self.right, (depth, columns), [number], first, 0)
        return _part(self.right, (depth, columns), batch, first, left)

    def _packed(self, panel: Tensor, storage: Memory, depth: Position) -> Tensor:
        packed = storage.view(panel.shape, lambda index: index)

        def copy_row(k: Position) -> None:
            _copy_now(self.g, *(x.window(0, k, k + 1) for x in (packed, panel)))

        if isinstance(depth, int):
            _copy_now(self.g, packed, panel)
        else:
            loop(self.g.fn, 0, depth, copy_row, max_iterations=panel.shape[0])
        return packed


def _part(x: T, shape: Shape, batch: Index, top: Position, left: Position) -> T:
    return cast(T, x.view(shape, lambda index: (*batch, top + index[0], left + index[1])))


def _copy_now(g: Emitter, target: Memory, source: Tensor) -> None:
    LoopNest(g.arena, Statement.of(target, source)).emit_whole()
