"""The interface between generated code and the runtime: arguments, workspace and callbacks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from pir.core.diagnostics.errors import Error
from pir.core.ir.types import DYNAMIC, INT64, TensorType
from pir.core.operation import Op
from pir.lowering.codegen.llvm.affine import as_vector
from pir.lowering.codegen.llvm.function import Function
from pir.lowering.codegen.llvm.imports import Import
from pir.lowering.codegen.llvm.vector import Vector
from pir.lowering.codegen.tensors.arena import ALIGNMENT, Buffer, Layout
from pir.lowering.codegen.tensors.sizes import LONG, Shape, Size, new_size
from pir.lowering.codegen.tensors.tensor import Memory, reused_on_stack
from pir.lowering.codegen.tensors.workspace import ARENA_FIELD, PARALLEL_THRESHOLD_FIELD

_MAX_STACK_BYTES = 1 << 14  # an arena this small is part of the function's frame
#: A callback into Python, with the op to blame for the error that it may return.
Request = tuple[Op, Callable[[int], Error | None]]


@dataclass
class NativeCode:
    """A region as LLVM IR.

    `%arrays` is a table of pointers: to the elements of each input and output, to the workspace,
    and to the sizes of each input. An output of run-time size has its dtype and rank in place of
    elements, for `pir_new_output`.
    """

    llvm: str
    arena_bytes: int
    entry_bytes: list[int]  # of a tuple on each stack
    temporary_blocks: int  # for buffers of run-time size; they follow those of the stacks
    requests: list[Request]
    imports: dict[str, Import]  # by symbol
    parallel_work: set[int]  # the instruction count of each parallel loop
    #: Whether it may raise `Deoptimise`.
    speculates: bool

    @property
    def needs_workspace(self) -> bool:
        blocks = self.temporary_blocks or any(self.entry_bytes)
        return bool(self.arena_bytes or blocks or self.parallel_work)


def _read(fn: Function, name: str, kind: str, table: str, field: int) -> str:
    pointer = f"%{fn.name()}"
    fn.prologue += [
        f"{pointer} = getelementptr i64, ptr {table}, i64 {field}",
        f"%{name} = load {kind}, ptr {pointer}",
    ]
    return f"%{name}"


def given_arrays(fn: Function, types: Sequence[TensorType], inputs: int) -> list[Memory]:
    """The inputs and outputs. This also defines `%workspace` and `%parallel_threshold`."""
    _read(fn, "workspace", "ptr", "%arrays", len(types))
    _read(fn, "parallel_threshold", "i64", "%workspace", PARALLEL_THRESHOLD_FIELD)

    def array(position: int, kind: TensorType) -> Memory:
        shape: list[Size] = list(kind.shape)
        if position < inputs and not kind.is_static:
            sizes = _read(fn, fn.name(), "ptr", "%arrays", len(types) + 1 + position)
            for axis in (axis for axis, size in enumerate(kind.shape) if size == DYNAMIC):
                register = Vector(fn, _read(fn, fn.name(), "i64", sizes, axis), INT64)
                shape[axis] = new_size(register, LONG)
        pointer = _read(fn, fn.name(), "ptr", "%arrays", position)
        return Memory(fn, tuple(shape), kind.dtype, Buffer(pointer))

    return [array(position, kind) for position, kind in enumerate(types)]


def new_output(fn: Function, position: int, spec: str, shape: Shape) -> str:
    """Allocate an output of run-time size, and give the pointer to its elements."""
    sizes = reused_on_stack(fn, "numbers", (len(shape),), INT64)
    for axis, size in enumerate(shape):
        sizes.store([axis], as_vector(fn, size))
    arguments = ("ptr", "%state"), ("i64", str(position)), ("ptr", spec)
    pointer = fn.call("ptr", "pir_new_output", *arguments, ("ptr", sizes.buffer.pointer))
    fn.fail_unless(fn.emit(f"icmp ne ptr {pointer}, null"))
    return pointer


def place_arena(fn: Function, layout: Layout) -> int:
    """Define `%arena` and its buffers, and return how many bytes the workspace must hold for it."""
    if is_in_frame := layout.nbytes <= _MAX_STACK_BYTES:
        fn.prologue.append(f"%arena = alloca [{layout.nbytes} x i8], align {ALIGNMENT}")
    else:
        _read(fn, "arena", "ptr", "%workspace", ARENA_FIELD)
    fn.prologue += layout.instructions
    return 0 if is_in_frame else layout.nbytes
