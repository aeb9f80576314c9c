"""Real sizes, and the ops that keep padding from being seen."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

from pir.core.building.value import Tensor, Value
from pir.core.ir.types import DYNAMIC, Shape
from pir.dialects import pd_op
from pir.dialects.pd_op.shape.joining import along

#: An int, or what a `Padding` has for a size that only the running program knows.
Size: TypeAlias = Any
Sizes: TypeAlias = tuple[Size, ...]


class Padded(NamedTuple):
    value: Value
    #: That of its real elements.
    shape: Sizes


class Span(NamedTuple):
    """A slice that lies within its axis. Its start and step are ints if the program has them."""

    start: Tensor
    step: Tensor
    length: Size


def as_declared(shape: Sizes) -> Shape:
    return tuple(size if isinstance(size, int) else DYNAMIC for size in shape)


class Padding(ABC):
    @abstractmethod
    def changes(self, *sizes: Size) -> bool:
        """Whether any of them may differ from run to run, and so is padded."""

    @abstractmethod
    def moves(self, offset: int) -> bool:
        """The same for a position that the program writes."""

    @abstractmethod
    def capacity(self, size: Size) -> int: ...

    @abstractmethod
    def lift(self, number: Size) -> Value:
        """A size or an offset, as a value."""

    @abstractmethod
    def count(self, sizes: Sequence[Size]) -> Tensor:
        """Their product."""

    def offset(self, sizes: Sequence[Size]) -> Tensor:
        """Their sum."""
        return self.lift(sum(sizes)) if self.moves(sum(sizes)) else sum(sizes)

    def position(self, written: int, position: int, size: int) -> Tensor:
        """As an int if it is the same in every run."""
        follows_size = position != written and self.changes(size)
        return self.lift(position) if follows_size or self.moves(written) else position

    def span(self, entry: slice, size: Size) -> Span | slice:
        """A slice if that takes the same from the padded axis."""
        span = range(size)[entry]
        if not span:
            return slice(0)
        if span == range(size):
            return slice(None)
        return Span(self.position(entry.start or 0, span.start, size), span.step, len(span))

    def capacities(self, shape: Iterable[Size]) -> Shape:
        return tuple(map(self.capacity, shape))

    def coordinates(self, shape: Sizes, axis: int) -> Tensor:
        """Those along one axis, in a shape that broadcasts."""
        return pd_op.iota(self.capacity(shape[axis])).reshape(-1, *[1] * len(shape[axis + 1 :]))

    def positions(self, shape: Sizes) -> Tensor:
        """0, 1, 2, ... in row-major order over the real elements."""
        return sum(
            self.coordinates(shape, k) * self.count(shape[k + 1 :]) for k in range(len(shape))
        )

    def real_part(self, shape: Sizes) -> list[slice]:
        """The subscript that leaves out the padding."""
        return [slice(self.lift(size) if self.changes(size) else None) for size in shape]

    def masked(self, x: Padded, axes: Iterable[int], fill: Any) -> Tensor:
        """With `fill`, a number or a value that broadcasts, as the padding along `axes`."""
        value = x.value
        for axis in (axis for axis in axes if self.changes(x.shape[axis])):
            is_real = self.coordinates(x.shape, axis) < self.lift(x.shape[axis])
            others = fill if isinstance(fill, Value) else pd_op.full((), fill, value.dtype)
            value = pd_op.where(is_real, value, others)
        return value

    def repeating(self, x: Padded, axes: Iterable[int] | None = None) -> Tensor:
        """With the last real elements repeated as padding, so that this causes no error."""
        value = x.value
        for axis in range(value.ndim) if axes is None else axes:
            if self.changes(size := x.shape[axis]):
                last = pd_op.unsqueeze(pd_op.take(value, self.lift(size) - 1, axis), axis)
                value = self.masked(Padded(value, x.shape), [axis], last)
        return value


def with_capacity(x: Value, axis: int, capacity: int) -> Tensor:
    """`x` cut or padded at the end of an axis."""
    if (lacking := capacity - x.shape[axis]) > 0:
        return pd_op.pad(x, [(0, lacking if k == axis else 0) for k in range(x.ndim)])
    return x[along(axis, slice(capacity))] if lacking else x
