"""The memory that each value of a region is computed into."""

from __future__ import annotations

from collections.abc import Collection

from xdsl.ir import Block, BlockArgument, SSAValue

from pir.core.ir.traits import Trait
from pir.core.ir.types import tensor_type
from pir.core.operation import Op, ancestors, comes_before, loop_around, producer, users, walk
from pir.core.support.graphs import reachable
from pir.dialects import cf, pd_op
from pir.lowering.codegen.emitter import Emitter
from pir.lowering.codegen.schedule.fusion import is_small
from pir.lowering.codegen.tensors.layouts import laid_out
from pir.lowering.codegen.tensors.tensor import Memory, Tensor, row_major
from pir.lowering.memory.alias_sets import AliasSet, BufferPlan
from pir.lowering.memory.liveness import Liveness


class BufferAssignment:
    """Room in the arena, unless the value can go straight to an output or onto a stack."""

    def __init__(self, g: Emitter, body: Block, inlined: Collection[Op]) -> None:
        self._g, self._body, self._inlined = g, body, inlined
        self._read_in_place = {
            op for op in walk(body) if op.definition is cf.tuple_pop and _outlives_pushes(op)
        }
        self.liveness = Liveness(body, inlined.__contains__)
        self._plan = BufferPlan(body, self.liveness, self.owns)
        self._homes: dict[AliasSet, Memory] = {}

    def __getitem__(self, value: SSAValue) -> Memory:
        tenants, kind = self._plan.tenants(value), tensor_type(value)
        if tenants not in self._homes:
            home = self._g.scratch(kind.shape, kind.dtype)
            is_free = all(map(_takes_any_layout, tenants.values))
            self._homes[tenants] = laid_out(home) if is_free else home
        return self._homes[tenants]

    def is_home(self, tensor: Tensor, value: SSAValue) -> bool:
        return self._homes.get(self._plan.tenants(value)) is tensor

    def owns(self, value: SSAValue) -> bool:
        is_borrowed = value.owner is self._body or producer(value) in self._read_in_place
        return not is_small(value) and not is_borrowed

    def is_temporary(self, value: SSAValue) -> bool:
        """Whether `value` is computed into memory that it shares with no other."""
        op = producer(value)
        if op is None or op.regions or op.definition is cf.tuple_pop or op in self._inlined:
            return False
        return not is_small(value) and len(self._plan.tenants(value).values) == 1

    def offer_output(self, value: SSAValue, output: Memory) -> None:
        """A loop variable keeps a layout that suits it better, and is copied out in the end."""
        tenants = self._plan.tenants(value)
        is_looped = any(isinstance(x, BlockArgument) for x in tenants.values)
        if self.owns(value) and (not is_looped or laid_out(output).is_same_as(output)):
            self._homes.setdefault(tenants, output)

    def offer_entry(self, value: SSAValue, room: Memory) -> None:
        fits = _takes_any_layout(value) or room.strides == row_major(room.shape)
        if fits and self.is_temporary(value):
            self._homes.setdefault(self._plan.tenants(value), room)

    def rearranged(self, arg: SSAValue, array: Memory) -> Memory:
        """An input in the layout that suits vectors, if it is read often enough to pay for that."""
        readers = (op for x in reachable([arg], _views_of) for op in users(x))
        is_reread = any(
            (op.definition is pd_op.matmul and array.ndim > 2)
            or (op.has(Trait.ELEMENTWISE) and _rereads(op, array.size))
            for op in readers
        )
        if is_small(arg) or not is_reread or laid_out(array).is_same_as(array):
            return array
        self._g.copy(copy := laid_out(self._g.scratch(array.shape, array.dtype)), array)
        return copy


def _takes_any_layout(value: SSAValue) -> bool:
    op = producer(value)
    if op is None or op.regions or op.definition is cf.tuple_pop:
        return True
    return op.has(Trait.FUSABLE, Trait.ANY_LAYOUT)


def _views_of(value: SSAValue) -> list[SSAValue]:
    return [op.results[0] for op in users(value) if op.has(Trait.VIEW)]


def _rereads(op: Op, size: int) -> bool:
    return loop_around(op) is not None or tensor_type(op.results[0]).size >= 4 * size


def _outlives_pushes(pop: Op) -> bool:
    """Whether every push on the stack is over before `pop` first runs."""
    stack = cf.stack_of(pop)

    def outermost(op: Op) -> Op:
        return next(outer for outer in (op, *ancestors(op)) if outer.parent is stack.parent)

    return all(
        outermost(push) is not outermost(pop) and comes_before(outermost(push), outermost(pop))
        for push in cf.pushes(stack)
    )
