"""The interface between generated code and the runtime: arguments, workspace and callbacks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from pir.core.diagnostics.errors import Error
from pir.core.ir.types import Array, TensorType
from pir.core.operation import Op
from pir.lowering.codegen.llvm.function import Function
from pir.lowering.codegen.tensors.arena import ALIGNMENT, Arena, Buffer
from pir.lowering.codegen.tensors.tensor import Memory

_MAX_STACK_BYTES = 1 << 14  # an arena this small is part of the function's frame
# The workspace is a table of int64: these two fields, then each stack's address and capacity.
ARENA_FIELD, PARALLEL_THRESHOLD_FIELD = 0, 1


def stack_fields(number: int) -> tuple[int, int]:
    return 2 + 2 * number, 3 + 2 * number


@dataclass
class NativeCode:
    """A region as LLVM IR. `%arrays` points to the inputs, the outputs and then the workspace."""

    llvm: str
    arena_bytes: int
    entry_bytes: list[int]  # of a tuple on each stack
    requests: list[tuple[Op, Callable[[int], Error | None]]]
    constants: list[Array]
    parallel_work: set[int]  # the instruction count of each parallel loop

    @property
    def needs_workspace(self) -> bool:
        return bool(self.arena_bytes or any(self.entry_bytes) or self.parallel_work)


def _read(fn: Function, name: str, kind: str, table: str, field: int) -> str:
    pointer = f"%{fn.name()}"
    fn.prologue += [
        f"{pointer} = getelementptr i64, ptr {table}, i64 {field}",
        f"%{name} = load {kind}, ptr {pointer}",
    ]
    return f"%{name}"


def given_arrays(fn: Function, types: Sequence[TensorType]) -> list[Memory]:
    """The inputs and outputs. This also defines `%workspace` and `%parallel_threshold`."""
    _read(fn, "workspace", "ptr", "%arrays", len(types))
    _read(fn, "parallel_threshold", "i64", "%workspace", PARALLEL_THRESHOLD_FIELD)
    pointers = (_read(fn, fn.name(), "ptr", "%arrays", k) for k in range(len(types)))
    return [Memory(fn, t.shape, t.dtype, Buffer(p)) for t, p in zip(types, pointers)]


def place_arena(fn: Function, arena: Arena) -> int:
    """Define `%arena` and its buffers, and return how many bytes the workspace must hold for it."""
    nbytes, pointers = arena.lay_out()
    if is_in_frame := nbytes <= _MAX_STACK_BYTES:
        fn.prologue.append(f"%arena = alloca [{nbytes} x i8], align {ALIGNMENT}")
    else:
        _read(fn, "arena", "ptr", "%workspace", ARENA_FIELD)
    fn.prologue += pointers
    return 0 if is_in_frame else nbytes
