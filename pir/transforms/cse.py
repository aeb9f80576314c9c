"""Common subexpression elimination."""

from __future__ import annotations

from collections.abc import Hashable

from xdsl.ir import Block

from pir.core.operation import Op, ops_of, replace
from pir.core.passes import register_pass
from pir.core.program import Program


@register_pass
def cse(program: Program) -> int:
    """Replace each op by an equal one above it, in its block or one around that."""
    return _cse(program.block, {})


def _cse(block: Block, seen: dict[Hashable, Op]) -> int:
    count, outer_count = 0, len(seen)
    for op in ops_of(block):
        for inner in op.blocks:
            count += _cse(inner, seen)
        if op.regions or op.definition.has_effect or op.definition.is_terminator:
            continue
        key = (op.definition, *map(id, op.operands), frozenset(op.attributes.items()))
        if (first := seen.setdefault(key, op)) is not op:
            replace(op, first.results)
            count += 1
    while len(seen) > outer_count:
        seen.popitem()
    return count
