"""One wait a trip for a loop that both ends and branches on device data.

What a trip decides on its loop variables alone is computed at the end of the trip before, and
comes to the host together with the loop's condition. The last such work is thrown away.
"""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.ir import SSAValue

from pir.core.builder import Builder
from pir.core.copying import Copier
from pir.core.operation import Op, add_results, block_of, erase, ops_of, replace_uses, terminator
from pir.core.program import Program
from pir.core.types import tensor_type
from pir.core.value import handles
from pir.dialects import pd_op
from pir.lowering.cuda.copies import HOST, computing, copy_before
from pir.lowering.cuda.placement import Placement, read_on_host


def read_ahead(program: Program) -> None:
    placement = Placement(program.block)
    loops = [op for op in program.walk() if op.definition is pd_op.while_]
    for loop in loops:
        (body,) = loop.blocks
        again = terminator(body).operands[0]
        if placement.is_on_host(again) or block_of(again) is not body:
            continue
        ops = dict.fromkeys(ops_of(body)[:-1])
        read = dict.fromkeys(op.operands[k] for op in ops for k in read_on_host(op))
        early = {
            x: work
            for x in read
            if block_of(x) is body and not placement.is_on_host(x) and tensor_type(x).size == 1
            if all(map(_is_harmless, work := computing([x], ops)))
        }
        if early:
            work = set().union(*early.values())
            _rotate(loop, list(early), [op for op in ops if op in work])


def _is_harmless(op: Op) -> bool:
    """Whether `op` may run for a trip that never comes."""
    definition = op.definition
    if op.regions or definition.has_effect or not definition.is_built_in or read_on_host(op):
        return False
    is_static = all(tensor_type(x).is_static for x in (*op.operands, *op.results))
    return is_static and not definition.can_raise(op)


def _rotate(loop: Op, decisions: Sequence[SSAValue], work: Sequence[Op]) -> None:
    (body,), moved = loop.blocks, set(work)
    kept = [
        x
        for op in work
        for x in op.results
        if x not in decisions and any(use.operation not in moved for use in x.uses)
    ]
    for edge in (loop, terminator(body)):
        cond, *values = edge.operands
        copier = Copier(zip(body.args, handles(values)))
        with Builder.before(edge):
            copier.copy(work)
        cond, *read = copy_before(edge, [cond, *(copier[x].ssa for x in decisions)], HOST)
        edge.operands = [cond, *values, *read, *(copier[x].ssa for x in kept)]
    carried = [*decisions, *kept]
    for x in carried:
        replace_uses(x, body.insert_arg(x.type, len(body.args)))
    add_results(loop, [x.type for x in carried])
    for op in reversed(work):
        erase(op)
