"""The `g` that an op's `native` rule writes its code with."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, cast

from pir.core.errors import Error
from pir.core.types import INT64, Array, DType, Shape, TensorType
from pir.lowering.codegen import nests, scalar_math
from pir.lowering.codegen.arena import Arena, Buffer
from pir.lowering.codegen.function import Function
from pir.lowering.codegen.index import Affine, Position, as_lanes, key_of
from pir.lowering.codegen.lanes import Lanes, Variable, select
from pir.lowering.codegen.matmul import matmul
from pir.lowering.codegen.reductions import reduce, working_dtype
from pir.lowering.codegen.tensors import (
    Formula,
    Index,
    Memory,
    Tensor,
    dot,
    long_axes,
    on_stack,
    row_major,
)
from pir.lowering.fusion import MOST_IN_REGISTERS


class Emitter:
    """A fusable op returns a formula or a view. Any other fills `output()` and returns that."""

    m = scalar_math
    copy = staticmethod(nests.copy)
    reduce = staticmethod(reduce)

    def __init__(self, fn: Function, destination: Callable[[int], Memory]) -> None:
        self.fn = fn
        self.arena = Arena(fn)
        #: Arrays that the code points into, which must outlive it.
        self.constants: list[Array] = []
        self._destination = destination
        self._expression: object = None  # stands for the outermost formula being evaluated

    # Memory.

    def output(self, position: int = 0) -> Memory:
        """Where a result of the op belongs."""
        return self._destination(position)

    def scratch(self, shape: Shape, dtype: DType) -> Memory:
        kind = TensorType(shape, dtype)
        if kind.size <= MOST_IN_REGISTERS:
            return on_stack(self.fn, shape, dtype)
        return Memory(self.fn, shape, dtype, self.arena.reserve(kind.nbytes))

    def stored(self, x: Tensor) -> Memory:
        """A contiguous copy."""
        copy = self.scratch(x.shape, x.dtype)
        self.copy(copy, x)
        return copy

    # Formulas.

    def formula(
        self, result: TensorType, element: Callable[[Index], Lanes], *reads: Tensor
    ) -> Tensor:
        return Formula(self.fn, result.shape, result.dtype, element, reads)

    def splat(self, result: TensorType, value: Any) -> Tensor:
        element = Lanes.constant(self.fn, value, result.dtype)
        return Formula(self.fn, result.shape, result.dtype, lambda index: element, flat_from=0)

    def constant(self, values: Array) -> Tensor:
        fn, kind = self.fn, TensorType(values.shape, values.dtype)
        if values.size <= MOST_IN_REGISTERS:
            return self.formula(
                kind, lambda i: Lanes.constant(fn, values.item(*cast(Shape, i)), values.dtype)
            )
        self.constants.append(values := values.copy())  # the copy is aligned
        return Memory(
            fn, kind.shape, kind.dtype, Buffer(f"inttoptr (i64 {values.ctypes.data} to ptr)")
        )

    def positions(self, result: TensorType) -> Tensor:
        fn, strides = self.fn, row_major(result.shape)
        return Formula(
            fn, result.shape, INT64, lambda i: as_lanes(fn, dot(i, strides)), flat_from=0
        )

    def map(self, result: TensorType, scalar: Callable[..., Any], *operands: Tensor) -> Tensor:
        """A scalar formula over broadcast operands. As in NumPy, float16 computes as float32."""
        tensors = [x.broadcast_to(result.shape) for x in operands]

        def element(index: Index) -> Lanes:
            lanes = [x.astype(working_dtype(x.dtype)) for x in self._load_all(tensors, index)]
            computed: Lanes = scalar(scalar_math, *lanes)
            return computed.astype(result.dtype)

        flat_from = max(x.flat_from for x in tensors)
        return Formula(self.fn, result.shape, result.dtype, element, tensors, flat_from)

    def _load_all(self, tensors: list[Tensor], index: Index) -> list[Lanes]:
        """Within one expression memory is read once, so `sin(x)` and `cos(x)` see the same `x`."""
        fn, outer = self.fn, self._expression
        self._expression = outer or object()
        place = (self._expression, fn.width, fn.active, *map(key_of, index))
        for x in tensors:
            if (x, place) not in fn.known:
                fn.known[x, place] = x.load(index)
        self._expression = outer
        return [fn.known[x, place] for x in tensors]

    def reshape(self, x: Tensor, shape: Shape) -> Tensor:
        if isinstance(x, Memory) and x.is_contiguous:
            return x.reshaped(shape)
        if [x.shape[k] for k in long_axes(x.shape)] == [shape[k] for k in long_axes(shape)]:
            view: Tensor = x.with_unit_axes(shape)
            return view
        if x.flat_from == 0 and x.size > MOST_IN_REGISTERS:
            last, strides = long_axes(x.shape)[-1], row_major(shape)

            def element(index: Index) -> Lanes:
                return x.load([dot(index, strides) if k == last else 0 for k in range(x.ndim)])

            return Formula(self.fn, shape, x.dtype, element, [x], flat_from=0)
        return self.stored(x).reshaped(shape)

    # Loops.

    def each(self, shape: Shape, body: Callable[[Index], None], dtype: DType | None = None) -> None:
        """Visit every index in order: with a `dtype`, a vector of that many lanes at a time."""
        nests.each(self.fn, shape, body, 1 if dtype is None else nests.lanes_for(self.fn, dtype))

    def loop(self, start: Position, stop: Position, body: Callable[[Position], None]) -> None:
        nests.loop(self.fn, start, stop, body)

    def variable(self, value: Any, dtype: DType) -> Variable:
        return Variable(Lanes.constant(self.fn, value, dtype).widened(self.fn.width))

    def lanes(self, position: Position) -> Lanes:
        """A position along an axis as a number to compute with."""
        return as_lanes(self.fn, position)

    def position(self, lanes: Lanes) -> Position:
        """A number as a position along an axis, which the caller knows to be in range."""
        return Affine.of(lanes)

    def matmul(self, out: Memory, a: Tensor, b: Tensor) -> None:
        matmul(out, a, b, self.scratch)

    def checked_indices(
        self, indices: Tensor, shape: Shape, size: int, error: Callable[[int], Error]
    ) -> Callable[[Index], Position]:
        """Raise here unless all `indices` fit an axis of `size`, and give a way to read them."""

        def check(index: Index) -> None:
            found = spread.load(index).astype(INT64)
            self.fn.raise_if(((found < -size) | (found >= size)).name, error, found.name)

        def read(index: Index) -> Position:
            found = spread.load(index).astype(INT64)
            return Affine.of(select(found < 0, found + size, found))

        spread = indices.broadcast_to(shape if indices.ndim else ())
        self.each(spread.shape, check)
        if indices.ndim:
            return read
        position = read(())
        return lambda index: position
