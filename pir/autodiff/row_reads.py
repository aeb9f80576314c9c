"""Sparse gradients for the rows that a loop reads through views.

The gradient of `x[i]` adds one row to the sum for `x`. With a view in between, as in `x.T[i]`, each
iteration would make a gradient as large as `x`. So the row is scattered straight into `x`:

    %where = index(transpose(positions(%x)), %i)
    %x_grad = index_add(zeros_like(%x), %row_grad, unravel(%where))
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext
from typing import cast

from xdsl.ir import Block, SSAValue

from pir.analysis.carried_buffers import handed_from, is_large
from pir.autodiff.activity import Activity
from pir.autodiff.cotangents import Cotangent
from pir.autodiff.live_elements import spread
from pir.core.building.builder import current_builder
from pir.core.building.value import Tensor, Value, handles
from pir.core.ir.interfaces import LoopLike
from pir.core.ir.traits import Trait
from pir.core.ir.types import tensor_type
from pir.core.operation import Op, ancestors, block_of, producer, walk
from pir.dialects import pd_op
from pir.dialects.pd_op.shape.dynamic_shapes import unravel

_SCATTER_COST = 8  # of adding an element by its coordinates, in elements of a dense sum


def _loops_around(op: Op) -> list[Op]:
    return [holder for holder in ancestors(op) if holder.implements(LoopLike)]


def _is_in(x: SSAValue, loop: Op) -> bool:
    return loop.is_ancestor(cast(Block, block_of(x)))


def read_through_views(ops: Sequence[Op], activity: Activity) -> dict[Op, list[Op]]:
    """For each read in a loop whose gradient had better skip the views before it: them, then it."""
    chains, inside = {}, set(walk(ops))
    for read in inside.intersection(activity.sources):
        is_read = read.definition in (pd_op.index, pd_op.slice)
        if not is_read or not (loops := _loops_around(read)):
            continue
        chain = [read]
        while (op := producer(base := chain[0].operands[0])) and _is_in(base, loops[0]):
            is_view = op.has(Trait.VIEW) or op.definition is pd_op.index
            if not (is_view and op in inside and op in activity.sources):
                break
            chain.insert(0, op)
        if _skips_much(chain) and (not _is_in(base, loops[0]) or handed_from(base)):
            chains[read] = chain
    for read, chain in chains.items():
        activity.sources[read] = [chain[0].operands[0]]
    return chains


def _skips_much(chain: Sequence[Op]) -> bool:
    part = tensor_type(chain[-1].results[0])
    skipped = (tensor_type(op.results[0]) for op in chain[:-1] if is_large(op.results[0]))
    return part.is_static and any(
        not whole.is_static or whole.size >= _SCATTER_COST * part.size for whole in skipped
    )


def scattered(chain: Sequence[Op], incoming: Cotangent, with_mask: bool) -> Cotangent:
    """The cotangent of what `chain` starts from. The same ops on positions tell where it goes."""
    base = Value.of(chain[0].operands[0])
    with current_builder().outermost() if base.type.is_static else nullcontext():
        positions = pd_op.positions(pd_op.zeros_like(base))
    for op in chain:
        positions = op.definition.rebuild([positions, *handles(op.operands[1:])], op.attrs)
    subscript = unravel(positions, base)

    def scatter(part: Value) -> Tensor:
        return pd_op.index_add.update(pd_op.zeros_like(base, part.dtype), subscript, part)

    grad, live = incoming
    return Cotangent(scatter(grad), scatter(spread(live, grad)) if with_mask else None)
