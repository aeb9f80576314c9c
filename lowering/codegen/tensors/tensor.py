"""Tensors in generated code: strided memory, lazy formulas, or a register for each element."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import pairwise, product
from typing import Any, cast

from pir.core.ir.types import INT64, DType
from pir.lowering.codegen.llvm.affine import Affine, Position, as_vector, exact_quotient
from pir.lowering.codegen.llvm.function import Function
from pir.lowering.codegen.llvm.vector import Vector
from pir.lowering.codegen.tensors.accesses import (
    NO_MEMORY,
    Access,
    AffineMap,
    Index,
    can_merge,
    dot,
    long_axes,
)
from pir.lowering.codegen.tensors.arena import Buffer
from pir.lowering.codegen.tensors.loads import address, load, store, stored_type
from pir.lowering.codegen.tensors.sizes import Shape, Size

#: In `fn.known` while every store is noted there too, so that an element need be loaded only once.
STORES_ARE_KNOWN = "stores are known"

#: A tensor with at most this many elements lives in registers, and its loops are unrolled.
MAX_IN_REGISTERS = 12


def row_major(shape: Shape) -> Shape:
    return tuple(0 if size == 1 else math.prod(shape[k + 1 :]) for k, size in enumerate(shape))


def all_indices(shape: Shape) -> list[tuple[int, ...]]:
    return list(product(*map(range, shape))) if math.prod(shape) else []


def _merged_runs(accesses: Iterable[Access], shape: Shape) -> list[tuple[int, Size]]:
    """The runs of axes that can be walked as one: the last axis of each, and its whole size."""
    accesses, runs = list(accesses), [(axis, shape[axis]) for axis in long_axes(shape)[:1]]
    for outer, inner in pairwise(long_axes(shape)):
        before = runs.pop()[1] if can_merge(accesses, shape, outer, inner) else 1
        runs.append((inner, before * shape[inner]))
    return runs


class Tensor:
    """A shape, a dtype and a way to load elements."""

    #: The longest chain of elementwise ops that a load computes.
    depth = 0

    def __init__(
        self, fn: Function, shape: Shape, dtype: DType, accesses: Iterable[Access]
    ) -> None:
        self.fn, self.shape, self.dtype = fn, shape, dtype
        self.ndim, self.size = len(shape), math.prod(shape)
        self.accesses = tuple(dict.fromkeys(accesses))

    def load(self, index: Index) -> Vector:
        raise NotImplementedError

    @property
    def buffers(self) -> list[Buffer]:
        return [access.buffer for access in self.accesses if access.is_memory]

    def view(self, shape: Shape, source: Callable[[Index], Index]) -> Tensor:
        """The tensor whose element at `index` is this one's at `source(index)`, an affine map."""
        affine_map = AffineMap.probe(shape, source) if self.accesses else AffineMap((), ())
        accesses = (access.through(affine_map) for access in self.accesses)
        view = Formula(self.fn, shape, self.dtype, lambda i: self.load(source(i)), accesses)
        view.depth = self.depth
        return view

    def window(self, axis: int, start: Position, stop: Position) -> Any:
        size: Any = stop - start
        shape = (*self.shape[:axis], size, *self.shape[axis + 1 :])
        return self.view(shape, lambda i: (*i[:axis], i[axis] + start, *i[axis + 1 :]))

    def permuted(self, perm: Sequence[int]) -> Any:
        shape = tuple(self.shape[axis] for axis in perm)
        return self.view(shape, lambda i: [i[perm.index(axis)] for axis in range(self.ndim)])

    def broadcast_to(self, shape: Shape) -> Any:
        if shape == self.shape:
            return self
        added = len(shape) - self.ndim
        steps = list(map(self._step_in_broadcast, self.shape, shape[added:]))
        return self.view(shape, lambda i: [k * step for k, step in zip(i[added:], steps)])

    def _step_in_broadcast(self, size: Size, target: Size) -> Position:
        if isinstance(size, int) or size == target:
            return int(size != 1)
        return Affine.of((as_vector(self.fn, size) != 1).astype(INT64))

    def with_sizes(self, shape: Shape) -> Tensor:
        """The same, where `shape` has other symbols for the same sizes."""
        return self if shape == self.shape else self.view(shape, lambda index: index)

    def reshaped(self, shape: Shape) -> Any:
        """The same elements in `shape`, or None if no affine map gives that."""
        if shape == self.shape or not self.size:
            return self if shape == self.shape else self.view(shape, lambda index: [0] * self.ndim)
        runs, axis = _merged_runs(self.accesses, self.shape), 0
        if [size for size in shape if size != 1] == [size for size in self.shape if size != 1]:
            runs = [(axis, self.shape[axis]) for axis in long_axes(self.shape)]
        # For each new axis, the old one that it moves along, and how fast.
        moves, left = [], cast(Size, 1)
        for position in long_axes(shape):
            if left == 1 and runs:
                axis, left = runs.pop(0)
            if (left := exact_quotient(left, shape[position])) is None:
                return None
            moves.append((position, axis, left))
        if runs or left != 1:  # the symbols do not show that the sizes are equal
            return None

        def source(index: Index) -> Index:
            old: list[Position] = [0] * self.ndim
            for position, axis, stride in moves:
                old[axis] += index[position] * stride
            return old

        return self.view(shape, source)


