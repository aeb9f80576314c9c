"""Which values are states of one buffer, passed along by updates, loops and branches."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from typing import cast

from xdsl.ir import BlockArgument, OpResult, SSAValue

from pir.core.ir.interfaces import RegionBranch
from pir.core.ir.traits import Trait
from pir.core.ir.types import TensorType
from pir.core.operation import (
    Op,
    contents_read,
    defining_op,
    ends_iteration,
    outer_values,
    walk,
)
from pir.core.support.graphs import reachable

_MAX_SMALL = 64  # elements; a copy of so few costs no more than an iteration of any loop


def is_large(x: SSAValue) -> bool:
    return isinstance(x.type, TensorType) and not (x.type.is_static and x.type.size <= _MAX_SMALL)


def handed_from(x: SSAValue) -> list[SSAValue]:
    """The values of which `x` is the next state; none if an op computes all of it."""
    op, position = defining_op(x), cast(OpResult | BlockArgument, x).index
    if op and op.implements(RegionBranch):
        return RegionBranch.of(op).sources(position)
    return list(op.operands[:1]) if op and op.has(Trait.UPDATE) else []


def _history(values: Iterable[SSAValue], stops: Collection[SSAValue]) -> set[SSAValue]:
    return reachable(values, lambda x: () if x in stops else handed_from(x))


def carried_from(x: SSAValue, stops: Collection[SSAValue]) -> set[SSAValue]:
    """The values that `x` may have started as, looking back no further than `stops`."""
    return {y for y in _history([x], stops) if y in stops or not handed_from(y)}


def only_written(loop: Op) -> set[SSAValue]:
    """The values in `loop` whose contents it never reads, such as the rows that `scan` collects."""
    (body,) = loop.blocks
    read = _history(_read_by_iterations(loop), set(outer_values([loop])))
    inside = (x for op in walk(body) for x in op.results)
    return {x for x in (*body.args, *inside) if x not in read}


def _read_by_iterations(loop: Op) -> Iterator[SSAValue]:
    """Handing a value on, or updating a part of it, does not read it."""
    for op in walk(loop.blocks[0]):
        if op.regions or ends_iteration(op):
            yield op.operands[0]  # the condition
        elif op.has(Trait.UPDATE):
            yield from op.inputs[1:]
        elif not op.has(Trait.TERMINATOR):
            yield from contents_read(op)
