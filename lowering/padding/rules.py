"""How families of ops run on padded tensors, and give the same real elements."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import singledispatch
from inspect import signature
from typing import Any, NamedTuple

from pir.core.building.value import Value, handles
from pir.core.definition import OpDef
from pir.core.ir.traits import Trait
from pir.core.ir.types import INT64
from pir.core.operation import Op, ends_iteration
from pir.dialects import pd_op
from pir.dialects.cf import StackOp, Yield
from pir.dialects.pd_op.control.control_flow import Conditional
from pir.dialects.pd_op.indexing.read_write import Index, Slice, Update
from pir.dialects.pd_op.linalg.linear_systems import OnSquareMatrices
from pir.dialects.pd_op.linalg.products import Matmul
from pir.dialects.pd_op.nn.convolution import Conv
from pir.dialects.pd_op.nn.pooling import ReduceWindows, border_of
from pir.dialects.pd_op.nn.sliding_windows import Sliding
from pir.dialects.pd_op.nn.unfolding import AddPatches, Patches
from pir.dialects.pd_op.reduction.cumulative import Scan
from pir.dialects.pd_op.reduction.reductions import Reduction
from pir.dialects.pd_op.reduction.searching import SearchSorted
from pir.dialects.pd_op.reduction.sorting import Ordering
from pir.dialects.pd_op.shape.creation import Positions, Scratch
from pir.dialects.pd_op.shape.joining import Concat
from pir.dialects.pd_op.shape.layout import Expand, Reshape, Squeeze, Transpose, Unsqueeze
from pir.dialects.pd_op.shape.padding import Pad
from pir.dialects.pd_op.shape.shifting import Roll
from pir.dialects.pd_op.support.promotion import limits
from pir.lowering.padding.checks import CheckIndex
from pir.lowering.padding.padded import Padded, Padding, Sizes, Span
from pir.lowering.padding.subscripts import Subscript, between


class Site(NamedTuple):
    """An op whose operands already have their capacities, with the real shapes of its results."""

    op: Op
    operands: Sequence[Padded]
    shapes: Sequence[Sizes]

    def given(self, *first: Value) -> Op:
        """The op stays, with these in place of its first operands."""
        self.op.operands = [*(x.ssa for x in first), *self.op.operands[len(first) :]]
        return self.op


@singledispatch
def padded(family: OpDef, site: Site, p: Padding) -> Any:
    """New results, or the op if it stays, or None if no rule fits."""
    if family.has_effect or not family.has(Trait.ELEMENTWISE):
        return None
    if family.can_raise(site.op) or not family.is_built_in:
        return site.given(*map(p.repeating, site.operands))
    return site.given()


@padded.register
def _unaffected(family: Transpose | Squeeze | Unsqueeze | StackOp, site: Site, p: Padding) -> Any:
    return site.given()


@padded.register
def _condition(family: Conditional | Yield, site: Site, p: Padding) -> Any:
    """The elements of a condition must agree."""
    has_condition = isinstance(family, Conditional) or ends_iteration(site.op)
    return site.given(p.repeating(site.operands[0])) if has_condition else site.given()


@padded.register
def _sized(family: Expand | Scratch, site: Site, p: Padding) -> Any:
    attrs = site.op.attrs | {"shape": p.capacities(site.shapes[0])}
    return family.build(*handles(site.op.operands), **attrs)


@padded.register
def _positions(family: Positions, site: Site, p: Padding) -> Any:
    return p.positions(site.shapes[0])


@padded.register
def _reshape(family: Reshape, site: Site, p: Padding) -> Any:
    """Where a padded axis is merged or split, its real elements are gathered."""
    (x,), (shape,) = site.operands, site.shapes
    if 0 in shape:
        return pd_op.full(p.capacities(shape), 0, x.value.dtype)
    old, new = ([size for size in sizes if size != 1] for sizes in (x.shape, shape))
    before = after = 1
    while old and new and old[0] == new[0]:
        before *= p.capacity(old[0])
        del old[0], new[0]
    while old and new and old[-1] == new[-1]:
        after *= p.capacity(old[-1])
        del old[-1], new[-1]
    value = x.value
    room = p.capacities(old)
    if p.changes(*old[1:], *new[1:]) or math.prod(room) != math.prod(p.capacities(new)):
        numbers, picks = p.positions(tuple(new)), pd_op.full(p.capacities(new), 0, INT64)
        for k, size in enumerate(old):
            picks += numbers // p.count(old[k + 1 :]) % p.count([size]) * math.prod(room[k + 1 :])
        value = pd_op.take(value.reshape(before, -1, after), picks, 1)
    return family(value, p.capacities(shape))


@padded.register
def _reduction(family: Reduction, site: Site, p: Padding) -> Any:
    (x,) = site.operands
    return site.given(p.masked(x, site.op.attrs["axis"], family.identity(x.value.dtype)))


@padded.register
def _matmul(family: Matmul, site: Site, p: Padding) -> Any:
    """Both sides, since zero times the other's padding may be NaN."""
    x, y = site.operands
    return site.given(
        p.masked(x, [len(x.shape) - 1], 0), p.masked(y, [max(len(y.shape) - 2, 0)], 0)
    )


