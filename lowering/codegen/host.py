"""What generated code can ask of the host process: a Python call, an array's memory, the time."""

from __future__ import annotations

import ctypes
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from pir.core.diagnostics.errors import Error
from pir.core.ir.types import INT64, Array, TensorType
from pir.lowering.codegen.llvm.vector import Vector
from pir.lowering.codegen.tensors.arena import Buffer
from pir.lowering.codegen.tensors.loads import address
from pir.lowering.codegen.tensors.tensor import Memory, Tensor, on_stack

if TYPE_CHECKING:
    from pir.lowering.codegen.emitter import Emitter


def call_host(g: Emitter, function: Callable[..., object], *tensors: Tensor) -> None:
    """Call `function` with the tensors as arrays. What it raises ends the run."""
    fn, types = g.fn, [TensorType(x.shape, x.dtype) for x in tensors]
    copies = [g.stored(x) for x in tensors]
    fn.flush()
    table = on_stack(fn, (len(copies),), INT64)
    for position, copy in enumerate(copies):
        table.store([position], _address_of(copy))

    def callback(addresses: int) -> Error | None:
        found = _array_at(addresses, TensorType((len(types),), INT64)).tolist()
        try:
            function(*map(_array_at, found, types))
        except Error as error:
            return error
        return None

    fn.request(callback, _address_of(table).name)


def _address_of(x: Memory) -> Vector:
    pointer = address(x.fn, x.buffer, 0, x.dtype)
    return Vector(x.fn, x.fn.emit(f"ptrtoint ptr {pointer} to i64"), INT64)


def _array_at(where: int, kind: TensorType) -> Array:
    memory = (ctypes.c_char * kind.nbytes).from_address(where)
    return np.ndarray(kind.shape, kind.dtype, memoryview(memory)).copy()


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
