"""Access maps: the memory that a tensor reads, as affine functions of its index.

Fusion and tiling use them for dependence analysis.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple, TypeAlias

from pir.core.ir.types import DType
from pir.lowering.codegen.llvm.affine import Position
from pir.lowering.codegen.tensors.arena import Buffer
from pir.lowering.codegen.tensors.sizes import Shape, Size, are_static, is_at_least

Index: TypeAlias = Sequence[Position]

#: The buffer of an access that depends on the index but reads no memory, such as `arange`.
NO_MEMORY = Buffer("poison")
#: The buffer of an access that marks a discontinuity, at the index where its offset is zero.
SPLIT_POINT = Buffer("poison")


def dot(index: Index, strides: Sequence[Size]) -> Position:
    return sum((position * stride for position, stride in zip(index, strides) if stride), 0)


def long_axes(shape: Shape) -> list[int]:
    return [axis for axis, size in enumerate(shape) if size != 1]


class Access(NamedTuple):
    """Element `index` lies at `offset + dot(index, strides)`; with no strides, anywhere."""

    buffer: Buffer
    strides: Shape | None = None
    offset: Position = 0
    dtype: DType | None = None

    @property
    def is_memory(self) -> bool:
        return self.buffer is not NO_MEMORY and self.buffer is not SPLIT_POINT

    def through(self, affine_map: AffineMap) -> Access:
        """The access of a view. Its stride along an axis of size 1 is 0."""
        if self.strides is None:
            return self
        origin, columns = affine_map
        strides: tuple[Any, ...] = tuple(dot(column, self.strides) for column in columns)
        return Access(self.buffer, strides, self.offset + dot(origin, self.strides), self.dtype)

    def is_disjoint_from(self, other: Access, shape: Shape) -> bool:
        """Whether the two, of one buffer, are known to have no element in common."""
        shift = other.offset - self.offset
        if self.strides is None or self.strides != other.strides or not isinstance(shift, int):
            return False
        if not are_static(*self.strides, *shape):
            return False
        axes = sorted(((abs(k), n) for k, n in zip(self.strides, shape) if k), reverse=True)
        return not _is_reachable(shift, axes)


def _is_reachable(shift: int, axes: Sequence[tuple[int, int]]) -> bool:
    """Whether steps along axes, each a stride and a size, may add up to `shift`."""
    if not axes:
        return shift == 0
    (stride, size), *inner = axes
    if sum(k * (n - 1) for k, n in inner) >= stride:  # the axes interleave
        return True
    nearest = (shift // stride, shift // stride + 1)
    return any(abs(n) < size and _is_reachable(shift - n * stride, inner) for n in nearest)


class AffineMap(NamedTuple):
    origin: Index
    columns: Sequence[Index]

    @classmethod
    def probe(cls, shape: Shape, source: Callable[[Index], Index]) -> AffineMap:
        origin = source([0] * len(shape))

        def column(axis: int) -> Index:
            moved = source([int(k == axis) for k in range(len(shape))])
            return [after - before for after, before in zip(moved, origin)]

        return cls(origin, [() if size == 1 else column(axis) for axis, size in enumerate(shape)])


def can_merge(accesses: Collection[Access], shape: Shape, outer: int, inner: int) -> bool:
    """Whether the loops over `outer` and `inner` can be collapsed into one."""
    return all(
        access.strides is not None and access.strides[outer] == access.strides[inner] * shape[inner]
        for access in accesses
    )


class Footprint(NamedTuple):
    """Row r of a task touches the elements from `low` to `high` past `offset + r * step`."""

    step: Size
    offset: Position
    low: Size
    high: Size

    @classmethod
    def of(cls, strides: Sequence[Size], shape: Shape, offset: Position) -> Footprint | None:
        """The footprint of an access in a task whose rows are the first axis of `shape`."""
        low = high = 0
        for stride, size in zip(strides[1:], shape[1:]):
            if is_at_least(stride, 0):
                high += stride * (size - 1)
            elif is_at_least(0, stride):
                low += stride * (size - 1)
            else:
                return None
        return cls(strides[0], offset, low, high)

    def of_rows(self, rows: int) -> Footprint:
        """The footprint of a group of `rows` rows."""
        return self._replace(step=self.step * rows, high=self.high + self.step * (rows - 1))

    def union(self, other: Footprint) -> Footprint | None:
        """Both together, if row r of one can overlap only row r of the other."""
        shift = other.offset - self.offset
        if not isinstance(shift, int) or self.step != other.step:
            return None
        lows, highs = _sorted(self.low, other.low + shift), _sorted(self.high, other.high + shift)
        if not (lows and highs and is_at_least(self.step - 1, highs[1] - lows[0])):
            return None
        return self._replace(low=lows[0], high=highs[1])


def _sorted(a: Size, b: Size) -> tuple[Size, Size] | None:
    return (a, b) if is_at_least(b, a) else (b, a) if is_at_least(a, b) else None
