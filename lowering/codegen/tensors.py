"""Tensors in generated code. Each can give the elements at an index; few of them are memory."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np

from pir.core.types import BOOL, UINT8, DType, Shape
from pir.lowering.codegen.arena import Buffer
from pir.lowering.codegen.function import Function
from pir.lowering.codegen.index import Affine, Position, as_lanes, key_of
from pir.lowering.codegen.lanes import Lanes, active_lanes, llvm_type, mangled

Index: TypeAlias = Sequence[Position]


def row_major(shape: Shape) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def dot(index: Index, strides: Sequence[int]) -> Position:
    return sum((position * stride for position, stride in zip(index, strides)), 0)


def long_axes(shape: Shape) -> list[int]:
    return [axis for axis, size in enumerate(shape) if size != 1]


def all_indices(shape: Shape) -> list[tuple[int, ...]]:
    return list(np.ndindex(*shape)) if math.prod(shape) else []


class Tensor:
    """A static shape, a dtype and a way to load elements.

    The axes from `flat_from` on can be walked as one: the position along the last long axis may
    run on past its size, with the others at zero.
    """

    #: The memory that a load may read.
    buffers: frozenset[Buffer] = frozenset()

    def __init__(self, fn: Function, shape: Shape, dtype: DType, flat_from: int) -> None:
        self.fn, self.shape, self.dtype, self.flat_from = fn, shape, dtype, flat_from
        self.ndim, self.size = len(shape), math.prod(shape)

    def load(self, index: Index) -> Lanes:
        raise NotImplementedError

    def view(self, shape: Shape, source: Callable[[Index], Index]) -> Tensor:
        """The tensor whose element at `index` is this one's at `source(index)`, an affine map."""
        return Formula(self.fn, shape, self.dtype, lambda index: self.load(source(index)), [self])

    def window(self, axis: int, start: int, stop: int) -> Any:
        shape = (*self.shape[:axis], stop - start, *self.shape[axis + 1 :])
        return self.view(shape, lambda i: (*i[:axis], i[axis] + start, *i[axis + 1 :]))

    def permuted(self, perm: Sequence[int]) -> Any:
        shape = tuple(self.shape[axis] for axis in perm)
        return self.view(shape, lambda i: [i[perm.index(axis)] for axis in range(self.ndim)])

    def with_unit_axes(self, shape: Shape) -> Any:
        """This tensor in a shape that differs only in axes of size 1."""
        pairs = dict(zip(long_axes(self.shape), long_axes(shape), strict=True))
        return self.view(
            shape, lambda i: [i[pairs[k]] if k in pairs else 0 for k in range(self.ndim)]
        )

    def broadcast_to(self, shape: Shape) -> Tensor:
        if shape == self.shape:
            return self
        added = len(shape) - self.ndim
        view = self.view(
            shape, lambda i: [0 if n == 1 else k for k, n in zip(i[added:], self.shape)]
        )
        # Trailing axes stay flat while all of them are repeated, or none is.
        repeated = {k: k < added or self.shape[k - added] == 1 for k in long_axes(shape)}
        breaks = (
            outer + 1
            for outer, inner in pairwise(repeated)
            if repeated[outer] != repeated[inner]
            or (not repeated[outer] and outer - added < self.flat_from)
        )
        view.flat_from = max(breaks, default=0)
        return view


class Formula(Tensor):
    """Elements that are computed where they are loaded."""

    def __init__(
        self,
        fn: Function,
        shape: Shape,
        dtype: DType,
        element: Callable[[Index], Lanes],
        reads: Sequence[Tensor] = (),
        flat_from: int | None = None,
    ) -> None:
        last = max(long_axes(shape), default=0)
        super().__init__(fn, shape, dtype, last if flat_from is None else flat_from)
        self._element = element
        self.buffers = frozenset().union(*(tensor.buffers for tensor in reads))

    def load(self, index: Index) -> Lanes:
        fn = self.fn
        key = (self, fn.width, fn.active, *map(key_of, index))
        if key not in fn.known:
            fn.known[key] = self._element(index)
        element: Lanes = fn.known[key]
        return element


