"""Preparation for array kernels: two rewrites that let more of them run in place.

A static `add_n` becomes a chain of adds. A slice of an array that is updated becomes a copy, since
a live view would force the update to copy the whole array.

    %s = add_n(%a, %b, %c)   ->   %0 = add(%a, %b); %s = add(%0, %c)
    %r = slice(%updated)     ->   %0 = slice(%updated); %r = assign(%0)
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from pir.core.building.builder import Builder, derived_from
from pir.core.building.value import Tensor, Value, handles
from pir.core.ir.traits import Trait
from pir.core.ir.types import tensor_type
from pir.core.operation import replace
from pir.core.program import Program
from pir.core.rewrite.greedy_driver import PatternSet
from pir.core.rewrite.pattern import rewrite
from pir.core.rewrite.terms import Rest, op
from pir.dialects import pd_op
from pir.lowering.memory.alias_sets import updated_whole


@rewrite(op.add_n(Rest("terms").where(lambda terms: all(x.type.is_static for x in terms))))
def expand_add_n(terms: Sequence[Value]) -> Tensor:
    """Static shapes need no check at run time, and each add can work in place."""
    return reduce(pd_op.add, terms)


_PATTERNS = PatternSet(expand_add_n)


def prepare_for_arrays(program: Program) -> int:
    return _PATTERNS(program) + _copy_slices_of_updated(program)


def _copy_slices_of_updated(program: Program) -> int:
    updated = {x.operands[0] for x in program.walk() if x.has(Trait.UPDATE)}
    slices = (x for x in program.walk() if x.definition is pd_op.slice)
    static = (x for x in slices if tensor_type(x.operands[0]).is_static)
    parts = [x for x in static if updated_whole(x, updated)]
    for part in parts:
        with Builder.before(part), derived_from(part):
            view = pd_op.slice.build(*handles(part.operands), **part.attrs)
            replace(part, [pd_op.assign(view).ssa])
    return len(parts)
