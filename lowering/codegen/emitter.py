"""The emitter: the `g` through which an op's `native` rule generates code."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, cast

from pir.analysis.loop_dependence import Fit
from pir.core.definition.emitter import EmitterOf
from pir.core.diagnostics.errors import Error, OutOfRangeError
from pir.core.ir.types import INT64, UINT64, Array, DType, TensorType, working_dtype
from pir.lowering.codegen import host
from pir.lowering.codegen.gufuncs import call_gufunc
from pir.lowering.codegen.kernels.convolution import convolve
from pir.lowering.codegen.kernels.matmul import matmul
from pir.lowering.codegen.kernels.matmul_task import Panels
from pir.lowering.codegen.kernels.sorting import sort_line
from pir.lowering.codegen.kernels.stencils import reduce_windows
from pir.lowering.codegen.llvm.affine import Affine, Position, as_vector
from pir.lowering.codegen.llvm.function import Function
from pir.lowering.codegen.llvm.vector import Variable, Vector, any_lane, first_where, select
from pir.lowering.codegen.math import scalar_math
from pir.lowering.codegen.schedule.loop_nests import Statement
from pir.lowering.codegen.schedule.reductions import Combiner, Reducer
from pir.lowering.codegen.schedule.scheduler import Schedule
from pir.lowering.codegen.size_checks import SizeChecks
from pir.lowering.codegen.tensors import loops
from pir.lowering.codegen.tensors.accesses import NO_MEMORY, Access, Index, dot
from pir.lowering.codegen.tensors.arena import Arena
from pir.lowering.codegen.tensors.roll import rolled
from pir.lowering.codegen.tensors.sizes import Shape, Size, are_static, is_within
from pir.lowering.codegen.tensors.tensor import (
    MAX_IN_REGISTERS,
    Formula,
    Memory,
    Tensor,
    Unset,
    all_indices,
    on_stack,
    row_major,
)

_MAX_UNROLLED_TERMS = 64  # of a reduction whose result lives in registers


class Emitter:
    """A fusable op returns a formula or a view. Any other fills `output()` and returns that."""

    m = scalar_math
    rolled = staticmethod(rolled)
    matmul = matmul
    call_host, clock, shared = host.call_host, host.clock, host.shared
    call_gufunc = call_gufunc
    convolve = convolve
    reduce_windows = reduce_windows
    sort_line = sort_line

    def __init__(
        self, fn: Function, destination: Callable[[int], Memory], may_speculate: bool = False
    ) -> None:
        self.fn = fn
        self.sizes = SizeChecks(fn, may_speculate)
        self.arena = Arena(fn)
        self.schedule = Schedule(fn, self.arena)
        #: Loop-invariant operands of matrix products, packed before the enclosing loops.
        self.packed: dict[Hashable, Panels] = {}
        #: For each axis that the current op subscripts with an integer.
        self.index_fits: Mapping[int, Fit] = {}
        self._destination = destination

    # Memory.

    def output(self, position: int = 0) -> Memory:
        """The buffer that is assigned to a result of the current op."""
        return self._destination(position)

    def scratch(self, shape: Shape, dtype: DType) -> Memory:
        if are_static(*shape) and TensorType(shape, dtype).size <= MAX_IN_REGISTERS:
            return on_stack(self.fn, shape, dtype)
        return Memory(self.fn, shape, dtype, self.arena.reserve(shape, dtype))

    def stored(self, x: Tensor) -> Memory:
        """A contiguous copy."""
        copy = self.scratch(x.shape, x.dtype)
        self.copy(copy, x)
        return copy

    def contiguous(self, x: Tensor) -> Memory:
        """`x` itself if it is row-major memory, and otherwise a copy."""
        return x if isinstance(x, Memory) and x.strides == row_major(x.shape) else self.stored(x)

    # Whole tensors. This work is deferred, so that it can fuse with what follows.

    def copy(self, target: Memory, source: Tensor) -> None:
        if target.is_same_as(source) or not target.size or isinstance(source, Unset):
            return
        if self.arena.is_resizable(target.buffer) and any(
            x.buffer is target.buffer and x != target.access for x in source.accesses
        ):  # a value of one type, whose buffer it takes over, may still have been broadcast
            source = self.stored(source)
        if not is_within(target.size, MAX_IN_REGISTERS) or has_pending_write(source):
            return self.schedule.add_statement(Statement.of(target, source))
        for index in all_indices(target.shape):
            target.store(index, source.load(index))

    def reduce(
        self,
        out: Memory,
        x: Tensor,
        axes: Sequence[int],
        combine: Callable[..., Vector],
        identity: Any,
    ) -> None:
        """Store in `out` the reduction of `x` over `axes` by a scalar formula."""
        out = out.reshaped(tuple(1 if k in axes else size for k, size in enumerate(x.shape)))
        combiner, dtype = Combiner(combine, identity), working_dtype(x.dtype)
        sizes = {axis: x.size and x.shape[axis] for axis in axes}
        is_in_registers = not x.buffers and is_within(out.size, MAX_IN_REGISTERS)
        is_few = is_within(x.size, _MAX_UNROLLED_TERMS if is_in_registers else MAX_IN_REGISTERS)
        if x.size and x.size != out.size and (has_pending_write(x) or not is_few):
            return self.schedule.add_statement(Statement.of(out.broadcast_to(x.shape), x, combiner))

        def total(index: Index) -> Vector:
            terms = ([x.load(place).astype(dtype)] for place in loops.unrolled(index, sizes))
            return Reducer(self.fn, [combiner], [dtype]).all_of(terms)[0]

        reads = x.accesses if x.size == out.size else _anywhere_in(x)
        self.copy(out, Formula(self.fn, out.shape, dtype, total, reads))

    # Formulas: lazy tensors, whose elements are computed where they are loaded.

    def formula(
        self, result: TensorType, element: Callable[[Index], Vector], *reads: Tensor
    ) -> Tensor:
        """`element` may load any elements of the tensors that it `reads`, and of no others."""
        return Formula(self.fn, result.shape, result.dtype, element, _anywhere_in(*reads))

    def splat(self, result: TensorType, value: Any) -> Tensor:
        element = Vector.constant(self.fn, value, result.dtype)
        return Formula(self.fn, result.shape, result.dtype, lambda index: element, ())

    def undef(self, result: TensorType) -> Tensor:
        return Unset(self.fn, result.shape, result.dtype, ())

    def constant(self, values: Array) -> Tensor:
        fn, kind = self.fn, TensorType(values.shape, values.dtype)
        if values.size <= MAX_IN_REGISTERS:
            return self.formula(
                kind, lambda i: Vector.constant(fn, values.item(*cast(Shape, i)), values.dtype)
            )
        aligned = values.copy()
        aligned.flags.writeable = False  # so it can be saved with the code
        return self.shared(aligned)

    def positions(self, result: TensorType) -> Tensor:
        fn, strides = self.fn, row_major(result.shape)
        reads = [Access(NO_MEMORY, strides)]
        return Formula(fn, result.shape, INT64, lambda i: as_vector(fn, dot(i, strides)), reads)

    def map(self, result: TensorType, scalar: Callable[..., Any], *operands: Tensor) -> Tensor:
        """A scalar formula over broadcast operands. As in NumPy, float16 computes as float32."""
        tensors = [x.broadcast_to(result.shape) for x in operands]

        def element(index: Index) -> Vector:
            lanes = [x.load(index).astype(working_dtype(x.dtype)) for x in tensors]
            computed: Vector = scalar(scalar_math, *lanes)
            return computed.astype(result.dtype)

        reads = (access for x in tensors for access in x.accesses)
        mapped = Formula(self.fn, result.shape, result.dtype, element, reads)
        mapped.depth = 1 + max((x.depth for x in operands), default=0)
        return mapped

    def reshape(self, x: Tensor, shape: Shape) -> Tensor:
        reshaped: Tensor = x.reshaped(shape) or self.stored(x).reshaped(shape)
        return reshaped

    def broadcast_to(self, x: Tensor, shape: Shape) -> Tensor:
        """Unlike the tensor's own method, this checks the sizes."""
        shape = self.sizes.broadcasts_to(x.shape, shape)
        broadcast: Tensor = x.with_sizes(self.sizes.canonical(x.shape)).broadcast_to(shape)
        return broadcast

    # Loops.

    def each(self, shape: Shape, body: Callable[[Index], None], dtype: DType | None = None) -> None:
        """Visit every index in order: with a `dtype`, a vector of that many lanes at a time."""
        loops.each(self.fn, shape, body, 1 if dtype is None else loops.lanes_for(self.fn, dtype))

    def loop(self, start: Position, stop: Position, body: Callable[[Position], None]) -> None:
        loops.loop(self.fn, start, stop, body)

    def when(self, holds: Vector, rarely: bool = False) -> AbstractContextManager[None]:
        """Code that runs only if the scalar `holds` is true. If `rarely`, it reads only scalars."""
        return self.fn.when(holds.name, rarely=rarely)

    def variable(self, value: Any, dtype: DType) -> Variable:
        return Variable(Vector.constant(self.fn, value, dtype).widened(self.fn.width))

    def index_value(self, position: Position) -> Vector:
        """An affine index as an int64 value."""
        return as_vector(self.fn, position)

    def as_index(self, lanes: Vector) -> Position:
        """An integer value as an affine index, which the caller knows to be in range."""
        return Affine.of(lanes)

    def require(self, holds: Vector, error: Callable[..., Error], *numbers: Position) -> None:
        """Raise `error(*numbers)` unless the scalar `holds` is true."""
        host.raise_if(self.fn, (~holds).name, error, *numbers)

    def checked_indices(
        self, indices: Tensor, shape: Shape, axis: int, size: Size
    ) -> Callable[[Index], Position]:
        """Raise here unless all `indices` fit an axis of `size`, and give a way to read them."""
        fn, limit = self.fn, size if isinstance(size, int) else as_vector(self.fn, size)

        def error(index: int, size: int) -> Error:
            return OutOfRangeError.of(index, axis, size)

        def check(found: Vector) -> None:
            is_outside = (found < -limit) | (found >= limit)
            with fn.when(any_lane(is_outside).name, rarely=True), fn.lanes(1):
                host.fail(fn, error, Affine.of(first_where(is_outside, found)), size)

        def from_front(found: Vector) -> Vector:
            return select(found < 0, found + limit, found)

        if indices.ndim:
            load = indices.broadcast_to(shape).load
            self.each(shape, lambda index: check(load(index).astype(INT64)), INT64)
            return lambda index: Affine.of(from_front(load(index).astype(INT64)))
        found, fit = indices.load(()).astype(INT64), self.index_fits.get(axis, Fit())
        if fit.is_inside:
            found = found if fit.is_from_front else from_front(found)
        else:  # one unsigned comparison tells the usual case
            position = Variable(found)
            with fn.when(
                (found.view(UINT64) >= as_vector(fn, size).view(UINT64)).name, rarely=True
            ):
                check(found)
                position.set(found + limit)
            found = found if fit.is_from_front else position.get()
        return lambda index: Affine.of(found)


def has_pending_write(x: Tensor) -> bool:
    """Whether loading from `x` now would flush the deferred work."""
    return any(access.buffer.has_pending_write for access in x.accesses)


def _anywhere_in(*tensors: Tensor) -> list[Access]:
    return [Access(buffer) for buffer in (NO_MEMORY, *(b for x in tensors for b in x.buffers))]


if TYPE_CHECKING:  # mypy checks here that this is what the rules are promised
    _implementation: type[EmitterOf[Tensor, Memory]] = Emitter
