"""Double buffering: a loop that would copy an array back in each iteration is unrolled by two.

    while c:                      while c:
        u, c = step(u)     ->         v, c = step(u)
                                      if c: u, c = step(v)
                                      else: u = copy(v)

A stencil cannot overwrite what it reads, and nor can a loop whose arrays swap names. After two
iterations each array is in its own buffer again.
"""

from __future__ import annotations

from xdsl.ir import SSAValue

from pir.core.building.builder import Builder, derived_from
from pir.core.building.value import handles
from pir.core.cloning import Cloner
from pir.core.ir.interfaces import LoopLike
from pir.core.ir.types import TensorType, tensor_type
from pir.core.ir.xdsl_adapter import MAX_NESTING
from pir.core.operation import Op, ancestors, ops_of, walk
from pir.core.program import Program
from pir.dialects import cf, pd_op
from pir.lowering.codegen.schedule.fusion import inlined_ops
from pir.lowering.memory.alias_sets import BufferPlan
from pir.lowering.memory.liveness import Liveness

_MIN_ELEMENTS = 512
_MAX_OPS = 64  # in a body; beside more, one copy is not worth twice the compile time


def double_buffer(program: Program) -> None:
    loops = [op for op in program.walk() if _is_candidate(op)]
    if not loops:
        return
    liveness = Liveness(program.block, inlined_ops(program.block).__contains__, keeps_shape=True)
    plan = BufferPlan(program.block, liveness, _is_large, typed=True)
    copies = {x.op for x in plan.moves if _is_large(x.target) and not plan.is_free(x)}
    for loop in map(LoopLike, loops):
        if copies.intersection(walk(loop.body)) == {loop.terminator}:
            _unroll(loop)


def _is_large(x: SSAValue) -> bool:
    return isinstance(x.type, TensorType) and not 0 <= x.type.size < _MIN_ELEMENTS


def _is_candidate(op: Op) -> bool:
    if not (op.implements(LoopLike) and any(map(_is_large, op.results))):
        return False
    if any(x.next.type != x.arg.type for x in LoopLike(op).variables):
        return False
    inside = list(walk(LoopLike(op).body))
    if len(inside) > _MAX_OPS or any(x.definition is cf.tuple_push for x in inside):
        return False
    return all(len(list(ancestors(x))) < MAX_NESTING for x in inside)


def _unroll(loop: LoopLike) -> None:
    *ops, last = ops_of(loop.body)
    cond, *nexts = passed = handles(last.operands)
    with Builder.before(last), derived_from(loop.op):
        second = pd_op.if_(cond, [tensor_type(x) for x in last.operands])
        with Builder(second.then_block):
            cloner = Cloner(zip(loop.body.args, nexts))
            cloner.copy(ops)
            cf.yield_([cloner[x] for x in passed])
        with Builder(second.else_block):  # with copies, so that the other side chooses the buffers
            cf.yield_([pd_op.assign.build(x) if _is_large(x.ssa) else x for x in passed])
    last.operands = [x.ssa for x in second.results]
