"""Masks of the elements that the program uses, which travel backward beside the gradients.

In `where(x > 0, sqrt(x), 0)`, the gradient that reaches `sqrt` is zero at a negative `x`, and its
slope is NaN. That zero must stay zero. In `cos(sqrt(x))` at 0 it is zero too, and the slope is
infinite, but the derivative is -0.5. Only a mask tells the two apart:

    %g = where(%positive, %out_grad, 0)
    %x_grad = where(%positive, sqrt_grad(%root, %g), 0)

Selections start a mask, other ops pass it on, and those whose slopes may not be finite apply it.
Forward mode transposes the same rules, so there a mask tells a constant from a tangent of zero.
"""

from __future__ import annotations

import functools
from collections.abc import Hashable, Iterator, Sequence
from typing import TypeAlias, cast

import numpy as np
from xdsl.ir import SSAValue

from pir.core.building.value import Tensor, Value, handles
from pir.core.definition.grad_op import apply_vjp, forward_values
from pir.core.ir.interfaces import LoopLike
from pir.core.ir.traits import Trait
from pir.core.ir.types import BOOL, DYNAMIC, Array
from pir.core.operation import Op
from pir.dialects import pd_op
from pir.dialects.pd_op.indexing.subscript_encoding import entries
from pir.dialects.pd_op.support.promotion import convert

#: Bools of rank 0, or of the rank of their value, that broadcast to it. None is true everywhere.
Mask: TypeAlias = Value | None

# Enough to see that the slices of a stencil cover their array, and no more than is quick.
_MAX_DEPTH, _MAX_ELEMENTS = 4, 1 << 27
_KEEP_CONSTANTS = pd_op.index, pd_op.sum, pd_op.reduce_as, pd_op.cast


def constant_mask(is_live: bool) -> Value:
    mask: Value = pd_op.full((), is_live, BOOL)
    return mask


def spread(mask: Mask, like: Value) -> Value:
    """`mask` in the whole shape of `like`."""
    whole: Value = pd_op.expand_as(constant_mask(True) if mask is None else mask, like)
    return whole


def cut(grad: Value, live: Mask) -> Value:
    return grad if live is None else pd_op.where(live, grad, 0)


def union(masks: Sequence[Mask]) -> Mask:
    distinct = [mask for mask in dict.fromkeys(masks) if mask is not None]
    if any(mask is None for mask in masks):
        return None
    if len(distinct) == 1:
        return distinct[0]
    first = distinct[0].type
    rows = [x for x in distinct if x.op and x.op.definition is pd_op.index_add]
    if first.ndim and (first.is_static or rows) and all(mask.type == first for mask in distinct):
        like = rows and Value.of(cast(Op, rows[0].op).operands[0])  # a dynamic size may be 1
        whole = [x if x in set(rows) or not rows else pd_op.expand_as(x, like) for x in distinct]
        return _simplified(pd_op.add_n(whole))  # which adds a row's mask in place
    return _simplified(functools.reduce(pd_op.logical_or, distinct))


def operand_masks(op: Op, masks: Sequence[Mask], wrt: Sequence[int]) -> list[Mask]:
    """The masks of the operands at `wrt`, given those of the results."""
    definition, inputs, live = op.definition, handles(op.inputs), masks[0]
    if definition.has(Trait.COLLECTIVE):  # another rank may use what this one leaves out
        return [None] * len(wrt)
    is_uniform = all(mask is live for mask in masks) and (live is None or not live.ndim)
    if is_uniform and not definition.has(Trait.SELECTS):
        return [live] * len(wrt)
    if definition.has(Trait.MOVES_ELEMENTS):
        whole = list(map(spread, masks, handles(op.results)))
        forward = forward_values(definition, inputs, handles(op.results))
        moved = apply_vjp(definition, forward, whole, op.attrs, wrt)
        return [_simplified(convert(mask, BOOL)) for mask in moved]
    if len(masks) > 1:
        return [None] * len(wrt)
    reached: Sequence[Tensor | None] = [live] * len(inputs)
    if live is not None and live.ndim:
        reached = definition.live_operands(op, live)
    picked = definition.picked(op) if definition.has(Trait.SELECTS) else [None] * len(inputs)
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
    """None if constants show that `mask` is true everywhere."""
    if _is_true(mask) or _is_filled_again(mask):
        return None
    may_cover = mask.op and mask.op.definition in (pd_op.add_n, pd_op.logical_or, pd_op.index_add)
    if not (may_cover and mask.type.is_static and mask.size <= _MAX_ELEMENTS):
        return mask
    _mark(mask, covered := np.zeros(mask.shape, BOOL), _MAX_DEPTH)
    return None if covered.all() else mask


def _is_true(mask: Value) -> bool:
    while (op := mask.op) and (op.has(Trait.VIEW) or op.definition in _KEEP_CONSTANTS):
        mask = Value.of(op.operands[0])
    return op is not None and op.definition is pd_op.full and bool(op.attrs["value"])


def _is_filled_again(mask: Value) -> bool:
    """Whether each subscript that is cleared is also set, as for `x[i] *= 2`."""
    terms = list(_terms(mask, _MAX_DEPTH))
    adding = (x.op for x in terms if x.op and x.op.definition is pd_op.index_add)
    filled = {_subscript(op) for op in adding if _is_true(Value.of(op.operands[1]))}
    for term in terms if filled else ():
        while (op := term.op) and op.definition is pd_op.index_put and _subscript(op) in filled:
            term = Value.of(op.operands[0])
        if _is_true(term):
            return True
    return False


def _subscript(update: Op) -> Hashable:
    return update.attrs["key"], tuple(update.operands[2:]), update.result_types


def _terms(mask: Value, depth: int) -> Iterator[Value]:
    """Masks of the same type that are true only where `mask` is."""
    yield mask
    if (op := mask.op) is None or not depth:
        return
    parts: Sequence[SSAValue] = ()
    if op.definition in (pd_op.add_n, pd_op.index_add, pd_op.expand_as):
        parts = op.inputs if op.definition is pd_op.add_n else op.operands[:1]
    elif op.implements(LoopLike):
        start, arg, following, _ = LoopLike(op).variables[op.results.index(mask.ssa)]
        if any(x.ssa is arg for x in _terms(Value.of(following), depth - 1)):
            parts = [start]
    for part in handles(parts):
        if part.type == mask.type:
            yield from _terms(part, depth - 1)


def _mark(mask: Value, covered: Array, depth: int) -> None:
    """Set the elements of `covered` at which constant subscripts show `mask` to be true."""
    op = mask.op
    if _is_true(mask):
        covered[...] = True
    if op is None or not depth or mask.shape != covered.shape:
        return
    if op.definition in (pd_op.add_n, pd_op.logical_or):
        for term in handles(op.inputs):
            _mark(term, covered, depth - 1)
    elif op.has(Trait.UPDATE) and len(op.operands) == 2:
        (whole, part), key = handles(op.operands), entries(op.attrs["key"])
        window = covered[key if Ellipsis in key else (*key, ...)]  # a view, even of one element
        if op.definition is pd_op.index_add:
            _mark(part, window, depth - 1)
        elif _is_true(whole):
            before, covered[...] = window.copy(), True
            window[...] = before
