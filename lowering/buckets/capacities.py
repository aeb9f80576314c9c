"""Which sizes a bucket pads, and how far."""

from __future__ import annotations

import math
from collections.abc import Collection, Hashable, Sequence
from typing import Any

import numpy as np

from pir.core.building.value import Tensor, Value
from pir.core.diagnostics.errors import Error
from pir.core.ir.types import DYNAMIC, INT64, Array, Shape, TensorType, as_dtype
from pir.core.program import Program
from pir.core.support.integer_math import next_power_of_two, rounded_up
from pir.dialects import pd_op
from pir.dialects.pd_op.indexing.subscript_encoding import from_front
from pir.dialects.pd_op.support.promotion import convert
from pir.lowering.buckets.steadiness import Offset
from pir.lowering.padding.padded import Padding, Span

_MIN_CAPACITY = 16
_LARGE_BYTES = 1 << 24  # with such a tensor, sizes grow by an eighth at most, and do not double


def largest_bytes(program: Program) -> int:
    kinds = (kind for op in program.walk() for kind in op.result_types)
    return max((kind.nbytes for kind in kinds if isinstance(kind, TensorType)), default=0)


class Capacities(Padding):
    """Equal sizes get equal capacities, so what broadcast before still does."""

    def __init__(self, program: Program, steady: Collection[Hashable]) -> None:
        self.steady = steady
        #: What to feed after the program's own inputs.
        self.lifted: list[Array] = []
        self._steps = 8 if largest_bytes(program) > _LARGE_BYTES else 1
        self._longest_name = max([*program.feeds, *program.parameters, "size"], key=len)

    def changes(self, *sizes: int) -> bool:
        return any(size > 1 and size not in self.steady for size in sizes)

    def moves(self, offset: int) -> bool:
        return offset != 0 and Offset(offset) not in self.steady

    def capacity(self, size: int) -> int:
        if not self.changes(size):
            return size
        step = max(next_power_of_two(size) // 2 // self._steps, _MIN_CAPACITY)
        return rounded_up(size, step)

    def feed(self, label: object, kind: TensorType) -> Value:
        fed: Value = pd_op.data(f"{self._longest_name}.{label}", kind.shape, kind.dtype)
        return fed

    def lift(self, constant: Any) -> Value:
        """A feed in its place, which leaves the program the same whatever the constant is."""
        array = np.asarray(constant)
        self.lifted.append(array := filled_to(array, self.capacities(array.shape)))
        return self.feed(len(self.lifted), TensorType(array.shape, array.dtype))

    def count(self, sizes: Sequence[int]) -> Tensor:
        return self.lift(math.prod(sizes)) if self.changes(*sizes) else math.prod(sizes)

    def span(self, entry: slice, size: int) -> Span | slice:
        if not any(isinstance(x, Value) for x in (entry.start, entry.stop, entry.step)):
            return super().span(entry, size)
        if not self.changes(size):
            return entry
        if isinstance(entry.step, Value) or (entry.step or 1) < 0:
            raise Error("a slice with traced bounds may run backward")
        real = self.lift(size)

        def within(bound: Tensor) -> Tensor:
            return pd_op.clip(from_front(pd_op, convert(bound, INT64), real), 0, real)

        start = None if entry.start is None else within(entry.start)
        return slice(start, real if entry.stop is None else within(entry.stop), entry.step)


def filled_to(array: Array, shape: Shape) -> Array:
    if array.shape == shape:
        return array
    padded = np.zeros(shape, as_dtype(array.dtype))
    padded[tuple(map(slice, array.shape))] = array
    return padded


def cut_to(array: Array, shape: Shape) -> Array:
    """An axis whose size depends on data has no padding."""
    part = array[*(slice(None if size == DYNAMIC else size) for size in shape), ...]
    return array if part.shape == array.shape else part.copy()
