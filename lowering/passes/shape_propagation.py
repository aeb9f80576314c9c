"""Shape propagation: in a loop, an operand that only gives a shape is taken from before the loop.

    for ...: y = index_put(y, v, i); n = numel(y)    ->    for ...: y = ...; n = numel(y0)

Sizes then leave the loop and the tape, and a broadcast to the shape that a value has is dropped.
"""

from __future__ import annotations

from pir.analysis.shape_sources import SHAPED_LIKE, ShapeSources
from pir.core.operation import loop_around, replace, set_operand
from pir.core.program import Program


def propagate_shapes(program: Program) -> int:
    ops = [op for op in program.walk() if op.definition.shape_operands and loop_around(op)]
    sources = ShapeSources(is_whole=True)
    uses = [(op, k, op.operands[k]) for op in ops for k in op.definition.shape_operands]
    earlier = [(op, k, sources[x]) for op, k, x in uses if sources[x] is not x]
    needless = [
        op
        for op in ops
        if op.definition in SHAPED_LIKE
        and op.result_types == (op.operands[0].type,)
        and sources[op.operands[0]] is sources[op.operands[1]]
    ]
    for use in earlier:
        set_operand(*use)
    for op in needless:
        replace(op, op.operands[:1])
    return len(earlier) + len(needless)
