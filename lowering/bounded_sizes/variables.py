"""Padded values that go round a loop, out of a branch or over a stack, with their counts."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, cast

from xdsl.ir import BlockArgument, SSAValue

from pir.core.building.builder import Builder, derived_from
from pir.core.building.value import Value
from pir.core.diagnostics.errors import Error
from pir.core.ir.types import DYNAMIC, INT64, Shape, TensorType, tensor_type
from pir.core.operation import Op, add_results, set_operand
from pir.dialects import cf
from pir.lowering.bounded_sizes.bounds import Bounds
from pir.lowering.padding.padded import Padded, Size, with_capacity

_COUNT = TensorType((), INT64)


class Room(NamedTuple):
    """What a dynamic axis of a variable must allow for."""

    capacity: int
    #: Those that the sizes of all its values have. Empty if they differ.
    origins: frozenset[SSAValue] = frozenset()

    def joined(self, other: Room) -> Room:
        shared = self.origins if self.origins == other.origins else frozenset()
        return Room(max(self.capacity, other.capacity), shared)


class Variable:
    def __init__(self, group: int, shape: Shape) -> None:
        self.group, self._shape = group, shape
        self.axes = [axis for axis, size in enumerate(shape) if size == DYNAMIC]
        self.rooms: dict[int, Room] = {}
        #: The axes whose room changed after ops had been built on it.
        self.outgrown: set[int] = set()
        self._arrivals: dict[tuple[Op, int], Padded] = {}  # by op and position of the operand
        self._is_in_use = False

    def admit(self, p: Bounds, op: Op, position: int, x: Padded) -> None:
        self._arrivals[op, position] = x
        for axis in self.axes:
            size = x.shape[axis]
            room = Room(size.capacity, size.origins) if p.changes(size) else Room(max(size, 1))
            before = self.rooms.get(axis, room)
            self.rooms[axis] = before.joined(room)
            if self._is_in_use and self.rooms[axis] != before:
                self.outgrown.add(axis)

    def give(self, p: Bounds, x: SSAValue) -> Padded:
        """Makes `x`, a result or an argument, static. Its counts join its siblings at their end."""
        if not self._arrivals:
            raise Error("it is popped before it is pushed")
        sizes: list[Size] = list(self._shape)
        for axis in self.axes:
            sizes[axis] = p.received(Value.of(_new_sibling(x)), *self.rooms[axis])
        self._is_in_use, x._type = True, tensor_type(x).with_shape(p.capacities(sizes))
        return Padded(Value.of(x), tuple(sizes))

    def delivered(self, p: Bounds) -> Iterator[tuple[Op, list[SSAValue]]]:
        """Pads what it was given, and yields each op that gave it with the counts to pass too."""
        for (op, position), x in self._arrivals.items():
            with Builder.before(op), derived_from(op):
                value, counts = x.value, [p.lift(x.shape[axis]).ssa for axis in self.axes]
                for axis in self.axes:
                    value = with_capacity(value, axis, self.rooms[axis].capacity)
            set_operand(op, position, value.ssa)
            yield op, counts


def deliver(p: Bounds, variables: Iterable[Variable]) -> None:
    """For all those of a loop, a branch or a stack, in the order in which they got their counts."""
    added: defaultdict[Op, list[SSAValue]] = defaultdict(list)
    for op, counts in (pair for variable in variables for pair in variable.delivered(p)):
        added[op] += counts
    for op, counts in added.items():
        op.operands = [*op.operands, *counts]


def channels(owner: Op) -> Iterator[tuple[Shape, Sequence[SSAValue]]]:
    """For each position of a loop, a branch or a stack: its shape, and values that pass there."""
    if owner.regions:
        yield from ((tensor_type(x).shape, [x]) for x in owner.results)
    elif pushes := cf.pushes(owner):
        entries = *(push.operands[1:] for push in pushes), *(pop.results for pop in cf.pops(owner))
        yield from zip((kind.shape for kind in cf.entry_types(owner)), zip(*entries))


def _new_sibling(x: SSAValue) -> SSAValue:
    if isinstance(x, BlockArgument):
        return x.block.insert_arg(_COUNT, len(x.block.args))
    return add_results(cast(Op, x.owner), [_COUNT])[0]
