"""Dead code elimination, which also drops unused loop variables, branch results and tape entries.

    %a, %b = while(%c, %a0, %b0) {...}   ->   %a = while(%c, %a0) {...}
    fetch(%a)                                 fetch(%a)

An op that can raise stays, so that optimising never hides an error.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import compress
from typing import TypeVar, cast

from xdsl.ir import BlockArgument, OpResult, SSAValue, SSAValues

from pir.core.ir.interfaces import LoopLike, RegionBranch
from pir.core.ir.traits import Trait
from pir.core.ir.xdsl_adapter import set_arguments
from pir.core.operation import Op, erase, parent_of, terminator
from pir.core.program import Program
from pir.core.rewrite.passes import register_pass
from pir.core.support.graphs import reachable
from pir.dialects import cf

Numbered = TypeVar("Numbered", OpResult, BlockArgument)


@register_pass
def dce(program: Program) -> int:
    """Keep the outputs, the ops that can fail, and what those depend on."""
    ops = list(program.walk())
    roots: list[Hashable] = [op for op in ops if _is_observable(op)]
    live = reachable(roots, _needs)
    dead = [op for op in ops if op not in live and not op.has(Trait.TERMINATOR)]
    for op in reversed(dead):
        erase(op)
    return len(dead) + sum(_narrow(op, live) for op in ops if op in live)


def _is_observable(op: Op) -> bool:
    definition = op.definition
    return (definition.has_effect and not cf.is_stack_op(definition)) or definition.can_raise(op)


def _needs(node: Hashable) -> Iterator[Hashable]:
    """What must stay if `node`, an op, a value or a slot of a stack, stays."""
    if isinstance(node, Op):
        if parent := parent_of(node.parent):
            yield parent
        if node.implements(RegionBranch):
            yield from RegionBranch.of(node).conditions
        elif node.definition is cf.tuple_push:
            yield node.operands[0]
        else:
            yield from (*node.operands, *map(terminator, node.blocks))
        if node.definition is cf.stack_create:
            yield from cf.pushes(node) + cf.pops(node)
    elif isinstance(node, cf.Slot):
        yield from (push.operands[node.position + 1] for push in cf.pushes(node.stack))
    elif isinstance(node, BlockArgument):
        if (owner := cast(Op, parent_of(node.block))).implements(LoopLike):
            yield owner.results[node.index]
    elif isinstance(node, OpResult):
        op, position = cast(Op, node.op), node.index
        yield op
        if op.implements(RegionBranch):
            yield from RegionBranch.of(op).sources(position)
        elif op.definition is cf.tuple_pop:
            yield cf.Slot(cf.stack_of(op), position)


def _narrow(op: Op, live: set[Hashable]) -> int:
    """Drop the dead ones among the values that `op` passes along, and count them."""
    if op.definition in (cf.tuple_push, cf.tuple_pop):
        count = len(op.results) + len(op.operands) - 1
        keep = [cf.Slot(cf.stack_of(op), position) in live for position in range(count)]
    elif op.implements(RegionBranch):
        keep = [result in live for result in op.results]
    else:
        return 0
    if all(keep):
        return 0

    def kept(values: Sequence[SSAValue]) -> list[SSAValue]:
        """A leading condition or handle stays."""
        lead = len(values) - len(keep)
        return [*values[:lead], *compress(values[lead:], keep)]

    if op.kind in (cf.tuple_push, LoopLike):
        op.operands = kept(op.operands)
    for block in op.blocks:
        terminator(block).operands = kept(terminator(block).operands)
        set_arguments(block, _renumbered(compress(block.args, keep)))
    op.results = SSAValues(_renumbered(compress(op.results, keep)))
    return keep.count(False)


def _renumbered(values: Iterable[Numbered]) -> tuple[Numbered, ...]:
    """xDSL has no way to drop a result, and dropping an argument takes it linear time."""
    kept = tuple(values)
    for index, value in enumerate(kept):
        value.index = index
    return kept
