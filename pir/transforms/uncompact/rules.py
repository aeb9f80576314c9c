"""How families of ops work on all rows, and give the same for those that a mask selects.

A row that is left out may hold anything. An op that mixes elements sees a neutral one there, even
along another axis, so that no NaN reaches a gradient that is taken later.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import singledispatch
from typing import Any, NamedTuple, TypeAlias, cast

from xdsl.ir import SSAValue

from pir.core.definition import OpDef
from pir.core.errors import Error
from pir.core.operation import Op, producer
from pir.core.types import BOOL, DYNAMIC, Shape, TensorType, tensor_type
from pir.core.value import Tensor, Value
from pir.dialects import pd_op
from pir.dialects.pd_op.creation import Positions
from pir.dialects.pd_op.cumulative import Cumulative, Recurrence
from pir.dialects.pd_op.indexing import Index, Slice, Update
from pir.dialects.pd_op.joining import Concat, SplitAs
from pir.dialects.pd_op.layout import (
    CheckSizes,
    ExpandAs,
    Reshape,
    ReshapeAs,
    Squeeze,
    Transpose,
    Unsqueeze,
)
from pir.dialects.pd_op.masks import Nonzero
from pir.dialects.pd_op.padding import Pad
from pir.dialects.pd_op.products import Matmul
from pir.dialects.pd_op.reduction import Extreme, Numel, ReduceAs, Reduction
from pir.dialects.pd_op.searching import ArgExtreme
from pir.dialects.pd_op.selection import Run, Selection
from pir.dialects.pd_op.shifting import Roll
from pir.dialects.pd_op.sizes import unravel
from pir.dialects.pd_op.sorting import Ordering
from pir.dialects.pd_op.subscript import OPERAND, entries, with_axes
from pir.transforms.idling import idle_operands
from pir.transforms.numbering import Numbering

#: From the flat mask and the operands with all of their rows, to the result with all of its own.
Rewrite: TypeAlias = Callable[..., Tensor]


class Site(NamedTuple):
    op: Op
    mask_shape: Shape
    numbering: Numbering
    #: No gradient is taken later.
    is_final: bool


def flat_mask(x: Value) -> Tensor:
    return (x if x.dtype == BOOL else x != 0).reshape(-1)


def with_rows(x: SSAValue, count: int) -> TensorType:
    kind = tensor_type(x)
    return kind.with_shape(count if size == DYNAMIC else size for size in kind.shape)


def _axis_of(x: SSAValue) -> int | None:
    """That of the rows, if it has any."""
    shape = tensor_type(x).shape
    return shape.index(DYNAMIC) if DYNAMIC in shape else None


def _aligned(mask: Value, axis: int, rank: int) -> Tensor:
    return mask.reshape(-1, *[1] * (rank - axis - 1))


def _again(op: Op, fill: Any = None) -> Rewrite:
    """The same op. With a `fill`, that stands in the rows which are left out."""
    axes = [None if fill is None else _axis_of(x) for x in op.inputs]

    def rewrite(mask: Value, *operands: Value) -> Tensor:
        def filled(x: Value, axis: int | None) -> Tensor:
            if axis is None:
                return x
            return pd_op.where(_aligned(mask, axis, x.ndim), x, pd_op.full((), fill, x.dtype))

        return op.definition.rebuild(list(map(filled, operands, axes)), op.attrs)

    return rewrite


def rewrite_for(site: Site) -> Rewrite | None:
    """None if the op needs the selected rows side by side."""
    op, size = site.op, math.prod(site.mask_shape)
    # Any count would agree with a static size, and a slice with a high bound would take all rows.
    fits_any_count = op.definition is pd_op.nonzero or all(_fits(op, size + k) for k in (1, 2))
    return _rule(op.definition, site) if fits_any_count else None


def _fits(op: Op, count: int) -> bool:
    """Whether `op`, given that many rows, gives as many wherever its types have a dynamic size."""
    if not all(isinstance(x.type, TensorType) for x in (*op.inputs, *op.results)):
        return False
    try:
        found = op.definition.result_types([with_rows(x, count) for x in op.inputs], op.attrs)
    except Error:
        return False
    return list(found) == [with_rows(x, count) for x in op.results]


@singledispatch
def _rule(family: OpDef, site: Site) -> Rewrite | None:
    idle = idle_operands(site.op)
    if idle is None or family.has_effect or not (family.is_built_in and family.is_elementwise):
        return None
    rows, rank = _axis_of(site.op.results[0]), tensor_type(site.op.results[0]).ndim

    def rewrite(mask: Value, *operands: Value) -> Tensor:
        wanted = _aligned(mask, cast(int, rows), rank) if idle else None
        safe = [
            pd_op.where(wanted, x, idle[k]()) if k in idle else x for k, x in enumerate(operands)
        ]
        return family.rebuild(safe, site.op.attrs)

    return rewrite


@_rule.register
def _unaffected(
    family: Transpose | Squeeze | Unsqueeze | ExpandAs | Concat | Pad | CheckSizes, site: Site
) -> Rewrite:
    return _again(site.op)


@_rule.register
def _along_another_axis(
    family: Recurrence | Ordering | Roll | ArgExtreme | SplitAs, site: Site
) -> Rewrite | None:
    rows, *others = set(map(_axis_of, site.op.inputs))
    return None if others or rows in (None, site.op.attrs["axis"]) else _again(site.op)


@_rule.register
def _coordinates(family: Nonzero, site: Site) -> Rewrite:
    return lambda mask, x: pd_op.stack(unravel(pd_op.iota(x.size), x), 1)


@_rule.register
def _reshape(family: Reshape | ReshapeAs, site: Site) -> Rewrite | None:
    """The rows must stay apart, with as much before and after them."""

    def around(x: SSAValue) -> tuple[int, int] | None:
        shape, axis = tensor_type(x).shape, _axis_of(x)
        return None if axis is None else (math.prod(shape[:axis]), math.prod(shape[axis + 1 :]))

    old, new = around(site.op.inputs[0]), around(site.op.results[0])
    return _again(site.op) if old and old == new else None


@_rule.register
def _sum_of_products(family: Matmul | ReduceAs, site: Site) -> Rewrite:
    keeps_rows = isinstance(family, ReduceAs) and _axis_of(site.op.results[0]) is not None
    return _again(site.op, None if keeps_rows else 0)


@_rule.register
def _sweep(family: Cumulative, site: Site) -> Rewrite:
    return _again(site.op, family.start)


@_rule.register
def _reduction(family: Reduction, site: Site) -> Rewrite | None:
    (x,) = site.op.inputs
    fold = _again(site.op, family.identity(tensor_type(x).dtype))
    if not (isinstance(family, Extreme) and _axis_of(x) in site.op.attrs["axis"]):
        return fold

    def pick(mask: Value, x: Value) -> Tensor:
        pd_op.check_count(0, mask.any(), problem=family.nothing_to_pick)
        return fold(mask, x)

    return pick if site.is_final else None  # an infinity would share its gradient with the fill


@_rule.register
def _count(family: Numel, site: Site) -> Rewrite:
    axes, rows = site.op.attrs["axis"], _axis_of(site.op.inputs[0])
    others = [axis for axis in axes if axis != rows]
    return lambda mask, x: mask.sum() * family(x, others) if rows in axes else family(x, others)


@_rule.register
def _positions(family: Positions, site: Site) -> Rewrite:
    axis = cast(int, _axis_of(site.op.results[0]))

    def rewrite(mask: Value, like: Value) -> Tensor:
        before, after = math.prod(like.shape[:axis]), math.prod(like.shape[axis + 1 :])
        found = pd_op.cumsum(mask) - 1
        if before != 1:
            found = pd_op.iota(before)[:, None] * mask.sum() + found
        if after != 1:
            found = found[..., None] * after + pd_op.iota(after)
        return found.reshape(like.shape)

    return rewrite


@_rule.register
def _subscript(family: Slice | Index | Update, site: Site) -> Rewrite | None:
    op = site.op
    x, indices = op.inputs[0], op.inputs[2 if family.is_update else 1 :]
    count = math.prod(site.mask_shape) + 1
    index_types = [with_rows(index, count) for index in indices]
    selection = Selection(op.attrs["key"], with_rows(x, count).shape, index_types)
    if (rows := _axis_of(x)) is None:
        return _by_mask(site, selection) if _are_columns(indices, site) else None
    read = selection.reads[rows]
    return _again(op) if not indices and isinstance(read, Run) and read.step == 1 else None


def _are_columns(indices: Sequence[SSAValue], site: Site) -> bool:
    """Whether they are `found[:, 0]`, `found[:, 1]` and so on, of all that a `nonzero` found."""

    def column_of(index: SSAValue) -> int | None:
        op = producer(site.numbering.original(index))
        if op is None or op.definition is not pd_op.slice:
            return None
        found = producer(site.numbering.original(op.inputs[0]))
        match entries(op.attrs["key"]):
            case (slice(start=None, stop=None, step=None), int(column)):
                return column if found and found.definition is pd_op.nonzero else None
        return None

    return list(map(column_of, indices)) == list(range(len(site.mask_shape)))


def _by_mask(site: Site, selection: Selection) -> Rewrite | None:
    """The axes that the mask covers become one, and the subscript takes all of that."""
    family, shape = site.op.definition, tensor_type(site.op.inputs[0]).shape
    parts, ndim = entries(site.op.attrs["key"]), len(site.mask_shape)
    if not (selection.arrays_stay and parts.count(OPERAND) == ndim):
        return None
    first = parts.index(OPERAND)
    axis = list(with_axes(parts, len(shape)))[first][1]
    if parts[first : first + ndim] != (OPERAND,) * ndim or shape[axis:][:ndim] != site.mask_shape:
        return None
    subscript = [*parts[:first], slice(None), *parts[first + ndim :]]
    is_whole = all(part in (..., slice(None)) for part in subscript)

    def rewrite(mask: Value, x: Value, *others: Value) -> Tensor:
        merged = x.reshape(*shape[:axis], mask.size, *shape[axis + ndim :])
        old = merged if is_whole else pd_op.index.select(merged, subscript)
        if not isinstance(family, Update):
            return old
        wanted = _aligned(mask, selection.array_position, old.ndim)
        new = pd_op.where(wanted, family.merge(old, others[0]), old)
        return (new if is_whole else pd_op.index_put.update(merged, subscript, new)).reshape(shape)

    return rewrite
