"""Sorting along an axis. NaN counts as the greatest value."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

from pir.core.building.value import Tensor, Value
from pir.core.definition import Emitter, Namespace, NativeMemory, NativeTensor, Operand
from pir.core.ir.traits import Trait
from pir.core.ir.types import DYNAMIC, INT64, Array, Shape, TensorType, tensor_type
from pir.core.operation import Op
from pir.dialects.pd_op.indexing.read_write import index_add
from pir.dialects.pd_op.indexing.take_and_tile import along_lines, with_axis
from pir.dialects.pd_op.shape.creation import zeros_like
from pir.dialects.pd_op.support.batching import AlongAxis
from pir.dialects.pd_op.support.shape_rules import require_axes

_MAX_RANKED = 128  # elements; up to here, comparing all pairs in vectors beats merging
_MIN_IN_NETWORK = 16  # elements; from here, values alone are best sorted by a network
_ALWAYS_NATIVE = 12  # for lines this short, NumPy spends its time going from one to the next
_MERGE_COST = 32  # of an element in one pass of a merge sort

Order = Callable[[Operand, Operand], Operand]
# Takes a position of the sorted line, the element that belongs there, and where that came from.
Put = Callable[[Operand, Operand, Operand], None]


def precedes(a: Operand, b: Operand) -> Operand:
    return (a < b) | ((b != b) & (a == a)) if a.dtype.kind == "f" else a < b


def _rank_sort(g: Emitter, line: NativeTensor, before: Order, put: Put) -> None:
    """An element's place is the number of elements that go before it."""
    keys, ranks = g.stored(line), g.scratch(line.shape, INT64)

    def rank(index: Sequence[Operand]) -> None:
        mine, count = keys.load(index), g.variable(0, INT64)

        def compare(other: Operand) -> None:
            key, is_earlier = keys.load([other]), g.index_value(other) < g.index_value(index[0])
            goes_first = before(key, mine) | (is_earlier & ~before(mine, key))
            count.set(count.get() + goes_first.astype(INT64))

        g.loop(0, line.size, compare)
        ranks.store(index, count.get())

    g.each(line.shape, rank, line.dtype)
    g.each(line.shape, lambda i: put(g.as_index(ranks.load(i)), keys.load(i), g.index_value(i[0])))


def _merge_sort(g: Emitter, line: NativeTensor, before: Order, put: Put) -> None:
    """Bottom up, back and forth between two rows, with no branch on the data."""
    m, size, total = g.m, line.size, g.index_value(line.size)
    # One more than a row holds, since the head of an exhausted run is still loaded.
    keys, origins = (g.scratch((2, size + 1), dtype) for dtype in (line.dtype, INT64))
    g.each(line.shape, lambda i: keys.store([0, *i], line.load(i)), line.dtype)
    g.each(line.shape, lambda i: origins.store([0, *i], g.index_value(i[0])), INT64)

    def merge_runs(level: Operand) -> None:
        width, source = 1 << g.index_value(level), g.as_index(g.index_value(level) & 1)

        def merge(pair: Operand) -> None:
            start = g.index_value(pair) * width * 2
            middle, stop = m.minimum(start + width, total), m.minimum(start + width * 2, total)
            left, right = g.variable(0, INT64), g.variable(0, INT64)
            left.set(start)
            right.set(middle)

            def take_next(target: Operand) -> None:
                i, j = left.get(), right.get()
                a, b = (keys.load([source, g.as_index(head)]) for head in (i, j))
                from_right = (i >= middle) | ((j < stop) & before(b, a))
                origin = origins.load([source, g.as_index(m.where(from_right, j, i))])
                keys.store([1 - source, target], m.where(from_right, b, a))
                origins.store([1 - source, target], origin)
                left.set(i + (~from_right).astype(INT64))
                right.set(j + from_right.astype(INT64))

            g.loop(g.as_index(start), g.as_index(stop), take_next)

        g.loop(0, g.as_index(((total - 1) >> (g.index_value(level) + 1)) + 1), merge)

    for row in (0, 1):
        keys.store([row, size], line.load([0]))
    levels = g.sizes.bit_length(size - 1)
    g.loop(0, levels, merge_runs)
    final = g.as_index(g.index_value(levels) & 1)
    g.each(line.shape, lambda i: put(i[0], keys.load([final, *i]), origins.load([final, *i])))


