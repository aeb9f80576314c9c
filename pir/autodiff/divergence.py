"""Under `vmap`: which values differ between lanes, and which ops the lanes cannot run in step."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import cast

from xdsl.ir import SSAValue

from pir.core.errors import Error
from pir.core.operation import Op, ancestors, captured, producer, reachable, terminator, users, walk
from pir.core.types import HandleType
from pir.dialects import cf, pd_op


def varying(ops: Sequence[Op], inputs: Iterable[SSAValue]) -> set[Hashable]:
    """The values and stack slots that differ between lanes, and the ops that diverge.

    A loop or branch diverges if its condition varies. So does a stack that such an op uses, and
    with it every op from its creation to its last use, since each lane needs a stack of its own.
    """
    edges: defaultdict[Hashable, list[Hashable]] = defaultdict(list)
    for op in walk(ops):
        flows = (
            [(op.operands, op.results)]
            if op.definition is pd_op.custom_vjp
            else op.definition.flows(op)
        )
        for sources, targets in flows:
            for source in sources:
                edges[source].append(flow := (op, *targets[:1]))
                edges[flow] = list(targets)
        if op.regions:
            edges[op.operands[0]].append(op)
        if op.definition.is_loop:
            edges[terminator(op.blocks[0]).operands[0]].append(op)
    inside = set(walk(ops))

    def successors(node: Hashable) -> Iterable[Hashable]:
        return _consequences(node, inside) if isinstance(node, Op) else edges[node]

    return reachable(cast(Iterable[Hashable], inputs), successors)


def _consequences(op: Op, inside: set[Op]) -> Iterator[Hashable]:
    yield from op.results
    if op.definition.is_loop:
        yield from op.blocks[0].args
    for handle in (*op.operands, *captured(op)):
        if isinstance(handle.type, HandleType):
            if (stack := producer(handle)) not in inside:
                raise Error("its stack must be created inside the function under vmap").at(op)
            yield stack
    if op.definition is cf.stack_create:
        uses = (user for handle in op.results for user in users(handle))
        left = {next(o for o in (use, *ancestors(use)) if o.parent is op.parent) for use in uses}
        while left:
            op = cast(Op, op.next_op)
            left.discard(op)
            yield op
