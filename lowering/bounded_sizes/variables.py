"""Padded values that go round a loop, out of a branch or over a stack, with their counts."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import cast

from xdsl.ir import BlockArgument, SSAValue

from pir.core.builder import Builder, derived_from
from pir.core.errors import Error
from pir.core.operation import Op, add_results, set_operand
from pir.core.types import INT64, Shape, TensorType, tensor_type
from pir.core.value import Value
from pir.dialects import cf
from pir.lowering.bounded_sizes.bounds import Bounded, Bounds
from pir.lowering.padding.padded import Padded, Size, moved

_COUNT = TensorType((), INT64)


@dataclass(frozen=True)
class Room:
    """What a dynamic axis of a variable must allow for."""

    capacity: int = 1
    #: Empty until a value arrives, and None once two differ in their sizes.
    origins: frozenset[SSAValue] | None = frozenset()

    def anew(self) -> Room:
        """For another copy of the program, which has counts of its own."""
        return Room(self.capacity, self.origins and frozenset())


@dataclass(eq=False)
class Variable:
    shape: Shape
    rooms: dict[int, Room]
    #: By op and position, the operands that it is given.
    arrivals: dict[tuple[Op, int], Padded] = field(default_factory=dict)
    is_in_use: bool = False
    #: What was built on it assumed less room, or fewer different sizes, than it came to need.
    has_outgrown: bool = False

    @property
    def capacities(self) -> Shape:
        return tuple(
            self.rooms[k].capacity if k in self.rooms else n for k, n in enumerate(self.shape)
        )

    def admit(self, p: Bounds, op: Op, position: int, x: Padded) -> None:
        self.arrivals[op, position] = x
        for axis, room in self.rooms.items():
            origins = size.origins if isinstance(size := x.shape[axis], Bounded) else None
            if room.origins not in (frozenset(), origins):
                origins = None
            wider = Room(max(room.capacity, p.capacity(size)), origins)
            self.has_outgrown |= self.is_in_use and wider != room
            self.rooms[axis] = wider

    def give(self, p: Bounds, x: SSAValue) -> Padded:
        """Makes `x`, a result or an argument, static. Its counts join its siblings at their end."""
        if not self.arrivals:
            raise Error("it is popped before it is pushed")
        self.is_in_use, x._type = True, tensor_type(x).with_shape(self.capacities)
        sizes: list[Size] = list(self.shape)
        for axis, room in self.rooms.items():
            size = p.received(Value.of(_new_sibling(x)), room.capacity)
            sizes[axis] = replace(size, origins=room.origins or size.origins)
        return Padded(Value.of(x), tuple(sizes))

    def deliver(self, p: Bounds) -> None:
        """Call this for the variables of an op in their order, so that the counts keep theirs."""
        for (op, position), x in self.arrivals.items():
            with Builder.before(op), derived_from(op):
                value, counts = x.value, [p.lift(x.shape[axis]).ssa for axis in self.rooms]
                for axis, room in self.rooms.items():
                    value = moved(value, axis, 0, room.capacity)
            set_operand(op, position, value.ssa)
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
