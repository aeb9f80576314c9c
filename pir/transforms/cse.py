"""Common subexpression elimination, across nested regions and among the entries of a tape.

%a = exp(%x)
%b = exp(%x)        ->   %a = exp(%x)
%c = add(%a, %b)         %c = add(%a, %a)
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable

from xdsl.ir import Block, SSAValue

from pir.core.ir.traits import Trait
from pir.core.operation import Op, ops_of, replace, replace_uses
from pir.core.program import Program
from pir.core.rewrite.passes import register_pass
from pir.dialects import cf


@register_pass
def cse(program: Program) -> int:
    """Replace each op by an equal one above it, in its block or one around that."""
    return _cse_block(program.block, {})


def expression_of(op: Op, operands: Iterable[SSAValue]) -> Hashable:
    """Equal for two ops that give the same results. None if no other op can stand for this one."""
    if op.regions or op.definition.has_effect or op.has(Trait.TERMINATOR):
        return None
    return op.definition, *map(id, operands), frozenset(op.attributes.items())


def _cse_block(block: Block, seen: dict[Hashable, Op]) -> int:
    count, outer_count = 0, len(seen)
    for op in ops_of(block):
        for inner in op.blocks:
            count += _cse_block(inner, seen)
        if op.definition is cf.tuple_pop:
            count += _merge_equal_entries(op)
        key = expression_of(op, op.operands)
        if key and (first := seen.setdefault(key, op)) is not op:
            replace(op, first.results)
            count += 1
    while len(seen) > outer_count:
        seen.popitem()
    return count


def _merge_equal_entries(pop: Op) -> int:
    """Where every push holds a value twice, the second is not read, so that `dce` drops it."""
    count, first_of = 0, dict[Hashable, SSAValue]()
    columns = zip(*(push.operands[1:] for push in cf.pushes(cf.stack_of(pop))))
    for column, result in zip(columns, pop.results):
        first = first_of.setdefault((*column, result.type), result)
        if first is not result and result.first_use:
            replace_uses(result, first)
            count += 1
    return count
