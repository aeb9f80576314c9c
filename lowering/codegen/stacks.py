"""A `cf` stack in generated code: an array of fixed-size entries, which the host reallocates."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from pir.core.diagnostics.errors import Error
from pir.core.ir.types import INT64, TensorType
from pir.core.support.integer_math import rounded_up
from pir.lowering.codegen.llvm.function import Function
from pir.lowering.codegen.llvm.vector import Variable, Vector
from pir.lowering.codegen.native_code import stack_fields
from pir.lowering.codegen.tensors.arena import ALIGNMENT, Buffer
from pir.lowering.codegen.tensors.layouts import in_best_layout
from pir.lowering.codegen.tensors.tensor import Memory


def read_workspace(fn: Function, field: int) -> Vector:
    pointer = fn.emit(f"getelementptr i64, ptr %workspace, i64 {field}")
    return Vector(fn, fn.emit(f"load i64, ptr {pointer}"), INT64)


class Stack:
    def __init__(self, fn: Function, number: int, types: Sequence[TensorType]) -> None:
        self._fn, self._number, self._types = fn, number, types
        self._offsets = []
        self._in_use: list[Memory] = []
        self.entry_bytes, widest = 0, 1
        for kind in types:
            alignment = ALIGNMENT if kind.nbytes >= 4 * ALIGNMENT else kind.dtype.itemsize
            self._offsets.append(rounded_up(self.entry_bytes, alignment))
            self.entry_bytes, widest = self._offsets[-1] + kind.nbytes, max(widest, alignment)
        self.entry_bytes = rounded_up(self.entry_bytes, widest)
        self.size = Variable(Vector.constant(fn, 0, INT64))
        if self.entry_bytes:
            self._address, self._capacity = (
                Variable(read_workspace(fn, k)) for k in stack_fields(number)
            )

    def _entry(self, position: Vector) -> list[Memory]:
        fn, pointers = self._fn, ["null"] * len(self._types)
        if self.entry_bytes:
            base = fn.emit(f"inttoptr {self._address.get()} to ptr")
            start = fn.emit(f"getelementptr i8, ptr {base}, {position * self.entry_bytes}")
            pointers = [fn.emit(f"getelementptr i8, ptr {start}, i64 {k}") for k in self._offsets]
        slots = (Memory(fn, t.shape, t.dtype, Buffer(p)) for t, p in zip(self._types, pointers))
        entry = list(map(in_best_layout, slots))
        self._in_use = [x for x in self._in_use if x.buffer.has_pending_read] + entry
        return entry

    def push(self) -> list[Memory]:
        """Reserve an entry. Growing moves the stack, so deferred work on it is flushed first."""
        fn, size = self._fn, self.size.get()
        if self.entry_bytes:
            if any(x.buffer.has_pending_read or x.buffer.has_pending_write for x in self._in_use):
                fn.flush()
            with fn.when((size >= self._capacity.get()).name, rarely=True):
                fn.ask_host(~self._number, (size + 1).name)
                fields = stack_fields(self._number)
                for variable, field in zip((self._address, self._capacity), fields):
                    variable.set(read_workspace(fn, field))
        self.size.set(size + 1)
        return self._entry(size)

    def pop(self, underflow: Callable[[], Error]) -> list[Memory]:
        """The top entry, in place. The next push overwrites or moves it."""
        if any(x.buffer.has_pending_write for x in self._in_use):
            self._fn.flush()
        size = self.size.get()
        self._fn.raise_if((size == 0).name, lambda number: underflow())
        self.size.set(top := size - 1)
        return self._entry(top)
