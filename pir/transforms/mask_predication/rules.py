"""Predication rules: how each family of ops computes on all rows, with the same selected results.

A masked-out row may hold anything. An op that combines elements sees a neutral one there, even
along another axis, so that no NaN reaches a gradient that is taken later.
"""

from __future__ import annotations

import math
from functools import singledispatch
from typing import cast

from xdsl.ir import SSAValue

from pir.core.building.value import Tensor, Value
from pir.core.definition import OpDef
from pir.core.definition.op_def import safe_operands_of
from pir.core.diagnostics.errors import Error
from pir.core.ir.traits import Trait
from pir.core.ir.types import TensorType, tensor_type
from pir.core.operation import Op
from pir.dialects import pd_op
from pir.dialects.pd_op.indexing.masks import Nonzero
from pir.dialects.pd_op.indexing.read_write import Slice, Subscripted
from pir.dialects.pd_op.linalg.products import Matmul
from pir.dialects.pd_op.nn.normalisation import AlongLines, LogSumExp
from pir.dialects.pd_op.reduction.cumulative import Cumulative, Recurrence
from pir.dialects.pd_op.reduction.reductions import Extreme, Numel, ReduceAs, Reduction
from pir.dialects.pd_op.reduction.searching import ArgExtreme
from pir.dialects.pd_op.reduction.sorting import Ordering
from pir.dialects.pd_op.shape.creation import Positions
from pir.dialects.pd_op.shape.dynamic_shapes import FullWithTensor, unravel
from pir.dialects.pd_op.shape.joining import Concat, SplitAs
from pir.dialects.pd_op.shape.layout import (
    CheckSizes,
    ExpandAs,
    Reshape,
    ReshapeAs,
    Squeeze,
    Transpose,
    Unsqueeze,
)
from pir.dialects.pd_op.shape.padding import Pad
from pir.dialects.pd_op.shape.ranges import Iota
from pir.dialects.pd_op.shape.shifting import Roll
from pir.transforms.mask_predication.masks import (
    Rewrite,
    Site,
    aligned,
    axis_of_rows,
    counted_rows,
    same_op,
    selects_rows,
    with_rows,
)
from pir.transforms.mask_predication.subscripts import subscript_rewrite


def rewrite_for(site: Site) -> Rewrite | None:
    """None if the op needs the selected rows compacted."""
    op, size = site.op, math.prod(site.mask_shape)
    # Try two larger counts: one could match a static size by chance, or lie within a slice's bound.
    makes_rows = selects_rows(op) or counted_rows(op)
    fits_any_count = makes_rows or all(_fits(op, size + k) for k in (1, 2))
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
    replacements = safe_operands_of(site.op)
    is_elementwise = family.is_built_in and family.has(Trait.ELEMENTWISE)
    if replacements is None or family.has_effect or not is_elementwise:
        return None
    if not (replacements or family.has(Trait.CHEAP)):
        return same_op(site.op, 1)  # `sin` or `%` can be slow on a huge or tiny number
    rows, rank = axis_of_rows(site.op.results[0]), tensor_type(site.op.results[0]).ndim

    def rewrite(mask: Value, *operands: Value) -> Tensor:
        safe: list[Tensor] = list(operands)
        for k, build in replacements.items():
            safe[k] = pd_op.where(aligned(mask, cast(int, rows), rank), safe[k], build())
        return family.rebuild(safe, site.op.attrs)

    return rewrite


@_rule.register
def _unaffected(
    family: Transpose | Squeeze | Unsqueeze | ExpandAs | Concat | Pad | CheckSizes, site: Site
) -> Rewrite:
    return same_op(site.op)


@_rule.register
def _along_another_axis(
    family: Recurrence | Ordering | Roll | SplitAs, site: Site
) -> Rewrite | None:
    rows, *others = set(map(axis_of_rows, site.op.inputs))
    return None if others or rows in (None, site.op.attrs["axis"]) else same_op(site.op)


@_rule.register
def _lines(family: AlongLines | LogSumExp, site: Site) -> Rewrite | None:
    """These are still unexpanded if a gradient may be taken later."""
    return None if axis_of_rows(site.op.inputs[0]) in site.op.attrs["axis"] else same_op(site.op, 0)


