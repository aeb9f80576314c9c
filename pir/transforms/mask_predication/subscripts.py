"""Predication of indexed reads and updates, whose array, indices or slice have masked rows."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, cast

from xdsl.ir import SSAValue

from pir.core.building.value import Tensor, Value
from pir.core.ir.traits import Trait
from pir.core.ir.types import DYNAMIC, Shape, tensor_type
from pir.core.operation import Op, producer
from pir.dialects import pd_op
from pir.dialects.pd_op.indexing.read_write import Update, indices_of, selection_of
from pir.dialects.pd_op.indexing.subscript_analysis import Run, Selection
from pir.dialects.pd_op.indexing.subscript_encoding import OPERAND, entries, fill, with_axes
from pir.transforms.mask_predication.masks import (
    Rewrite,
    Site,
    aligned,
    axis_of_rows,
    bounds_of,
    dynamic_slice,
    same_op,
    with_rows,
)
from pir.transforms.value_numbering import Numbering


def subscript_rewrite(site: Site) -> Rewrite | None:
    op, selection = site.op, selection_of(site.op)
    if selection.shape.count(DYNAMIC) != 1 or not _has_fitting_value(op, selection.shape):
        return None
    if (rows := axis_of_rows(op.operands[0])) is not None:
        return same_op(op) if _takes_whole_axis(op, rows, math.prod(site.mask_shape) + 1) else None
    is_gather = is_gather_or_scatter(op, site.numbering)
    return _gather_or_scatter(op, selection) if is_gather else _by_mask(site, selection)


def _takes_whole_axis(op: Op, axis: int, count: int) -> bool:
    """Whether the subscript takes all of `axis` in order, when that has `count` elements."""
    indices = list(map(tensor_type, indices_of(op)))
    if dynamic_slice(op) or not all(kind.is_static for kind in indices):
        return False
    selection = Selection(op.attrs["key"], with_rows(op.operands[0], count).shape, indices)
    read = selection.reads[axis]
    is_forward = isinstance(read, Run) and read.step == 1 and not read.window
    return is_forward and selection.shape[cast(Run, read).position] == count


def _has_fitting_value(op: Op, part: Shape) -> bool:
    """What an update writes must have the part's rows, or be the same for all of them."""
    shape = tensor_type(op.operands[1]).shape if op.has(Trait.UPDATE) else ()
    pairs = zip(reversed(shape), reversed(part))
    return all(mine in (1, wanted) for mine, wanted in pairs)


def is_gather_or_scatter(op: Op, numbering: Numbering) -> bool:
    """Whether its indices have masked rows, and are not just the columns of a `nonzero`."""
    rows = [x for x in indices_of(op) if axis_of_rows(x) is not None]
    columns = [_column_of(x, numbering) for x in rows]
    return columns != [(k, len(rows)) for k in range(len(rows))]


def _column_of(index: SSAValue, numbering: Numbering) -> tuple[int, int] | None:
    """Which column of a `nonzero` result `index` is, and how many columns there are."""
    op = producer(numbering.original(index))
    found = producer(numbering.original(op.operands[0])) if op and op.operands else None
    if op and found and (op.definition, found.definition) == (pd_op.slice, pd_op.nonzero):
        match entries(op.attrs["key"]):
            case (slice(start=None, stop=None, step=None), int(column)):
                return column, tensor_type(found.operands[0]).ndim
    return None


def _gather_or_scatter(op: Op, selection: Selection) -> Rewrite | None:
    """A masked-out row reads the first element, or adds nothing to it."""
    family, x, parts = op.definition, tensor_type(op.operands[0]), entries(op.attrs["key"])
    if family is pd_op.index_put or not x.size or parts.count(OPERAND) != len(indices_of(op)):
        return None
    in_indices = selection.array_shape.index(DYNAMIC), len(selection.array_shape)
    in_part = selection.shape.index(DYNAMIC), len(selection.shape)

    def rewrite(mask: Value, x: Value, *others: Value) -> Tensor:
        values, indices = (others[:1], others[1:]) if family.has(Trait.UPDATE) else ((), others)
        nothing = pd_op.full((), -0.0, x.dtype)
        added = [pd_op.where(aligned(mask, *in_part), value, nothing) for value in values]
        # As in NumPy, a single index is checked even if no row is selected.
        safe = [pd_op.where(aligned(mask, *in_indices), i, 0) if i.ndim else i for i in indices]
        return family.rebuild([x, *added, *safe], op.attrs)

    return rewrite


def _by_mask(site: Site, selection: Selection) -> Rewrite | None:
    """Merge the axes that the mask covers into one, and take all of that axis."""
    op, count = site.op, len(site.mask_shape)
    family, shape = op.definition, tensor_type(op.operands[0]).shape
    parts = fill(op.attrs["key"], indices_of(op))
    covering = [k for k, part in enumerate(parts) if bounds_of(part) or _has_rows(part)]
    first, cut = covering[0], dynamic_slice(op)
    axis = list(with_axes(parts, len(shape)))[first][1]
    if (
        covering != list(range(first, first + count))
        or shape[axis : axis + count] != site.mask_shape
        or any(tensor_type(x).is_static and tensor_type(x).ndim for x in indices_of(op))
        or not (cut[0].step in (None, 1) if cut else selection.arrays_stay)
    ):
        return None

    def rewrite(mask: Value, x: Value, *others: Value) -> Tensor:
        subscript = list(fill(op.attrs["key"], others[family.has(Trait.UPDATE) :]))
        subscript[first : first + count] = [slice(None)]
        merged = x.reshape(*shape[:axis], mask.size, *shape[axis + count :])
        old = merged if _takes_all(subscript) else pd_op.index.select(merged, subscript)
        if not family.has(Trait.UPDATE):
            return old
        wanted = aligned(mask, selection.shape.index(DYNAMIC), old.ndim)
        new = pd_op.where(wanted, cast(Update, family).merge(old, others[0]), old)
        whole = new if _takes_all(subscript) else pd_op.index_put.update(merged, subscript, new)
        return whole.reshape(shape)

    return rewrite


def _has_rows(part: Any) -> bool:
    return isinstance(part, SSAValue) and axis_of_rows(part) is not None


def _takes_all(subscript: Sequence[Any]) -> bool:
    slices = (part for part in subscript if part is not ...)
    return all(isinstance(x, slice) and x.start is x.stop is x.step is None for x in slices)
