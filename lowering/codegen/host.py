"""What generated code can ask of the host process: a Python call, an array's memory, the time."""

from __future__ import annotations

import ctypes
import threading
import time
from collections.abc import Callable, Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np

from pir.core.definition import unpack
from pir.core.diagnostics.errors import Error, OutOfRangeError
from pir.core.ir.types import DYNAMIC, INT64, Array, TensorType
from pir.lowering.codegen.llvm.affine import Affine, Position, as_vector
from pir.lowering.codegen.llvm.function import Function
from pir.lowering.codegen.llvm.vector import Vector
from pir.lowering.codegen.tensors.arena import Buffer
from pir.lowering.codegen.tensors.loads import address
from pir.lowering.codegen.tensors.sizes import SHORT, new_size
from pir.lowering.codegen.tensors.tensor import Memory, Tensor, on_stack, reused_on_stack

if TYPE_CHECKING:
    from pir.lowering.codegen.emitter import Emitter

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
    kind = TensorType((len(unknown),), INT64)

    def call(passed: int) -> Error | None:
        found = iter(_array_at(passed, kind).tolist() if kind.size > 1 else [passed])
        return callback(*(next(found) if number is None else number for number in pattern))

    if kind.size > 1:
        table = reused_on_stack(fn, "numbers", kind.shape, INT64)
        for position, number in enumerate(unknown):
            table.store([position], as_vector(fn, number))
        unknown = [_address_of(table)]
    fn.request(call, as_vector(fn, unknown[0] if unknown else 0).name)


def call_host(g: Emitter, function: Callable[..., object], *tensors: Tensor) -> None:
    """Call `function` with copies of the tensors as arrays. What it raises ends the run."""
    types = [(x.ndim, x.dtype) for x in tensors]
    copies = [g.contiguous(x) for x in tensors]
    g.fn.flush()

    def callback(*numbers: int) -> Error | None:
        given = iter(numbers)
        try:
            function(
                *(_array_at(next(given), TensorType(islice(given, n), t)).copy() for n, t in types)
            )
        except Error as error:
            return error
        return None

    _request(g.fn, callback, [number for x in copies for number in (_address_of(x), *x.shape)])
    for copy in copies:
        copy.buffer.touch(g.fn)


def call_kernel(
    g: Emitter, kernel: Callable[..., Any], types: Sequence[TensorType], *operands: Tensor
) -> list[Memory]:
    """The results of an array kernel. They are valid until this thread next calls one."""
    fields = g.scratch((sum(1 + kind.ndim for kind in types),), INT64)
    where = g.formula(TensorType((), INT64), lambda index: as_vector(g.fn, _address_of(fields)))

    def run(table: Array, *arrays: Array) -> None:
        try:
            with np.errstate(all="ignore"):
                results = unpack(kernel(*arrays))
        except (IndexError, ValueError) as error:
            kind = OutOfRangeError if isinstance(error, IndexError) else Error
            raise error if isinstance(error, Error) else kind(str(error).strip()) from None
        _latest.results = [np.require(x, t.dtype, ["C", "A"]) for x, t in zip(results, types)]
        numbers = [number for x in _latest.results for number in (x.ctypes.data, *x.shape)]
        _array_at(int(table), TensorType((len(numbers),), INT64))[:] = numbers

    call_host(g, run, where, *operands)
    found, tensors = (fields.load([k]) for k in range(fields.size)), []
    for kind in types:
        pointer = g.fn.emit(f"inttoptr {next(found)} to ptr")
        sizes = zip(kind.shape, list(islice(found, kind.ndim)))
        shape = tuple(new_size(x, SHORT) if size == DYNAMIC else size for size, x in sizes)
        tensors.append(Memory(g.fn, shape, kind.dtype, Buffer(pointer)))
    return tensors


def _address_of(x: Memory) -> Position:
    pointer = address(x.fn, x.buffer, x.offset, x.dtype)
    return Affine.of(Vector(x.fn, x.fn.emit(f"ptrtoint ptr {pointer} to i64"), INT64))


def _array_at(where: int, kind: TensorType) -> Array:
    memory = (ctypes.c_char * kind.nbytes).from_address(where)
    return np.ndarray(kind.shape, kind.dtype, memoryview(memory))


def shared(g: Emitter, array: Array) -> Memory:
    """A tensor that aliases a contiguous array, with no copy."""
    g.constants.append(array)
    pointer = f"inttoptr (i64 {array.ctypes.data} to ptr)"
    return Memory(g.fn, array.shape, array.dtype, Buffer(pointer))


def clock(g: Emitter) -> Vector:
    """Nanoseconds on the monotonic clock, once all the work so far is done."""
    g.fn.flush()
    found = on_stack(g.fn, (2,), INT64)
    g.fn.call(
        "i32", "clock_gettime", ("i32", str(time.CLOCK_MONOTONIC)), ("ptr", found.buffer.pointer)
    )
    nanoseconds: Vector = found.load([0]) * 10**9 + found.load([1])
    return nanoseconds
