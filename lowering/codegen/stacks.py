"""A `cf` stack in generated code: arrays of fixed-size entries, which the host reallocates.

For a tensor of run-time size, the entry holds the sizes. Its elements go into another array.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from xdsl.ir import SSAValue

from pir.core.definition.emitter import SizedType
from pir.core.diagnostics.errors import Error
from pir.core.ir.types import DYNAMIC, INT64, TensorType
from pir.core.operation import Op, producer
from pir.core.support.integer_math import rounded_up
from pir.dialects import cf, pd_op
from pir.lowering.codegen.emitter import Emitter
from pir.lowering.codegen.llvm.affine import as_vector
from pir.lowering.codegen.llvm.function import Function
from pir.lowering.codegen.llvm.vector import Variable, Vector
from pir.lowering.codegen.tensors.arena import ALIGNMENT, Buffer
from pir.lowering.codegen.tensors.layouts import in_best_layout
from pir.lowering.codegen.tensors.sizes import SHORT, Size, dynamic_in, estimate, filled, new_size
from pir.lowering.codegen.tensors.tensor import Memory, Tensor
from pir.lowering.codegen.tensors.workspace import block_fields, grow_block, read_workspace


class Stack:
    def __init__(self, g: Emitter, op: Op, arrays: list[EntryArray]) -> None:
        """It adds its own to the `arrays` of the region."""
        tuples = [push.operands[1:] for push in cf.pushes(op)] + [x.results for x in cf.pops(op)]
        self._g, self._op, self._types = g, op, cf.joined_types(tuples or [()])

        def new_array(types: Sequence[TensorType]) -> EntryArray:
            arrays.append(EntryArray(g.fn, len(arrays), types))
            return arrays[-1]

        self.entries = new_array(
            [
                t if t.is_static else TensorType((t.shape.count(DYNAMIC),), INT64)
                for t in self._types
            ]
        )
        self._elements = {
            k: new_array([kind.with_shape(())])
            for k, kind in enumerate(self._types)
            if not kind.is_static and uniform_value(op, k) is None
        }
        self._estimates: dict[int, list[int]] = {}

    def holds_whole(self, position: int) -> bool:
        return self._types[position].is_static

    def fill(self, entry: Sequence[Memory], values: Sequence[Tensor]) -> None:
        g = self._g
        for k, (slot, kind, value) in enumerate(zip(entry, self._types, values)):
            if kind.is_static:
                g.copy(slot, value)
                continue
            sizes = dynamic_in(kind, value.shape)
            self._estimates[k] = list(map(estimate, sizes))
            for position, size in enumerate(sizes):
                slot.store([position], as_vector(g.fn, size))
            if k in self._elements:
                (first,) = self._elements[k].push(value.size)
                g.copy(Memory(g.fn, value.shape, value.dtype, first.buffer), value)

    def pop(self, underflow: Callable[[], Error]) -> list[Tensor]:
        """The top tuple, in place. The next push overwrites or moves it."""
        return [self._tensor(*pair) for pair in enumerate(self.entries.pop(1, underflow))]

    def _tensor(self, position: int, slot: Memory) -> Tensor:
        if (kind := self._types[position]).is_static:
            return slot
        estimates = self._estimates.get(position, [SHORT] * slot.size)
        sizes = (new_size(slot.load([k]), max(n, SHORT)) for k, n in enumerate(estimates))
        shape = filled(kind, sizes)
        if position not in self._elements:
            return self._g.splat(SizedType(shape, kind.dtype), uniform_value(self._op, position))
        (first,) = self._elements[position].pop(math.prod(shape))
        return Memory(self._g.fn, shape, kind.dtype, first.buffer)


def uniform_value(stack: Op, position: int) -> Any:
    """The constant in every element that is pushed there, as when a tape needs only a shape."""

    def constant_in(x: SSAValue) -> Any:
        is_broadcast = (op := producer(x)) and op.definition is pd_op.expand_as
        source = producer(op.operands[0]) if op and is_broadcast else None
        return source.attrs["value"] if source and source.definition is pd_op.full else None

    values = [constant_in(push.operands[position + 1]) for push in cf.pushes(stack)]
    return values[0] if len(set(map(repr, values))) == 1 else None


class EntryArray:
    def __init__(self, fn: Function, number: int, types: Sequence[TensorType]) -> None:
        self._fn, self._number, self._types = fn, Vector.constant(fn, number, INT64), types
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
                Variable(read_workspace(fn, k)) for k in block_fields(self._number)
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

    def push(self, count: Size = 1) -> list[Memory]:
        """Reserve entries, and give the first. Growing moves them all, so work is flushed first."""
        fn, size = self._fn, self.size.get()
        following = size + as_vector(fn, count)
        if self.entry_bytes:
            if any(x.buffer.has_pending_read or x.buffer.has_pending_write for x in self._in_use):
                fn.flush()
            with fn.when((following > self._capacity.get()).name, rarely=True):
                grow_block(fn, self._number, following)
                fields = block_fields(self._number)
                for variable, field in zip((self._address, self._capacity), fields):
                    variable.set(read_workspace(fn, field))
        self.size.set(following)
        return self._entry(size)

    def pop(self, count: Size, underflow: Callable[[], Error] | None = None) -> list[Memory]:
        if any(x.buffer.has_pending_write for x in self._in_use):
            self._fn.flush()
        size = self.size.get()
        if underflow:
            self._fn.raise_if((size == 0).name, lambda number: underflow())
        self.size.set(top := size - as_vector(self._fn, count))
        return self._entry(top)