@padded.register
def _scan(family: Scan, site: Site, p: Padding) -> Any:
    axes = [site.op.attrs["axis"]] if site.op.attrs["reverse"] else []
    return site.given(*(p.masked(x, axes, family.start) for x in site.operands))


def _sorted_last(x: Value) -> float:
    return math.nan if x.type.is_float else limits(x.dtype)[1]


@padded.register
def _ordering(family: Ordering, site: Site, p: Padding) -> Any:
    """Sorting is stable, so padding that ties with the last possible value stays behind it."""
    (x,), attrs = site.operands, site.op.attrs
    last = limits(x.value.dtype)[0] if attrs["descending"] else _sorted_last(x.value)
    return site.given(p.masked(x, [attrs["axis"]], last))


@padded.register
def _roll(family: Roll, site: Site, p: Padding) -> Any:
    (x,), axis, shift = site.operands, site.op.attrs["axis"], site.op.attrs["shift"]
    size = x.shape[axis]
    if not size or not (p.changes(size) or p.moves(shift)):
        return site.given()
    real = p.lift(size)
    picks = (pd_op.iota(p.capacity(size)) - p.lift(shift) % real) % real
    return pd_op.take(x.value, picks, axis)


@padded.register
def _read(family: Index | Slice, site: Site, p: Padding) -> Any:
    x, *indices = site.operands
    return Subscript(p, x, site.op.attrs["key"], indices).read()


@padded.register
def _update(family: Update, site: Site, p: Padding) -> Any:
    x, value, *indices = site.operands
    return Subscript(p, x, site.op.attrs["key"], indices).updated(family, value)


def _written(p: Padding, x: Padded, spans: Mapping[int, Span], value: Padded) -> Padded:
    return Padded(between(p, x, spans).updated(pd_op.index_put, value), x.shape)


@padded.register
def _concat(family: Concat, site: Site, p: Padding) -> Any:
    (shape,), axis = site.shapes, site.op.attrs["axis"]
    sizes = [x.shape[axis] for x in site.operands]
    if not p.changes(*sizes, shape[axis]):
        return site.given()
    whole = Padded(pd_op.full(p.capacities(shape), 0, site.operands[0].value.dtype), shape)
    for k, x in enumerate(site.operands):
        whole = _written(p, whole, {axis: Span(p.offset(sizes[:k]), 1, sizes[k])}, x)
    return whole.value


@padded.register
def _pad(family: Pad, site: Site, p: Padding) -> Any:
    (x, border), (shape,) = site.operands, site.shapes
    widths = enumerate(site.op.attrs["widths"])
    inside = {k: Span(p.offset(pair[:1]), 1, x.shape[k]) for k, pair in widths if any(pair)}
    whole = Padded(pd_op.expand(border.value, p.capacities(shape)), shape)
    return _written(p, whole, inside, x).value


def _with_windows(site: Site, p: Padding, image: Sizes, *operands: Value, **window: Any) -> Any:
    """The op on `operands`, with the borders that give each axis its capacity in windows."""
    attrs = site.op.attrs
    window |= {name: attrs[name] for name in signature(Sliding).parameters if name in attrs}
    if p.changes(*window["kernel_size"]):
        return None
    borders = []
    for axis in Sliding(image, **window).axes:
        extent = axis._replace(windows=p.capacity(axis.windows)).extent
        borders.append((axis.before, extent - axis.before - p.capacity(axis.size)))
    return site.op.definition.build(*operands, **attrs | {"paddings": tuple(borders)})


@padded.register
def _convolution(family: Conv, site: Site, p: Padding) -> Any:
    x, w = site.operands
    if p.changes(*w.shape, x.shape[1]):
        return None
    image = p.masked(x, range(2, len(x.shape)), 0)
    return _with_windows(site, p, x.shape, image, w.value, kernel_size=w.shape[2:])


@padded.register
def _windows(family: Patches | ReduceWindows, site: Site, p: Padding) -> Any:
    """Padding holds what the op puts in its borders."""
    (x,), attrs = site.operands, site.op.attrs
    fill = attrs["fill"] if "fill" in attrs else border_of(attrs["combine"], x.value.dtype)
    return _with_windows(site, p, x.shape, p.masked(x, range(2, len(x.shape)), fill))


@padded.register
def _add_patches(family: AddPatches, site: Site, p: Padding) -> Any:
    patches, like = site.operands
    real = p.masked(patches, range(len(like.shape), len(patches.shape)), 0)
    return _with_windows(site, p, like.shape, real, like.value)


@padded.register
def _batch_of_matrices(family: OnSquareMatrices, site: Site, p: Padding) -> Any:
    a = site.operands[0]
    return None if p.changes(a.shape[-1]) else site.given(p.repeating(a))


@padded.register
def _checked_indices(family: CheckIndex, site: Site, p: Padding) -> Any:
    return site.given(p.repeating(site.operands[0]))


@padded.register
def _search(family: SearchSorted, site: Site, p: Padding) -> Any:
    table, values = site.operands
    if not p.changes(*table.shape):
        return site.given()
    found = family(p.masked(table, [0], _sorted_last(table.value)), values.value, **site.op.attrs)
    return pd_op.minimum(found, p.count(table.shape))
