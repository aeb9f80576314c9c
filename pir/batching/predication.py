"""Which loops and branches `vmap` can predicate, and when that is faster than looping."""

from __future__ import annotations

from collections.abc import Collection, Container, Sequence

from pir.analysis.carried_buffers import is_large
from pir.core.building.builder import state
from pir.core.definition import OpDef
from pir.core.definition.grad_op import GradOp
from pir.core.ir.interfaces import LoopLike
from pir.core.ir.traits import Trait
from pir.core.ir.types import TensorType, tensor_type
from pir.core.operation import Op, parent_of, walk
from pir.dialects import builtin, cf, pd_op

_MAX_CHUNK, _MAX_ELEMENTS = 16, 32  # the latter in one value of a chunk; more gains little speed


def are_tapes_mirrored(ops: Collection[Op]) -> bool:
    """Whether each pop is nested in loops and branches that mirror those around its one push.

    The batch can then share one entry. A gradient's tapes are like that, but its checkpoints and a
    user's own stacks are not, nor are the stacks of their gradients.
    """
    stacks = {cf.stack_of(op) for op in ops if isinstance(op.definition, cf.StackOp)}
    return all(stack in ops and cf.is_mirrored(stack) for stack in stacks)


def forward_loop_of(pop: Op) -> Op | None:
    """The loop that pushes what `pop` takes, if `pop` is directly inside another loop."""
    pushes = cf.pushes(cf.stack_of(pop))
    forward, backward = parent_of(pushes[0].parent) if pushes else None, parent_of(pop.parent)
    is_pair = (
        forward and backward and forward.implements(LoopLike) and backward.implements(LoopLike)
    )
    return forward if is_pair and forward is not backward else None


def keeps_zeros(kind: OpDef) -> bool:
    """Whether a zero gradient stays zero through it, even if its operands hold NaN."""
    if isinstance(kind, GradOp):
        return keeps_zeros(kind.forward)
    return kind.has(Trait.KEEPS_ZEROS, Trait.ELEMENTWISE, Trait.CHEAP, Trait.UPDATE)


def can_run_masked(op: Op, with_tapes: bool) -> bool:
    """Whether inactive batch elements can safely run the regions of `op`."""

    def is_maskable(inner: Op) -> bool:
        kind = inner.definition
        if cf.is_stack_op(kind) and not with_tapes:
            return False
        if inner.regions and tensor_type(inner.operands[0]).size != 1:
            return False
        if kind is pd_op.custom_vjp:  # its rule would not see the mask
            return False
        is_known = kind.is_built_in or (kind.has(Trait.ELEMENTWISE) and not kind.can_raise(inner))
        is_static = all(x.is_static for x in inner.result_types if isinstance(x, TensorType))
        return is_known and is_static and (cf.is_stack_op(kind) or not kind.has_effect)

    return state.may_speculate and all(map(is_maskable, walk([op])))


def is_cheap(op: Op) -> bool:
    """Whether the regions of `op` do so little per batch element that SIMD pays on a CPU."""

    def is_cheap(inner: Op) -> bool:
        kind = inner.definition
        if kind.has(Trait.UPDATE) and any(map(is_large, inner.results)):
            return False
        if inner.regions:
            return inner is op or not inner.implements(LoopLike)
        if cf.is_stack_op(kind) or kind.has(Trait.TERMINATOR) or kind is builtin.combine:
            return True
        return keeps_zeros(kind) and not kind.can_raise(inner)

    return all(map(is_cheap, walk([op])))


def chunk_size(ops: Sequence[Op], varying: Container[Op]) -> int:
    """How many batch elements a CPU runs together through `ops`, which cannot take them all.

    Every tape in a chunk is as long as the longest, so chunks are small.
    """
    inside = set(walk(ops))
    diverging, with_tapes = [op for op in inside if op in varying], are_tapes_mirrored(inside)
    can_run = all(can_run_masked(op, with_tapes) for op in ops)
    if not (diverging and can_run and all(map(is_cheap, diverging))):
        return 1
    sizes = (x.size for op in inside for x in op.result_types if isinstance(x, TensorType))
    fitting = min(_MAX_CHUNK, _MAX_ELEMENTS // max([1, *sizes]))
    return 1 << (fitting // 2).bit_length()  # a power of two, which fills whole vectors
