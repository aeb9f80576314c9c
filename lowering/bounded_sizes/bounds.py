"""Sizes that only the running program knows, and arithmetic on them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

from xdsl.ir import SSAValue

from pir.core.building.value import Tensor, Value
from pir.core.diagnostics.errors import Error
from pir.core.ir.types import INT64
from pir.dialects import pd_op
from pir.dialects.pd_op.indexing.subscript_encoding import from_front
from pir.dialects.pd_op.shape.dynamic_shapes import folded_size, product
from pir.dialects.pd_op.support.promotion import convert
from pir.lowering.bounded_sizes.intervals import Interval, Intervals
from pir.lowering.padding.padded import Padding, Size, Span
from pir.transforms.value_numbering import Numbering

_MAX_CAPACITY = 1 << 31


@dataclass(frozen=True)
class LruCache:
    count: Value = field(compare=False)
    #: At least 1, so that there is always an element to read.
    capacity: int
    #: The counts that broadcast to this one. Sizes with the same origins are equal.
    origins: frozenset[SSAValue]


def is_same(a: Size, b: Size) -> bool:
    return bool(a.origins == b.origins if type(a) is type(b) is LruCache else a == b)


def number_of(size: Size) -> Tensor:
    return size.count if isinstance(size, LruCache) else size


class Bounds(Padding):
    def __init__(self) -> None:
        self.numbering, self._intervals = Numbering(), Intervals()

    def size(self, count: Tensor) -> Size:
        """`count` must not be negative. Raises `Error` if it has no upper bound."""
        if not isinstance(count, Value):
            return count
        if (capacity := max(self.interval(count).high, 1)) >= _MAX_CAPACITY:
            raise Error("this size has no bound")
        return LruCache(count, capacity, frozenset([self.numbering.original(count.ssa)]))

    def received(self, count: Value, capacity: int, origins: frozenset[SSAValue]) -> LruCache:
        """A size that has come round a loop, out of a branch or off a stack."""
        self._intervals.known[count.ssa] = Interval(0, capacity)
        return LruCache(count, capacity, origins or frozenset([count.ssa]))

    def interval(self, x: Tensor) -> Interval:
        return self._intervals.of(x.ssa) if isinstance(x, Value) else Interval(x, x)

    def at_least(self, x: Tensor, low: Tensor) -> Tensor:
        return x if self.interval(x).low >= self.interval(low).high else pd_op.maximum(x, low)

    def at_most(self, x: Tensor, high: Tensor) -> Tensor:
        return x if self.interval(x).high <= self.interval(high).low else pd_op.minimum(x, high)

    def changes(self, *sizes: Size) -> bool:
        return any(isinstance(size, LruCache) for size in sizes)

    def moves(self, offset: int) -> bool:
        return False

    def capacity(self, size: Size) -> int:
        return size.capacity if isinstance(size, LruCache) else int(size)

    def lift(self, number: Size) -> Value:
        lifted: Value = convert(number_of(number), INT64)
        return lifted

    def count(self, sizes: Sequence[Size]) -> Tensor:
        return product(map(number_of, sizes))

    def offset(self, sizes: Sequence[Size]) -> Tensor:
        fixed = sum(size for size in sizes if isinstance(size, int))
        counts = [size.count for size in sizes if isinstance(size, LruCache)]
        return reduce(pd_op.add, [*counts, fixed] if fixed or not counts else counts)

    def span(self, entry: slice, size: Size) -> Span | slice:
        given = entry.start, entry.stop, entry.step
        if isinstance(size, int) and not any(isinstance(x, Value) for x in given):
            return super().span(entry, size)
        start, stop, step = (_as_bound(x, self.capacity(size)) for x in given)
        if isinstance(step, Value):
            step = pd_op.check_count(step, step != 0, problem="the step of a slice cannot be zero")
        step = 1 if step is None else step
        if stop is None and _is(step, 1) and (start is None or _is(start, 0)):
            return slice(None)
        real, is_forward = number_of(size), step > 0
        low, high = _choose(is_forward, 0, -1), _choose(is_forward, real, real - 1)

        def position(bound: Tensor, is_at_low_end: Tensor) -> Tensor:
            if bound is None:
                return _choose(is_at_low_end, low, high)
            if self.interval(bound).low < 0:
                bound = bound + real if isinstance(bound, int) else from_front(pd_op, bound, real)
            return folded_size(self.at_most(self.at_least(bound, low), high))

        # A start past the end leaves nothing to take, wherever it is.
        is_fixed = isinstance(start, int) and start >= 0 and is_forward is True
        start, stop = start if is_fixed else position(start, is_forward), position(stop, step < 0)
        if _is(step, 1):
            length = stop if _is(start, 0) else stop - start
        else:
            length = self.at_most(-((start - stop) // step), real)
        return Span(start, step, self.size(self.at_least(length, 0)))


def _as_bound(x: Any, capacity: int) -> Tensor:
    """Whatever lies further out than the capacity means the same, and might overflow."""
    if isinstance(x, Value):
        return convert(x, INT64)
    return None if x is None else min(max(x, -capacity - 1), capacity + 1)


def _is(x: Tensor, number: int) -> bool:
    return isinstance(x, int) and x == number


def _choose(holds: Tensor, yes: Tensor, no: Tensor) -> Tensor:
    return pd_op.where(holds, yes, no) if isinstance(holds, Value) else yes if holds else no
