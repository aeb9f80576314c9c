"""The workspace: a table of int64, through which generated code finds memory that the host owns.

It has two fields of its own, and then the address and the capacity of each block. A block holds a
stack, or temporaries of run-time size.
"""

from __future__ import annotations

from typing import Any

from pir.core.ir.types import INT64
from pir.lowering.codegen.llvm.function import Function
from pir.lowering.codegen.llvm.vector import Vector

ARENA_FIELD, PARALLEL_THRESHOLD_FIELD = 0, 1


def block_fields(number: Any) -> tuple[Any, Any]:
    return 2 + 2 * number, 3 + 2 * number


def read_workspace(fn: Function, field: Vector) -> Vector:
    pointer = fn.emit(f"getelementptr i64, ptr %workspace, {field}")
    return Vector(fn, fn.emit(f"load i64, ptr {pointer}"), INT64)


def grow_block(fn: Function, number: Vector, capacity: Vector) -> None:
    fn.ask_host((~number).name, capacity.name)


def require_capacity(fn: Function, number: Vector, nbytes: Vector) -> None:
    with fn.when((nbytes > read_workspace(fn, block_fields(number)[1])).name, rarely=True):
        grow_block(fn, number, nbytes)


def address_of_block(fn: Function, number: Vector) -> str:
    return fn.emit(f"inttoptr {read_workspace(fn, block_fields(number)[0])} to ptr")
