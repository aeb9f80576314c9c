"""Buffer assignment: the memory that each value of a native region is computed into.

The values of an alias set share one buffer. That is an output or a reserved stack entry where
possible, which saves a copy, and otherwise a part of the arena.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection

from xdsl.ir import Block, BlockArgument, SSAValue

from pir.core.ir.traits import Trait
from pir.core.ir.types import TensorType, tensor_type
from pir.core.operation import Op, ancestors, comes_before, loop_around, producer, users, walk
from pir.core.support.graphs import reachable
from pir.dialects import cf, pd_op
from pir.lowering.codegen.emitter import Emitter
from pir.lowering.codegen.schedule.fusion import is_small
from pir.lowering.codegen.tensors.arena import Buffer
from pir.lowering.codegen.tensors.layouts import in_best_layout
from pir.lowering.codegen.tensors.sizes import Shape, estimated
from pir.lowering.codegen.tensors.tensor import Memory, Tensor, row_major
from pir.lowering.memory.alias_sets import AliasSet, BufferPlan
from pir.lowering.memory.liveness import Liveness, passes_buffer_on


class BufferAssignment:
    def __init__(self, g: Emitter, body: Block, inlined: Collection[Op]) -> None:
        self._g, self._body, self._inlined = g, body, inlined
        self._read_in_place = {
            op for op in walk(body) if op.definition is cf.tuple_pop and _outlives_pushes(op)
        }
        self.liveness = Liveness(body, inlined.__contains__, keeps_shape=True)
        self._plan = BufferPlan(body, self.liveness, self.owns, typed=True)
        self._buffers: dict[AliasSet, Memory] = {}
        # For run-time sizes: the buffers, and the outputs that are not allocated yet.
        self._resizable: dict[AliasSet, Buffer] = {}
        self._outputs: dict[AliasSet, Callable[[Shape], Buffer]] = {}

    def __getitem__(self, value: SSAValue) -> Memory:
        aliases, kind = self._plan.alias_set(value), tensor_type(value)
        if aliases not in self._buffers:
            memory = self._g.scratch(kind.shape, kind.dtype)
            is_free = all(map(_takes_any_layout, aliases.values))
            self._buffers[aliases] = in_best_layout(memory) if is_free else memory
        return self._buffers[aliases]

    def sized(self, value: SSAValue, shape: Shape, is_filled: bool = False) -> Memory:
        """The memory for `value`, once its shape is known. If it `is_filled`, it has room."""
        aliases, kind, arena = self._plan.alias_set(value), tensor_type(value), self._g.arena
        if kind.is_static:
            return self[value]
        if aliases in self._outputs:
            self._resizable[aliases] = self._outputs.pop(aliases)(shape)
        elif aliases not in self._resizable:
            self._resizable[aliases] = arena.resizable(kind.dtype)
        memory = Memory(self._g.fn, shape, kind.dtype, self._resizable[aliases])
        if not arena.is_resizable(memory.buffer):
            return memory
        arena.resize(memory.buffer, memory.size, is_filled)
        is_free = self.is_temporary(value) and _takes_any_layout(value)
        return in_best_layout(memory) if is_free else memory

    def buffer_of(self, value: SSAValue) -> Buffer | None:
        """None for a value of run-time size that has none yet."""
        if tensor_type(value).is_static:
            return self[value].buffer
        return self._resizable.get(self._plan.alias_set(value))

    def holds(self, value: SSAValue, tensor: Tensor) -> bool:
        """Whether `tensor` lies where `value` belongs."""
        if tensor_type(value).is_static:
            return self[value].is_same_as(tensor)
        buffer = self.buffer_of(value)
        return bool(
            buffer and Memory(tensor.fn, tensor.shape, tensor.dtype, buffer).is_same_as(tensor)
        )

    def is_assigned(self, tensor: Tensor, value: SSAValue) -> bool:
        return self._buffers.get(self._plan.alias_set(value)) is tensor

    def owns(self, value: SSAValue) -> bool:
        is_borrowed = value.owner is self._body or producer(value) in self._read_in_place
        return not is_small(value) and not is_borrowed

    def is_temporary(self, value: SSAValue) -> bool:
        """Whether `value` is computed into memory that it shares with no other."""
        op = producer(value)
        if op is None or op.regions or op.definition is cf.tuple_pop or op in self._inlined:
            return False
        return not is_small(value) and len(self._plan.alias_set(value).values) == 1

    def offer_output(self, value: SSAValue, output: Memory) -> None:
        """Compute `value` into `output`, unless it is a loop variable with a better layout."""
        aliases = self._plan.alias_set(value)
        is_looped = any(isinstance(x, BlockArgument) for x in aliases.values)
        if self.owns(value) and (not is_looped or in_best_layout(output).is_same_as(output)):
            self._buffers.setdefault(aliases, output)

    def offer_late_output(self, value: SSAValue, allocate: Callable[[Shape], Buffer]) -> None:
        """For a run-time size, which must then be the same for all that share the buffer."""
        aliases = self._plan.alias_set(value)
        ops = [producer(x) for x in aliases.values]
        is_fixed = all(op and op.parent is self._body and not op.regions for op in ops)
        if self.owns(value) and is_fixed and not any(map(passes_buffer_on, filter(None, ops))):
            self._outputs.setdefault(aliases, allocate)

    def offer_entry(self, value: SSAValue, entry: Memory) -> None:
        fits = _takes_any_layout(value) or entry.strides == row_major(entry.shape)
        if fits and self.is_temporary(value):
            self._buffers.setdefault(self._plan.alias_set(value), entry)

    def input_in_best_layout(self, arg: SSAValue, array: Memory) -> Memory:
        """An input, copied to a layout that vectorises better if it is read often enough."""
        readers = (op for x in reachable([arg], _views_of) for op in users(x))
        is_reread = any(
            (op.definition is pd_op.matmul and array.ndim > 2)
            or (op.has(Trait.ELEMENTWISE) and _rereads(op, tensor_type(arg)))
            for op in readers
        )
        if is_small(arg) or not is_reread or in_best_layout(array).is_same_as(array):
            return array
        self._g.copy(copy := in_best_layout(self._g.scratch(array.shape, array.dtype)), array)
        return copy


def _takes_any_layout(value: SSAValue) -> bool:
    op = producer(value)
    if op is None or op.regions or op.definition is cf.tuple_pop:
        return True
    return op.has(Trait.FUSABLE, Trait.ANY_LAYOUT)


def _views_of(value: SSAValue) -> list[SSAValue]:
    return [op.results[0] for op in users(value) if op.has(Trait.VIEW)]


def _rereads(op: Op, source: TensorType) -> bool:
    result, given = (estimated(x.shape) for x in (tensor_type(op.results[0]), source))
    return loop_around(op) is not None or math.prod(result) >= 4 * math.prod(given)


def _outlives_pushes(pop: Op) -> bool:
    """Whether every push on the stack is over before `pop` first runs."""
    stack = cf.stack_of(pop)

    def outermost(op: Op) -> Op:
        return next(outer for outer in (op, *ancestors(op)) if outer.parent is stack.parent)

    return all(
        outermost(push) is not outermost(pop) and comes_before(outermost(push), outermost(pop))
        for push in cf.pushes(stack)
    )
