"""Which sizes are padded and how far, and the ops that keep padding from being seen.

Padding lies at the end of an axis, and may hold anything.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from pir.core.program import Program
from pir.core.types import DYNAMIC, Array, Shape, TensorType, as_dtype
from pir.core.value import Tensor, Value
from pir.dialects import pd_op
from pir.dialects.pd_op.joining import along
from pir.lowering.buckets.steadiness import Offset
from pir.lowering.counting import next_power_of_two, rounded_up

_LEAST_CAPACITY = 16
_LARGE_BYTES = 1 << 24  # with such a tensor, sizes grow by an eighth at most, and do not double


def largest_bytes(program: Program) -> int:
    kinds = (kind for op in program.walk() for kind in op.result_types)
    return max((kind.nbytes for kind in kinds if isinstance(kind, TensorType)), default=0)


class Padded(NamedTuple):
    value: Value
    #: That of its real elements.
    shape: Shape


class Padding:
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
        step = max(next_power_of_two(size) // 2 // self._steps, _LEAST_CAPACITY)
        return rounded_up(size, step)

    def capacities(self, shape: Iterable[int]) -> Shape:
        return tuple(map(self.capacity, shape))

    def feed(self, label: object, kind: TensorType) -> Value:
        fed: Value = pd_op.data(f"{self._longest_name}.{label}", kind.shape, kind.dtype)
        return fed

    def lift(self, constant: Any) -> Value:
        """A feed in its place, which leaves the program the same whatever the constant is."""
        array = np.asarray(constant)
        self.lifted.append(array := filled_to(array, self.capacities(array.shape)))
        return self.feed(len(self.lifted), TensorType(array.shape, array.dtype))

    def count(self, sizes: Sequence[int]) -> Tensor:
        """Their product."""
        return self.lift(math.prod(sizes)) if self.changes(*sizes) else math.prod(sizes)

    def coordinates(self, shape: Shape, axis: int) -> Tensor:
        """Those along one axis, in a shape that broadcasts."""
        return pd_op.iota(self.capacity(shape[axis])).reshape(-1, *[1] * len(shape[axis + 1 :]))

    def positions(self, shape: Shape) -> Tensor:
        """0, 1, 2, ... in row-major order over the real elements."""
        return sum(
            self.coordinates(shape, k) * self.count(shape[k + 1 :]) for k in range(len(shape))
        )

    def masked(self, x: Padded, axes: Iterable[int], fill: Any) -> Tensor:
        """With `fill` as the padding along `axes`."""
        value = x.value
        for axis in (axis for axis in axes if self.changes(x.shape[axis])):
            is_real = self.coordinates(x.shape, axis) < self.lift(x.shape[axis])
            value = pd_op.where(is_real, value, pd_op.full((), fill, value.dtype))
        return value

    def repeating(self, x: Padded, axes: Iterable[int] | None = None) -> Tensor:
        """With the last real elements repeated as padding, so that this causes no error."""
        value = x.value
        for axis in range(value.ndim) if axes is None else axes:
            if self.changes(size := x.shape[axis]):
                picks = pd_op.minimum(pd_op.iota(value.shape[axis]), self.lift(size - 1))
                value = pd_op.take(value, picks, axis)
        return value


def moved(x: Value, axis: int, start: int, size: int) -> Tensor:
    """`size` positions of an axis, in which those of `x` begin at `start`, as far as they fit."""
    kept = min(x.shape[axis], size - start)
    part = x if kept == x.shape[axis] else x[along(axis, slice(kept))]
    widths = [(start, size - start - kept) if k == axis else (0, 0) for k in range(x.ndim)]
    return part if kept == size else pd_op.pad(part, widths)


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