@_rule.register
def _coordinates(family: Nonzero, site: Site) -> Rewrite:
    return lambda mask, x: pd_op.stack(unravel(pd_op.iota(x.size), x), 1)


@_rule.register
def _reshape(family: Reshape | ReshapeAs, site: Site) -> Rewrite | None:
    """The row axis must survive, with the same number of elements before and after it."""

    def around(x: SSAValue) -> tuple[int, int] | None:
        shape, axis = tensor_type(x).shape, axis_of_rows(x)
        return None if axis is None else (math.prod(shape[:axis]), math.prod(shape[axis + 1 :]))

    old, new = around(site.op.inputs[0]), around(site.op.results[0])
    return same_op(site.op) if old and old == new else None


@_rule.register
def _sum_of_products(family: Matmul | ReduceAs, site: Site) -> Rewrite:
    keeps_rows = isinstance(family, ReduceAs) and axis_of_rows(site.op.results[0]) is not None
    return same_op(site.op, None if keeps_rows else 0)


@_rule.register
def _scan(family: Cumulative, site: Site) -> Rewrite:
    return same_op(site.op, family.start)


@_rule.register
def _reduction(family: Reduction, site: Site) -> Rewrite:
    (x,) = site.op.inputs
    rows, fill = axis_of_rows(x), family.identity(tensor_type(x).dtype)
    fold = same_op(site.op, fill)
    if not (isinstance(family, Extreme) and rows in site.op.attrs["axis"]):
        return fold

    def pick(mask: Value, x: Value) -> Tensor:
        _require_rows(mask, family)
        best = fold(mask, x)
        if site.is_final or not x.type.is_inexact:
            return best
        # If the selected rows tie with the infinite fill, the fill must not share their gradient.
        wanted = pd_op.expand_as(aligned(mask, cast(int, rows), x.ndim), x)
        total, count = (pd_op.sum(a, **site.op.attrs) for a in (pd_op.where(wanted, x, 0), wanted))
        return pd_op.where(best == fill, total / count.astype(x.dtype), best)

    return pick


@_rule.register
def _best_position(family: ArgExtreme, site: Site) -> Rewrite:
    axis, keepdims = site.op.attrs["axis"], site.op.attrs["keepdims"]
    if axis != axis_of_rows(site.op.inputs[0]):
        return same_op(site.op)

    def rewrite(mask: Value, x: Value) -> Tensor:
        _require_rows(mask, family)
        wanted, positions = (aligned(a, axis, x.ndim) for a in (mask, pd_op.cumsum(mask) - 1))
        x = pd_op.where(wanted, x, pd_op.full((), family.extreme.identity(x.dtype), x.dtype))
        is_best = wanted & family.extreme.picks(x, (axis,))
        return pd_op.min(pd_op.where(is_best, positions, mask.size - 1), axis, keepdims)

    return rewrite


def _require_rows(mask: Value, family: OpDef) -> None:
    problem = f"no row is selected, so {family.name} has no element to pick"
    pd_op.check_count(0, mask.any(), problem=problem)


@_rule.register
def _count(family: Numel, site: Site) -> Rewrite:
    axes, rows = site.op.attrs["axis"], axis_of_rows(site.op.inputs[0])
    others = [axis for axis in axes if axis != rows]
    return lambda mask, x: mask.sum() * family(x, others) if rows in axes else family(x, others)


@_rule.register
def _counting(family: Iota, site: Site) -> Rewrite:
    return lambda mask, count: pd_op.cumsum(mask) - 1


@_rule.register
def _filled(family: FullWithTensor, site: Site) -> Rewrite:
    return lambda mask, count: family.rebuild([pd_op.numel(mask)], site.op.attrs)


@_rule.register
def _positions(family: Positions, site: Site) -> Rewrite:
    axis = cast(int, axis_of_rows(site.op.results[0]))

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
def _subscript(family: Slice | Subscripted, site: Site) -> Rewrite | None:
    return subscript_rewrite(site)
