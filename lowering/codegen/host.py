"""What generated code can ask of the host process: a Python call, an array's memory, the time."""

from __future__ import annotations

import ctypes
import sys
import threading
import time
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import accumulate
from typing import TYPE_CHECKING, Any

import numpy as np

from pir.core.definition import unpack
from pir.core.diagnostics.errors import Error, OutOfRangeError
from pir.core.ir.types import DYNAMIC, INT64, Array, DType, TensorType
from pir.lowering.codegen.llvm.affine import Affine, Position, as_vector
from pir.lowering.codegen.llvm.function import Function
from pir.lowering.codegen.llvm.imports import imported
from pir.lowering.codegen.llvm.vector import Vector
from pir.lowering.codegen.tensors.arena import Buffer
from pir.lowering.codegen.tensors.loads import address
from pir.lowering.codegen.tensors.sizes import SHORT, new_size
from pir.lowering.codegen.tensors.tensor import Memory, Tensor, on_stack, reused_on_stack

if TYPE_CHECKING:
    from pir.lowering.codegen.emitter import Emitter

_ALL_MEMORY = memoryview((ctypes.c_char * (sys.maxsize - 1)).from_address(1))
_latest = threading.local()  # keeps the results of a kernel alive until they are copied


def raise_if(fn: Function, cond: str, error: Callable[..., Error], *numbers: Position) -> None:
    """Raise `error(*numbers)` if `cond` holds."""
    with fn.when(cond, rarely=True), fn.lanes(1):
        fail(fn, error, *numbers)


def fail(fn: Function, error: Callable[..., Error], *numbers: Position) -> None:
    _request(fn, error, numbers)
    fn.fail_unless("false")


def _request(
    fn: Function, callback: Callable[..., Error | None], numbers: Sequence[Position]
) -> None:
    """Have Python call `callback(*numbers)`."""
    unknown: list[Position] = [number for number in numbers if not isinstance(number, int)]
    pattern = [number if isinstance(number, int) else None for number in numbers]
    count = len(unknown)

    def call(passed: int) -> Error | None:
        found = iter(_array_at(passed, (count,), INT64).tolist() if count > 1 else [passed])
        return callback(*[next(found) if number is None else number for number in pattern])

    if count > 1:
        table = reused_on_stack(fn, "numbers", (count,), INT64)
        for position, number in enumerate(unknown):
            table.store([position], as_vector(fn, number))
        unknown = [address_of(table)]
    fn.request(call, as_vector(fn, unknown[0] if unknown else 0).name)


def call_host(g: Emitter, function: Callable[..., object], *tensors: Tensor) -> None:
    """Call `function` with copies of the tensors as arrays. What it raises ends the run."""
    _call_with_views(g, lambda *views: function(*map(np.copy, views)), tensors)


def _call_with_views(
    g: Emitter, function: Callable[..., object], tensors: Sequence[Tensor]
) -> None:
    memories = [g.contiguous(x) for x in tensors]
    starts = list(accumulate((1 + x.ndim for x in tensors), initial=0))
    fields = [(start, stop, x.dtype) for x, start, stop in zip(tensors, starts, starts[1:])]

    @lru_cache(1)  # a loop mostly passes the same memory again
    def views(*numbers: int) -> list[Array]:
        return [_array_at(numbers[k], numbers[k + 1 : stop], dtype) for k, stop, dtype in fields]

    def callback(*numbers: int) -> Error | None:
        try:
            function(*views(*numbers))
        except Error as error:
            return error
        return None

    g.fn.flush()
    _request(g.fn, callback, [number for x in memories for number in (address_of(x), *x.shape)])
    for memory in memories:
        memory.buffer.touch(g.fn)


def call_kernel(
    g: Emitter, kernel: Callable[..., Any], types: Sequence[TensorType], *operands: Tensor
) -> list[Memory]:
    """The results of an array kernel that keeps no operand.

    One of run-time size stays the host's until the next such call. Its address and sizes come back.
    """
    outputs = [
        g.scratch(t.shape, t.dtype) if t.is_static else g.scratch((1 + t.ndim,), INT64)
        for t in types
    ]
    count = len(outputs)

    @np.errstate(all="ignore")
    def run(*arrays: Array) -> None:
        try:
            results = unpack(kernel(*arrays[count:]))
        except (IndexError, ValueError) as error:
            kind = OutOfRangeError if isinstance(error, IndexError) else Error
            raise error if isinstance(error, Error) else kind(str(error).strip()) from None
        _latest.results = held = list[Array]()
        for output, result, declared in zip(arrays, results, types):
            if not declared.is_static:
                held.append(np.asarray(result, declared.dtype, "C"))
            output[...] = result if declared.is_static else (held[-1].ctypes.data, *result.shape)

    def borrowed(fields: Memory, kind: TensorType) -> Memory:
        where, *sizes = (fields.load([k]) for k in range(fields.size))
        shape = tuple(new_size(x, SHORT) if n == DYNAMIC else n for n, x in zip(kind.shape, sizes))
        return Memory(g.fn, shape, kind.dtype, Buffer(g.fn.emit(f"inttoptr {where} to ptr")))

    _call_with_views(g, run, [*outputs, *operands])
    return [x if kind.is_static else borrowed(x, kind) for x, kind in zip(outputs, types)]


def address_of(x: Memory) -> Position:
    pointer = address(x.fn, x.buffer, x.offset, x.dtype)
    return Affine.of(Vector(x.fn, x.fn.emit(f"ptrtoint ptr {pointer} to i64"), INT64))


def _array_at(where: int, shape: Sequence[int], dtype: DType) -> Array:
    """An empty tensor may have the address 0."""
    return np.ndarray(shape, dtype, _ALL_MEMORY, max(where - 1, 0))


def shared(g: Emitter, array: Array) -> Memory:
    """A tensor that aliases a contiguous array, with no copy."""
    return Memory(g.fn, array.shape, array.dtype, Buffer(imported(g.fn, array)))


def clock(g: Emitter) -> Vector:
    """Nanoseconds on the monotonic clock, once all the work so far is done."""
    g.fn.flush()
    found = on_stack(g.fn, (2,), INT64)
    g.fn.call(
        "i32", "clock_gettime", ("i32", str(time.CLOCK_MONOTONIC)), ("ptr", found.buffer.pointer)
    )
    nanoseconds: Vector = found.load([0]) * 10**9 + found.load([1])
    return nanoseconds