class Ordering(AlongAxis):
    """Declare `result(element, origin)`: whether the op returns the element or its index."""

    result: Callable[..., Any]
    traits = {Trait.COMPLEX, Trait.REREADS_OPERANDS}

    def __call__(self, x: Tensor, axis: int | None = -1, *, descending: bool = False) -> Tensor:
        x, axis = with_axis(x, axis)
        return self.build(x, axis=axis, descending=bool(descending))

    def infer(self, x: TensorType, *, axis: int, descending: bool) -> TensorType:
        require_axes((axis,), x.ndim)
        return x

    def cost(self, operands: Sequence[TensorType], result: TensorType, size: int) -> int:
        return size * size.bit_length()

    def prefers_kernel(self, op: Op) -> bool:
        kind = tensor_type(op.operands[0])
        length: int = kind.shape[op.attrs["axis"]]
        is_large = not kind.is_static or kind.size * length > _MAX_RANKED**2 // 4
        return bool(length == DYNAMIC or (length > _ALWAYS_NATIVE and is_large))

    def native_shape(self, g: Emitter, x: NativeTensor, **attrs: Any) -> Shape:
        return x.shape

    def native(
        self, g: Emitter, result: TensorType, x: NativeTensor, *, axis: int, descending: bool
    ) -> NativeTensor:
        out, size = g.output(), x.shape[axis]

        def visit(where: Sequence[Operand]) -> None:
            def place(index: Sequence[Operand]) -> Sequence[Operand]:
                return (*where[:axis], *index, *where[axis + 1 :])

            self.order_line(g, out.view((size,), place), x.view((size,), place), descending)

        if result.size:
            with nullcontext() if isinstance(size, int) else g.when(g.index_value(size) > 0):
                g.each((*x.shape[:axis], 1, *x.shape[axis + 1 :]), visit)
        return out

    def order_line(
        self, g: Emitter, target: NativeMemory, line: NativeTensor, descending: bool
    ) -> None:
        def before(a: Operand, b: Operand) -> Operand:
            return precedes(b, a) if descending else precedes(a, b)

        method = (
            _rank_sort if isinstance(line.size, int) and line.size <= _MAX_RANKED else _merge_sort
        )
        method(g, line, before, lambda at, *found: target.store([at], self.result(*found)))


class Sort(Ordering):
    """`x` sorted along `axis`; with None, flattened and sorted."""

    traits = {Trait.MOVES_ELEMENTS}

    def result(self, element: Operand, origin: Operand) -> Operand:
        return element

    def order_line(
        self, g: Emitter, target: NativeMemory, line: NativeTensor, descending: bool
    ) -> None:
        if isinstance(line.size, int) and line.size < _MIN_IN_NETWORK:
            return super().order_line(g, target, line, descending)
        backwards = target.view(line.shape, lambda index: [line.size - 1 - index[0]])
        g.sort_line(backwards if descending else target, line)

    def kernel(self, xp: Namespace, x: Array, *, axis: int, descending: bool) -> Tensor:
        ascending = xp.sort(x, axis)
        return xp.flip(ascending, axis).copy() if descending else ascending

    def vjp(self, grad: Value, x: Value, *, axis: int, descending: bool) -> Tensor:
        order = argsort(x, axis, descending=descending)
        return index_add(zeros_like(x, grad.dtype), along_lines(x, order, axis), grad)


class Argsort(Ordering):
    """The indices that sort `x` along `axis`. Equal elements keep their order."""

    differentiable = False

    def infer(self, x: TensorType, *, axis: int, descending: bool) -> TensorType:
        return super().infer(x, axis=axis, descending=descending).with_dtype(INT64)

    def result(self, element: Operand, origin: Operand) -> Operand:
        return origin

    def kernel(self, xp: Namespace, x: Array, *, axis: int, descending: bool) -> Tensor:
        if not descending:
            return xp.argsort(x, axis, kind="stable")
        return x.shape[axis] - 1 - xp.flip(xp.argsort(xp.flip(x, axis), axis, kind="stable"), axis)

    def cost(self, operands: Sequence[TensorType], result: TensorType, size: int) -> int:
        return super().cost(operands, result, size) * _MERGE_COST


sort = Sort("pd_op.sort")
argsort = Argsort("pd_op.argsort")
