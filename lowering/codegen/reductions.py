"""Folding axes away, in blocks, so that rounding errors grow with the logarithm of the length."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from pir.core.types import FLOAT16, FLOAT32, DType
from pir.lowering.codegen import scalar_math
from pir.lowering.codegen.function import Function
from pir.lowering.codegen.index import LANE, Affine, Position, as_lanes
from pir.lowering.codegen.lanes import Lanes, Variable, active_lanes, select
from pir.lowering.codegen.nests import flattened, lanes_for, loop, nest, next_power_of_two
from pir.lowering.codegen.tensors import Index, Memory, Tensor, all_indices, long_axes
from pir.lowering.fusion import MOST_IN_REGISTERS

_BLOCK = 32  # terms added one after another before their sum starts a new level


def working_dtype(dtype: DType) -> DType:
    return FLOAT32 if dtype == FLOAT16 else dtype


@dataclass
class _Folder:
    fn: Function
    x: Tensor
    combine: Callable[[Lanes, Lanes], Lanes]
    identity: Lanes

    def load(self, index: Index) -> Lanes:
        return self.x.load(index).astype(self.identity.dtype)

    def fold(self, count: int, term: Callable[[Position], Lanes]) -> Lanes:
        """`term(0)` to `term(count - 1)` combined, in each lane."""
        step = 1
        while step * _BLOCK < count:
            step *= _BLOCK
        return self._fold_level(0, count, step, count, term)

    def _fold_level(
        self,
        start: Position,
        stop: Position,
        step: int,
        count: int,
        term: Callable[[Position], Lanes],
    ) -> Lanes:
        total = Variable(self.identity.widened(self.fn.width))

        def add(position: Position) -> None:
            if step == 1:
                part = term(position)
            else:
                end = position + step
                if count % step:
                    end = Affine.of(scalar_math.minimum(as_lanes(self.fn, end), count))
                part = self._fold_level(position, end, step // _BLOCK, count, term)
            total.set(self.combine(total.get(), part))

        loop(self.fn, start, stop, add, step, most_trips=_BLOCK)
        return total.get()

    def over(self, index: Index, sizes: dict[int, int], leaf: Callable[[Index], Lanes]) -> Lanes:
        """`leaf` combined over the axes in `sizes`."""
        if not sizes:
            return leaf(index)
        (axis, size), *rest = sizes.items()
        return self.fold(size, lambda i: self.over(_with(index, axis, i), dict(rest), leaf))

    def along(self, index: Index, axis: int, size: int) -> Lanes:
        """One row combined into the lanes of a vector."""
        fn, width = self.fn, self.fn.width
        whole, rest = divmod(size, width)
        total = self.fold(whole, lambda i: self.load(_with(index, axis, i * width + LANE)))
        if rest:
            with fn.lanes(width, rest):
                tail = self.load(_with(index, axis, whole * width + LANE))
                total = self.combine(total, select(active_lanes(fn), tail, self.identity))
        return total

    def across(self, lanes: Lanes) -> Lanes:
        while lanes.width > 1:
            half = lanes.width // 2
            lanes = self.combine(lanes.part(0, half), lanes.part(half, half))
        return lanes


def _with(index: Index, axis: int, position: Position) -> Index:
    return [*index[:axis], position, *index[axis + 1 :]]


def reduce(
    out: Memory,
    x: Tensor,
    axes: Sequence[int],
    combine: Callable[..., Lanes],
    identity: Any,
    unroll: bool = False,
) -> None:
    """Store in `out` the elements of `x` combined over `axes` by the scalar formula `combine`."""
    fn = x.fn
    start = Lanes.constant(fn, identity, working_dtype(x.dtype))
    folder = _Folder(fn, x, functools.partial(combine, scalar_math), start)
    kept = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
    out = out.with_unit_axes(kept)
    long = long_axes(x.shape)

    if x.size == 0:
        nest(fn, kept, lambda index: out.store(index, start))
    elif unroll or x.size <= MOST_IN_REGISTERS:
        offsets = all_indices(tuple(size if k in axes else 1 for k, size in enumerate(x.shape)))
        for index in all_indices(kept):
            terms = (folder.load([i + j for i, j in zip(index, offset)]) for offset in offsets)
            out.store(index, functools.reduce(folder.combine, terms, start))
    elif long[-1] in axes:
        last_kept = max((axis for axis in long if axis not in axes), default=-1)
        shape = flattened(x.shape, max(x.flat_from, last_kept + 1))
        *outer, inner = (axis for axis in long_axes(shape) if axis in axes)
        # Two vectors at a time hide some of the latency of the additions.
        width = min(2 * lanes_for(fn, x.dtype), next_power_of_two(shape[inner]))

        def reduce_rows(index: Index) -> None:
            with fn.lanes(width):
                sizes = {axis: shape[axis] for axis in outer}
                lanes = folder.over(
                    index, sizes, lambda row: folder.along(row, inner, shape[inner])
                )
            out.store(index, folder.across(lanes))

        nest(fn, kept, reduce_rows)
    else:
        sizes = {axis: x.shape[axis] for axis in long if axis in axes}
        width = 4 * lanes_for(fn, x.dtype)
        nest(
            fn, kept, lambda index: out.store(index, folder.over(index, sizes, folder.load)), width
        )
