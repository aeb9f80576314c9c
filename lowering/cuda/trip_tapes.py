"""Tapes that one trip both pushes and pops: with `grad` inside a loop, and under `checkpoints`.

No wait lies between the two to fetch the decisions on them, so those must be made with the others.
"""

from __future__ import annotations

from typing import cast

from xdsl.ir import SSAValue

from pir.core.operation import Op, ancestors, block_of, loop_around, replace_uses, walk
from pir.core.program import Program
from pir.dialects import cf
from pir.lowering.cuda.placement import host_readers


def deciders(value: SSAValue) -> list[Op]:
    """The ops that read `value` on the host, or push it for one that does in the same trip."""
    uses = ((cast(Op, use.operation), use.index) for use in value.uses)
    pushes = [op for op, k in uses if op.definition is cf.tuple_push and _is_decided_on(op, k - 1)]
    return host_readers(value) + pushes


def _is_decided_on(push: Op, position: int) -> bool:
    popped = (pop.results[position] for pop in cf.pops(cf.stack_of(push)))
    return _is_popped_in_trip(push) and any(map(host_readers, popped))


def _is_popped_in_trip(push: Op) -> bool:
    return loop_around(cf.stack_of(push)) is loop_around(push)


def has_trip_tape(branch: Op) -> bool:
    return any(op.definition is cf.tuple_push and _is_popped_in_trip(op) for op in walk([branch]))


def skip_tapes(program: Program) -> None:
    """A value that has left its branch, for a block that holds the tape too, is read from there.

    A backward branch that then pops nothing can become flat like any other.
    """
    only_pushes: dict[Op, Op] = {}
    for op in program.walk():
        if op.definition is cf.tuple_push and len(cf.pushes(cf.stack_of(op))) == 1:
            only_pushes[cf.stack_of(op)] = op
        elif op.definition is cf.tuple_pop and (stack := cf.stack_of(op)) in only_pushes:
            around = {x.parent for x in (stack, *ancestors(stack))}
            for pushed, popped in zip(only_pushes[stack].operands[1:], op.results):
                if block_of(pushed) in around and pushed.type == popped.type:
                    replace_uses(popped, pushed)
