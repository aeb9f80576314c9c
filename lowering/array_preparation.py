"""Rewrites that pay only on array kernels."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from pir.core.pattern import rewrite
from pir.core.program import Program
from pir.core.rewriting import PatternSet
from pir.core.terms import Rest, op
from pir.core.value import Tensor, Value
from pir.dialects import pd_op


@rewrite(op.add_n(Rest("terms").where(lambda terms: all(x.type.is_static for x in terms))))
def add_in_turn(terms: Sequence[Value]) -> Tensor:
    """Static shapes need no check at run time, and each add can work in place."""
    return reduce(pd_op.add, terms)


_PATTERNS = PatternSet(add_in_turn)


def prepare_for_arrays(program: Program) -> int:
    return _PATTERNS(program)
