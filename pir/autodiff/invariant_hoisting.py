"""Loop-invariant code motion ahead of differentiation, so that reading a row costs only that row.

    while {                        %p = matmul(%a, %b)
      %p = matmul(%a, %b)     ->   while {
      %row = index(%p, %i)           %row = index(%p, %i)
    }                              }

The backward loop then only adds rows to the gradient of `%p`, and `matmul_grad` runs once.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import cast

from xdsl.ir import SSAValue

from pir.autodiff.activity import Activity
from pir.core.building.builder import Builder, derived_from
from pir.core.building.transactions import set_operands, transaction, undo_on_failure
from pir.core.building.value import Value
from pir.core.ir.interfaces import LoopLike
from pir.core.ir.traits import Trait
from pir.core.operation import Op, block_of, move_before, producer, walk
from pir.core.support.graphs import reachable
from pir.dialects import pd_op
from pir.dialects.pd_op.support.constant_analysis import constant_of
from pir.transforms.licm import may_run_anyway


def hoist_invariants(ops: Sequence[Op], activity: Activity) -> list[Op]:
    """Gives `ops`, with those that have left their loops among them."""
    loops = [op for op in walk(ops) if op.implements(LoopLike)]
    ahead = {loop: list(_hoist(loop, activity)) for loop in reversed(loops)}  # inner ones first
    return [each for op in ops for each in (*ahead.get(op, ()), op)]


def _hoist(loop: Op, activity: Activity) -> Iterator[Op]:
    inside = list(walk(loop.blocks[0]))
    movable = _movable(loop, inside, activity)

    def sources(op: Op) -> list[Op]:
        return [source for source in map(producer, op.operands) if source in movable]

    reads = (op for op in inside if op.definition in (pd_op.index, pd_op.slice))
    indexed = [producer(op.operands[0]) for op in reads if op in activity.sources]
    worth_it = [*indexed, *(op for op in movable if _is_dense(op, activity))]
    needed = reachable((op for op in worth_it if op in movable), sources)
    for op in filter(needed.__contains__, inside):
        if _is_dense(op, activity) and not constant_of(Value.of(loop.operands[0])):
            yield from _mask_sources(op, loop, activity)
        undo_on_failure(partial(_move_back, op, cast(Op, op.next_op)))
        move_before(op, loop)
        yield op


def _movable(loop: Op, inside: Sequence[Op], activity: Activity) -> set[Op]:
    blocks = {block for op in (loop, *inside) for block in op.blocks}
    movable: set[Op] = set()
    surely_runs = bool(constant_of(Value.of(loop.operands[0])))
    for op in inside:
        if (
            all(block_of(x) not in blocks or producer(x) in movable for x in op.operands)
            and may_run_anyway(op, surely_runs and op.parent is loop.blocks[0])
            and op.definition is not pd_op.custom_vjp  # its rule need not be linear
            and (op.parent is loop.blocks[0] or not _is_dense(op, activity))
        ):
            movable.add(op)
    return movable


def _is_dense(op: Op, activity: Activity) -> bool:
    """Whether it mixes the elements of its gradient, and so may turn zeros into NaN."""
    kind = op.definition
    is_local = kind.has(Trait.ELEMENTWISE, Trait.CHEAP) or kind in (pd_op.pad, pd_op.tile)
    return op in activity.sources and not is_local


def _mask_sources(op: Op, loop: Op, activity: Activity) -> list[Op]:
    """Give new ops that cut off the gradients of `op` if `loop` makes no iteration."""
    masked: dict[SSAValue, SSAValue] = {}
    with transaction() as built, Builder.before(loop), derived_from(op):
        runs = Value.of(loop.operands[0]).all()
        for x in dict.fromkeys(activity.sources[op]):
            masked[x] = pd_op.where(runs, Value.of(x), 0).ssa
            activity.pass_through(op, x, masked[x])
        set_operands(op, [masked.get(x, x) for x in op.operands])
    return built


def _move_back(op: Op, following: Op) -> None:
    if op.parent and following.parent:
        move_before(op, following)
