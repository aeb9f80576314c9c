"""Loop-invariant code motion. A loop may never run, so only ops that cannot fail leave it.

while {                       %e = exp(%w)
  %e = exp(%w)           ->   while {
  %y = multiply(%y0, %e)        %y = multiply(%y0, %e)
}                             }
"""

from __future__ import annotations

from pir.core.ir.interfaces import LoopLike
from pir.core.ir.traits import Trait
from pir.core.ir.types import TensorType, tensor_type
from pir.core.operation import Op, block_of, move_before, ops_of
from pir.core.program import Program
from pir.core.rewrite.passes import register_pass
from pir.dialects import pd_kernel
from pir.transforms.constants import splat_of

_SAFE_TO_ALLOCATE = 1 << 26  # bytes; more might fail, in a loop that would never have run


@register_pass
def licm(program: Program) -> int:
    """Move loop-invariant ops ahead of their loop, and constants out of branches."""
    count = 0
    for op in reversed(list(program.walk())):  # inner regions first
        for block in op.blocks if op.definition is not pd_kernel.jit_kernel else ():
            for inner in ops_of(block):
                is_worth_it = op.implements(LoopLike) or not inner.operands
                if (
                    is_worth_it
                    and may_run_anyway(inner)
                    and (_surely_runs(op) or not _is_large(inner))
                    and all(block_of(x) is not block for x in inner.operands)
                ):
                    move_before(inner, op)
                    count += 1
    return count


def _surely_runs(op: Op) -> bool:
    return op.implements(LoopLike) and bool(splat_of(op.operands[0]))


def _is_large(op: Op) -> bool:
    """Whether it allocates so much, and so much more than it reads, that this may fail."""
    allowed = max([_SAFE_TO_ALLOCATE, *(tensor_type(x).nbytes for x in op.operands)])
    sizes = (kind.nbytes for kind in op.result_types if isinstance(kind, TensorType))
    return not op.has(Trait.VIEW) and sum(sizes) > allowed


def may_run_anyway(op: Op) -> bool:
    """The region may never run, so what leaves it must not be able to fail."""
    definition = op.definition
    if (
        op.regions
        or definition.has_effect
        or definition.has(Trait.TERMINATOR)
        or not definition.is_built_in
    ):
        return False
    is_static = all(isinstance(kind, TensorType) and kind.is_static for kind in op.operand_types)
    return is_static and not definition.can_raise(op)
