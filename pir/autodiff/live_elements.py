"""Masks of the elements that the program uses, which travel backward beside the gradients.

In `where(x > 0, sqrt(x), 0)`, the gradient that reaches `sqrt` is zero at a negative `x`, and its
slope is NaN. That zero must stay zero. In `cos(sqrt(x))` at 0 it is zero too, and the slope is
infinite, but the derivative is -0.5. Only a mask tells the two apart:

    %g = where(%positive, %out_grad, 0)
    %x_grad = where(%positive, sqrt_grad(%root, %g), 0)

Selections start a mask, other ops pass it on, and those whose slopes may not be finite apply it.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from pir.core.derivative import apply_vjp, forward_values
from pir.core.errors import Error
from pir.core.operation import Op
from pir.core.types import BOOL, DYNAMIC, Array
from pir.core.value import Tensor, Value, handles
from pir.dialects import pd_op
from pir.dialects.pd_op.promotion import convert

#: Bools of rank 0, or of the rank of their value, that broadcast to it. None is true everywhere.
Mask: TypeAlias = Value | None

# Deep enough to see that the slices of a stencil cover their array, and no more than is quick.
_MOST_DEPTH, _MOST_ELEMENTS = 5, 1 << 24


def constant_mask(is_live: bool) -> Value:
    mask: Value = pd_op.full((), is_live, BOOL)
    return mask


def spread(mask: Mask, like: Value) -> Value:
    """`mask` in the whole shape of `like`."""
    whole: Value = pd_op.expand_as(constant_mask(True) if mask is None else mask, like)
    return whole


def union(masks: Sequence[Mask]) -> Mask:
    distinct = [mask for mask in dict.fromkeys(masks) if mask is not None]
    if any(mask is None for mask in masks):
        return None
    if len(distinct) == 1:
        return distinct[0]
    first = distinct[0].type
    if first.ndim and first.is_static and all(mask.type == first for mask in distinct):
        return _simplified(pd_op.add_n(distinct))  # which adds a row's mask in place
    return _simplified(functools.reduce(pd_op.logical_or, distinct))


def operand_masks(op: Op, masks: Sequence[Mask], wrt: Sequence[int]) -> list[Mask]:
    """The masks of the operands at `wrt`, given those of the results."""
    definition, inputs, live = op.definition, handles(op.inputs), masks[0]
    if definition.is_collective:  # another rank may use what this one leaves out
        return [None] * len(wrt)
    is_uniform = all(mask is live for mask in masks) and (live is None or not live.ndim)
    if is_uniform and not definition.selects:
        return [live] * len(wrt)
    if definition.moves_elements:
        whole = list(map(spread, masks, handles(op.results)))
        forward = forward_values(definition, inputs, handles(op.results))
        moved = apply_vjp(definition, forward, whole, op.attrs, wrt)
        return [_simplified(convert(mask, BOOL)) for mask in moved]
    if len(masks) > 1:
        return [None] * len(wrt)
    reached: Sequence[Tensor | None] = [live] * len(inputs)
    if live is not None and live.ndim:
        reached = definition.live_operands(op, live)
    picked = definition.picked(op) if definition.selects else [None] * len(inputs)
    found = (_intersection(reached[k], picked[k]) for k in wrt)
    return [_unbroadcast(mask, inputs[k], len(inputs) > 1) for k, mask in zip(wrt, found)]


def _intersection(first: Tensor | None, second: Tensor | None) -> Tensor | None:
    return second if first is None else first if second is None else first & second


def _unbroadcast(mask: Tensor | None, x: Value, may_broadcast: bool) -> Mask:
    """An element of `x` is live if any of the places is that it was broadcast to."""
    if mask is None or not mask.ndim:
        return mask
    mask, extra = convert(mask, BOOL), mask.ndim - x.ndim
    if extra < 0:
        mask, extra = pd_op.unsqueeze(mask, range(-extra)), 0
    sizes = list(zip(mask.shape, (1,) * extra + x.type.shape))
    if may_broadcast and any(own != 1 and size == DYNAMIC for own, size in sizes):
        mask = pd_op.reduce_as(mask | pd_op.zeros_like(x, BOOL), x)
    else:
        axes = [k for k, (own, size) in enumerate(sizes) if own != 1 and size == 1]
        mask = pd_op.any(mask, axes, keepdims=True) if axes else mask
        mask = pd_op.squeeze(mask, range(extra)) if extra else mask
    unbroadcast: Value = mask
    return unbroadcast


def _simplified(mask: Value) -> Mask:
    known = _known(mask, _MOST_DEPTH)
    return None if known is not None and known.all() else mask


def _known(x: Value, depth: int) -> Array | None:
    """The contents of `x` if constants give them. Of a union, what its constant terms give."""
    op = x.op
    if op is None or not x.type.is_static or x.size > _MOST_ELEMENTS:
        return None
    definition = op.definition
    if definition.kernel is None or definition.has_effect or (op.inputs and not depth):
        return None
    if not (definition.moves_elements or definition.is_cheap) or x.type.is_float:
        return None
    arrays = [_known(operand, depth - 1) for operand in handles(op.inputs)]
    known = [array for array in arrays if array is not None]
    if known and definition in (pd_op.add_n, pd_op.logical_or) and x.dtype == BOOL:
        return np.broadcast_to(functools.reduce(np.logical_or, known), x.shape)
    try:
        return definition.kernel(np, *known, **op.attrs) if len(known) == len(arrays) else None
    except (Error, IndexError):
        return None  # it may never run, so it fails only when it does