class Memory(Tensor):
    """Strided elements of a buffer."""

    def __init__(
        self,
        fn: Function,
        shape: Shape,
        dtype: DType,
        buffer: Buffer,
        strides: Sequence[int] | None = None,
        offset: Position = 0,
    ) -> None:
        self.buffer, self.buffers, self.offset = buffer, frozenset([buffer]), offset
        self.strides = strides = row_major(shape) if strides is None else tuple(strides)
        pairs = pairwise(long_axes(shape))
        breaks = (
            outer + 1 for outer, inner in pairs if strides[outer] != strides[inner] * shape[inner]
        )
        super().__init__(fn, shape, dtype, max(breaks, default=0))

    @property
    def is_contiguous(self) -> bool:
        return self.flat_from == 0 and all(self.strides[k] == 1 for k in long_axes(self.shape)[-1:])

    def reshaped(self, shape: Shape) -> Memory:
        assert self.is_contiguous
        return Memory(self.fn, shape, self.dtype, self.buffer, None, self.offset)

    def view(self, shape: Shape, source: Callable[[Index], Index]) -> Memory:
        def offset_at(axis: int | None) -> Position:
            return dot(source([int(k == axis) for k in range(len(shape))]), self.strides)

        origin = offset_at(None)
        strides: list[Any] = [offset_at(axis) - origin for axis in range(len(shape))]
        return Memory(self.fn, shape, self.dtype, self.buffer, strides, self.offset + origin)

    def is_same_as(self, other: Tensor) -> bool:
        return (
            isinstance(other, Memory)
            and (self.buffer, self.strides) == (other.buffer, other.strides)
            and key_of(self.offset) == key_of(other.offset)
        )

    def _address(self, index: Index) -> tuple[str, str]:
        """A pointer, and whether the lanes are one element, adjacent ones, or scattered."""
        fn, offset = self.fn, self.offset + dot(index, self.strides)
        self.buffer.last_use = fn.clock
        layout = "one"
        if isinstance(offset, Affine):
            if any(register.width > 1 for register in offset.terms):
                layout = "scattered"
            elif offset.step and fn.width > 1:
                layout = "adjacent" if offset.step == 1 else "scattered"
            if layout == "adjacent":
                offset = Affine(offset.constant, offset.terms, 0)
        elif offset == 0:
            return self.buffer.pointer, layout
        element = llvm_type(self._stored)
        return fn.emit(
            f"getelementptr {element}, ptr {self.buffer.pointer}, {as_lanes(fn, offset)}"
        ), layout

    @property
    def _stored(self) -> DType:
        return UINT8 if self.dtype == BOOL else self.dtype

    def _masked(self, action: str, pointer: str, layout: str) -> tuple[str, Any, Any]:
        """The intrinsic for a load or store of some lanes, its address, and its mask."""
        fn, is_adjacent = self.fn, layout == "adjacent"
        action = action if is_adjacent else {"load": "gather", "store": "scatter"}[action]
        kind, suffix = ("ptr", "p0") if is_adjacent else (f"<{fn.width} x ptr>", f"v{fn.width}p0")
        mask = active_lanes(fn)
        address = (f"{kind} align {self.dtype.itemsize}", pointer)
        return (
            f"llvm.masked.{action}.{mangled(self._stored, fn.width)}.{suffix}",
            address,
            (mask.type, mask.name),
        )

    def load(self, index: Index) -> Lanes:
        fn, (pointer, layout) = self.fn, self._address(index)
        width = 1 if layout == "one" else fn.width
        kind = llvm_type(self._stored, width)
        if layout == "one" or (layout == "adjacent" and fn.active == width):
            loaded = fn.emit(f"load {kind}, ptr {pointer}, align {self.dtype.itemsize}")
        else:
            name, address, mask = self._masked("load", pointer, layout)
            loaded = fn.call(kind, name, address, mask, (kind, "zeroinitializer"))
        return Lanes(fn, loaded, self._stored, width).astype(self.dtype)

    def store(self, index: Index, value: Lanes) -> None:
        fn, (pointer, layout) = self.fn, self._address(index)
        width = 1 if layout == "one" else fn.width
        value = value.astype(self.dtype).astype(self._stored).widened(width)
        if layout == "one" or (layout == "adjacent" and fn.active == width):
            fn.do(f"store {value}, ptr {pointer}, align {self.dtype.itemsize}")
        else:
            name, address, mask = self._masked("store", pointer, layout)
            fn.call("void", name, (value.type, value.name), address, mask)


def on_stack(fn: Function, shape: Shape, dtype: DType) -> Memory:
    """A few elements that LLVM keeps in registers, if every index into them is a constant."""
    element = llvm_type(UINT8 if dtype == BOOL else dtype)
    return Memory(fn, shape, dtype, Buffer(fn.allocate(f"[{math.prod(shape)} x {element}]")))


class Registers(Tensor):
    """A small tensor, evaluated here and now, with a register for each element."""

    def __init__(self, source: Tensor) -> None:
        super().__init__(source.fn, source.shape, source.dtype, 0)
        self._elements = [source.load(index) for index in all_indices(source.shape)]
        self._strides = row_major(source.shape)
        self._bookmark = source.fn.bookmark()
        self._spilled: Memory | None = None

    def load(self, index: Index) -> Lanes:
        position = 0 if self.size == 1 else dot(index, self._strides)
        if isinstance(position, int) and 0 <= position < self.size:
            return self._elements[position]
        if self._spilled is None:
            self._spilled = on_stack(self.fn, (self.size,), self.dtype)
            with self.fn.at(self._bookmark):
                for k, element in enumerate(self._elements):
                    self._spilled.store([k], element)
        return self._spilled.load([position])