class Formula(Tensor):
    """Elements that are computed where they are loaded."""

    def __init__(
        self,
        fn: Function,
        shape: Shape,
        dtype: DType,
        element: Callable[[Index], Vector],
        accesses: Iterable[Access],
    ) -> None:
        super().__init__(fn, shape, dtype, accesses)
        self._element = element

    def load(self, index: Index) -> Vector:
        fn = self.fn
        key = (self, fn.width, str(fn.active), *index)
        if (element := fn.known.get(key)) is None:
            element = fn.known[key] = self._element(index)
        return element


class Unset(Tensor):
    """Elements that nothing reads, so that a copy of them can be left out."""

    def load(self, index: Index) -> Vector:
        return Vector.constant(self.fn, 0, self.dtype)


class Memory(Tensor):
    """Strided elements of a buffer."""

    def __init__(
        self,
        fn: Function,
        shape: Shape,
        dtype: DType,
        buffer: Buffer,
        strides: Sequence[Size] | None = None,
        offset: Position = 0,
    ) -> None:
        self.buffer, self.offset = buffer, offset
        self.strides = row_major(shape) if strides is None else tuple(strides)
        self.access = Access(buffer, self.strides, offset, dtype)
        super().__init__(fn, shape, dtype, [self.access])

    def view(self, shape: Shape, source: Callable[[Index], Index]) -> Memory:
        _, strides, offset, _ = self.access.through(AffineMap.probe(shape, source))
        return Memory(self.fn, shape, self.dtype, self.buffer, strides, offset)

    def with_sizes(self, shape: Shape) -> Tensor:
        return self._row_major_in(shape) or super().with_sizes(shape)

    def reshaped(self, shape: Shape) -> Any:
        return self._row_major_in(shape) or super().reshaped(shape)

    def _row_major_in(self, shape: Shape) -> Memory | None:
        if shape == self.shape or self.strides != row_major(self.shape):
            return None
        return Memory(self.fn, shape, self.dtype, self.buffer, None, self.offset)

    def rebased(self) -> Memory:
        """The same elements behind a new base pointer, which scheduler and arena do not track."""
        first = Buffer(address(self.fn, self.buffer, self.offset, self.dtype))
        return Memory(self.fn, self.shape, self.dtype, first, self.strides)

    def is_same_as(self, other: Tensor) -> bool:
        return isinstance(other, Memory) and self.access == other.access

    def key(self, index: Index) -> tuple[Buffer, Position]:
        """A value under this key in `fn.known` is forwarded to loads of the element."""
        return self.buffer, self.offset + dot(index, self.strides)

    def load(self, index: Index) -> Vector:
        buffer, offset = key = self.key(index)
        if buffer.has_pending_write:
            self.fn.flush()
        fn, again = self.fn, (*key, self.fn.width, str(self.fn.active))
        lanes: Vector | None = fn.known.get(key, fn.known.get(again))
        if lanes is None:
            lanes = load(fn, buffer, offset, self.dtype)
            if STORES_ARE_KNOWN in fn.known:
                fn.known[again] = lanes
        return lanes

    def store(self, index: Index, value: Vector) -> None:
        buffer, offset = self.key(index)
        if buffer.has_pending_write or buffer.has_pending_read:
            self.fn.flush()
        store(buffer, offset, value.astype(self.dtype))


def on_stack(fn: Function, shape: Shape, dtype: DType) -> Memory:
    """In the function's frame. A few elements stay in registers, if every index is a constant."""
    size = math.prod(shape)
    pointer = fn.allocate(f"[{size} x {stored_type(dtype)}]", 64 if size >= 16 else 8)
    return Memory(fn, shape, dtype, Buffer(pointer))


def reused_on_stack(fn: Function, purpose: Hashable, shape: Shape, dtype: DType) -> Memory:
    """In the function's frame, until the next call with the same `purpose` reuses it."""
    return Memory(
        fn, shape, dtype, Buffer(fn.reused_alloca(purpose, math.prod(shape) * dtype.itemsize))
    )


class Registers(Tensor):
    """A small tensor, evaluated here and now, with a register for each element."""

    def __init__(self, source: Tensor) -> None:
        self._strides = row_major(source.shape)
        accesses = [Access(NO_MEMORY, self._strides)] if source.size > 1 else []
        super().__init__(source.fn, source.shape, source.dtype, accesses)
        self._elements = [source.load(index) for index in all_indices(source.shape)]
        self._definition_point = source.fn.insertion_point()
        self._spilled: Memory | None = None

    def load(self, index: Index) -> Vector:
        position = dot(index, self._strides)
        if isinstance(position, int) and 0 <= position < self.size:
            return self._elements[position]
        if self._spilled is None:
            with self.fn.at(self._definition_point):
                self._spilled = on_stack(self.fn, (max(self.size, 2),), self.dtype)
                for k, element in enumerate(self._elements):
                    self._spilled.store([k], element)
        return self._spilled.load([position])
