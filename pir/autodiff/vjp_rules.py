"""Calling the `vjp` of one op, with its mask and in the precision of gradients."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from pir.autodiff.cotangents import Cotangent
from pir.autodiff.live_elements import Mask, cut, operand_masks
from pir.core.building.builder import Builder
from pir.core.building.transactions import prune, transaction
from pir.core.building.value import Value, handles
from pir.core.definition import unpack
from pir.core.definition.grad_op import apply_vjp, forward_values
from pir.core.ir.traits import Trait
from pir.core.ir.types import working_dtype
from pir.core.operation import Op, contents_read, replace_uses, users
from pir.dialects import pd_op
from pir.dialects.pd_op.support.promotion import convert, widened


def operand_cotangents(
    op: Op, incoming: Sequence[Cotangent], wrt: Sequence[int], with_masks: bool
) -> list[Cotangent]:
    """Those of the operands at `wrt`. Without `with_masks`, nothing upstream would apply a mask."""
    definition, inputs = op.definition, handles(op.inputs)
    grads, masks = [x.grad for x in incoming], [x.live for x in incoming]
    live = masks[0] if definition.needs_mask(op) else None
    is_cut_by_operand = live is not None and not definition.has(Trait.ELEMENTWISE)
    outgoing_masks: Sequence[Mask] = [None] * len(wrt)
    if with_masks or is_cut_by_operand:
        outgoing_masks = operand_masks(op, masks, wrt)
    with transaction() as built:
        if live is None:
            outgoing = _vjp(op, inputs, grads, wrt)
        elif is_cut_by_operand:
            outgoing = list(map(cut, _vjp(op, inputs, grads, wrt), outgoing_masks))
        elif len(inputs) == 1:
            outgoing = [cut(grad, live) for grad in _vjp(op, inputs, grads, wrt)]
        else:  # the mask has to come ahead of the sum that undoes a broadcast
            whole = [pd_op.expand_as(x, grads[0]) if k in wrt else x for k, x in enumerate(inputs)]
            kept = (cut(grad, live) for grad in _vjp(op, whole, grads, wrt))
            outgoing = [pd_op.reduce_as(grad, inputs[k]) for k, grad in zip(wrt, kept)]
    prune(built, [grad.ssa for grad in outgoing])
    return list(map(Cotangent, outgoing, outgoing_masks))


def _vjp(op: Op, inputs: list[Value], grads: Sequence[Value], wrt: Sequence[int]) -> list[Value]:
    """pir's own rules run in float32 for float16. A user's gets the dtypes of its op."""
    definition, results, attrs = op.definition, handles(op.results), op.attrs
    casts: dict[Value, Value] = {}
    if definition.is_built_in:
        casts = {x: widened(x) for x in (*inputs, *results) if x.dtype != working_dtype(x.dtype)}
        inputs, results = ([casts.get(x, x) for x in values] for values in (inputs, results))
        attrs |= {k: working_dtype(v) for k, v in attrs.items() if isinstance(v, np.dtype)}
    else:
        grads = [convert(grad, x.dtype) for grad, x in zip(grads, results)]
    forward = forward_values(definition, inputs, results)
    if definition.grad_op:
        read = [x for name in definition.vjp_reads for x in forward[name]]
        outgoing = list(unpack(definition.grad_op.build(*read, *grads, **attrs, wrt=wrt)))
    else:
        outgoing = apply_vjp(definition, forward, grads, attrs, wrt)
    for x, cast in casts.items():
        _spare_contents(x, cast)
    return outgoing


def _spare_contents(x: Value, cast: Value) -> None:
    """If only the shape of `cast` is read, zeros will do, and `x` stays off the tape."""
    if cast.op and not any(cast.ssa in contents_read(user) for user in users(cast.ssa)):
        with Builder.before(cast.op):
            replace_uses(cast.ssa, pd_op.zeros_like(x, cast.dtype).ssa)
