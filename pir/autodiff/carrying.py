"""Buffers that updates, loops and branches hand on, with at most a part changed."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from typing import cast

from xdsl.ir import BlockArgument, OpResult, SSAValue

from pir.core.flows import reachable
from pir.core.operation import (
    Op,
    contents_read,
    defining_op,
    ends_trip,
    outer_values,
    terminator,
    walk,
)
from pir.core.types import TensorType

_MOST_SMALL = 64  # elements; a copy of so few costs no more than a trip of any loop


def is_large(x: SSAValue) -> bool:
    return isinstance(x.type, TensorType) and not (x.type.is_static and x.type.size <= _MOST_SMALL)


def handed_from(x: SSAValue) -> list[SSAValue]:
    """The values of which `x` is the next state; none if an op computes all of it."""
    op, position = defining_op(x), cast(OpResult | BlockArgument, x).index
    if op is None or not op.regions:
        return list(op.operands[:1]) if op and op.definition.is_update else []
    if op.definition.is_loop:
        return [end.operands[position + 1] for end in (op, terminator(op.blocks[0]))]
    return [terminator(block).operands[position] for block in op.blocks]


def _history(values: Iterable[SSAValue], stops: Collection[SSAValue]) -> set[SSAValue]:
    return reachable(values, lambda x: () if x in stops else handed_from(x))


def carried_from(x: SSAValue, stops: Collection[SSAValue]) -> set[SSAValue]:
    """The values that `x` may have started as, looking back no further than `stops`."""
    return {y for y in _history([x], stops) if y in stops or not handed_from(y)}


def only_written(loop: Op) -> set[SSAValue]:
    """The values in `loop` whose contents no trip reads, such as the rows that `scan` collects."""
    (body,) = loop.blocks
    read = _history(_read_by_trips(loop), set(outer_values([loop])))
    inside = (x for op in walk(body) for x in op.results)
    return {x for x in (*body.args, *inside) if x not in read}


def _read_by_trips(loop: Op) -> Iterator[SSAValue]:
    """Handing a value on, or updating a part of it, does not read it."""
    for op in walk(loop.blocks[0]):
        if op.regions or ends_trip(op):
            yield op.operands[0]  # the condition
        elif op.definition.is_update:
            yield from op.inputs[1:]
        elif not op.definition.is_terminator:
            yield from contents_read(op)
