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
from pir.dialects import pd_kernel, pd_op
from pir.transforms.constants import splat_of

_SAFE_TO_ALLOCATE = 1 << 26  # bytes; more might fail, in a loop that would never have run
_TAKE_ANY_SIZES = {
    pd_op.mean,
    pd_op.numel,
    pd_op.slice,
    pd_op.sum,
    pd_op.transpose,
    pd_op.unsqueeze,
}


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
                    and may_run_anyway(inner, _surely_runs(op))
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


def may_run_anyway(op: Op, is_reached: bool) -> bool:
    """What leaves a region must not be able to fail, nor unless it `is_reached` to misfit sizes."""
    definition = op.definition
    if (
        op.regions
        or definition.has_effect
        or definition.has(Trait.TERMINATOR)
        or not definition.is_built_in
    ):
        return False
    is_tensors = all(isinstance(kind, TensorType) for kind in op.operand_types)
    return is_tensors and not definition.can_raise(op) and (is_reached or fits_any_sizes(op))


def fits_any_sizes(op: Op) -> bool:
    """Whether no sizes that its operands may have at run time make it fail."""
    tensors = {x for x in op.inputs if isinstance(x.type, TensorType) and x.type.ndim}
    takes_any = op.has(Trait.ELEMENTWISE) or op.definition in _TAKE_ANY_SIZES
    return all(tensor_type(x).is_static for x in tensors) or (takes_any and len(tensors) == 1)
