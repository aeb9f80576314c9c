"""For each family of ops, the sizes of its results and what it asks of those of its operands.

Once the operands agree, most go on by the rules that buckets use too.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import singledispatch

from pir.core.building.value import Value, handles
from pir.core.definition import OpDef
from pir.core.definition.op_def import safe_operands_of
from pir.core.diagnostics.errors import Error
from pir.core.ir.traits import Trait
from pir.core.ir.types import DYNAMIC, INT64, TensorType
from pir.core.operation import Op
from pir.dialects import pd_op
from pir.dialects.pd_op.indexing.masks import Nonzero
from pir.dialects.pd_op.indexing.read_write import Index, Slice, Update
from pir.dialects.pd_op.linalg.linear_systems import OnSquareMatrices
from pir.dialects.pd_op.linalg.products import Matmul
from pir.dialects.pd_op.nn.convolution import Conv
from pir.dialects.pd_op.nn.pooling import ReduceWindows
from pir.dialects.pd_op.nn.unfolding import AddPatches, Patches
from pir.dialects.pd_op.reduction.cumulative import Scan
from pir.dialects.pd_op.reduction.reductions import Extreme, Numel, ReduceAs, Reduction
from pir.dialects.pd_op.reduction.searching import ArgExtreme, SearchSorted
from pir.dialects.pd_op.reduction.sorting import Ordering
from pir.dialects.pd_op.shape.creation import Positions
from pir.dialects.pd_op.shape.dynamic_shapes import FullWithTensor, as_sizes, unravel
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
from pir.dialects.pd_op.support.promotion import convert
from pir.lowering.bounded_sizes.agreement import (
    broadcast,
    common,
    matched,
    require,
    require_broadcast,
    stretched,
)
from pir.lowering.bounded_sizes.bounds import Bounds, LruCache, is_same, number_of
from pir.lowering.padding.checks import UNFIT_INDICES
from pir.lowering.padding.padded import Padded, Size, Sizes, Span, with_capacity
from pir.lowering.padding.rules import Site, padded
from pir.lowering.padding.subscripts import Subscript, between
from pir.transforms.mask_predication.masks import flat_mask


@singledispatch
def bounded(family: OpDef, op: Op, p: Bounds, *operands: Padded) -> Padded | list[Padded]:
    """The results of `op` in static shapes. Raises `Error` if it cannot have them."""
    idle = safe_operands_of(op)
    if (
        idle is None
        or family.has_effect
        or not (family.is_built_in and family.has(Trait.ELEMENTWISE))
    ):
        raise Error("it needs just the real elements")
    if family is pd_op.add_n:
        operands = _alike(p, operands)
    shape = broadcast(p, *(x.shape for x in operands))
    values = [stretched(p, x, shape).value for x in operands]
    # A huge or tiny number may take `sin` or `%` a long time.
    is_slow = not (idle or family.has(Trait.CHEAP))
    for k, x in enumerate(operands):
        if k in idle or (is_slow and p.changes(*x.shape)):
            fill = convert(idle[k](), x.value.dtype) if idle else 1
            values[k] = p.masked(Padded(values[k], shape), range(len(shape)), fill)
    return Padded(family.rebuild(values, op.attrs), shape)


def _alike(p: Bounds, operands: Sequence[Padded], but: int | None = None) -> tuple[Padded, ...]:
    """They must have one shape, but for one axis."""
    by_axis = enumerate(zip(*(x.shape for x in operands)))
    wanted = {axis: common(p, sizes) for axis, sizes in by_axis if axis != but}
    return tuple(matched(p, x, wanted) for x in operands)


def _as_padded(op: Op, p: Bounds, operands: Sequence[Padded], shape: Sizes) -> Padded:
    op.operands = [x.value.ssa for x in operands]
    if (value := padded(op.definition, Site(op, operands, [shape]), p)) is op:
        value = op.definition.rebuild(handles(op.operands), op.attrs)
    return Padded(value, shape)


def _rearranged(op: Op, x: Padded) -> Sizes:
    """The shape of a result whose axes are those of `x`, or of size 1."""
    numbered = x.value.type.with_shape(range(2, 2 + len(x.shape)))
    result: TensorType = op.definition.infer(numbered, **op.attrs)
    return tuple(1 if number == 1 else x.shape[number - 2] for number in result.shape)


@bounded.register
def _same_axes(
    family: Transpose | Unsqueeze | Positions | Ordering | Roll | Reduction,
    op: Op,
    p: Bounds,
    x: Padded,
) -> Padded:
    if isinstance(family, Extreme):
        _require_elements(p, x, op.attrs["axis"], family)
    return _as_padded(op, p, [x], _rearranged(op, x))


def _require_elements(p: Bounds, x: Padded, axes: Sequence[int], family: OpDef) -> None:
    problem = f"an axis is empty, so {family.name} has no element to pick"
    for size in (x.shape[axis] for axis in axes if p.changes(x.shape[axis])):
        if p.interval(size.count).low < 1:
            pd_op.check_count(0, size.count > 0, problem=problem)


@bounded.register
def _best_position(family: ArgExtreme, op: Op, p: Bounds, x: Padded) -> Padded:
    """Padding comes last, so it wins no tie."""
    _require_elements(p, x, axes := [op.attrs["axis"]], family)
    lines = p.masked(x, axes, family.extreme.identity(x.value.dtype))
    return Padded(family.rebuild([lines], op.attrs), _rearranged(op, x))


@bounded.register
def _scan(family: Scan, op: Op, p: Bounds, *operands: Padded) -> Padded:
    operands = _alike(p, operands)
    return _as_padded(op, p, operands, operands[0].shape)


@bounded.register
def _search(family: SearchSorted, op: Op, p: Bounds, table: Padded, values: Padded) -> Padded:
    return _as_padded(op, p, [table, values], values.shape)


@bounded.register
def _squeeze(family: Squeeze, op: Op, p: Bounds, x: Padded) -> Padded:
    ones = dict.fromkeys(op.attrs["axis"], 1)
    x = matched(p, x, ones, "the size of an axis to remove differs from 1")
    return _as_padded(op, p, [x], tuple(n for k, n in enumerate(x.shape) if k not in ones))


@bounded.register
def _checked(family: CheckSizes, op: Op, p: Bounds, x: Padded, like: Padded) -> Padded:
    wanted = {axis: like.shape[axis] for axis in op.attrs["axis"]}
    return matched(p, x, wanted, op.attrs["problem"])


@bounded.register
def _expand(family: ExpandAs, op: Op, p: Bounds, x: Padded, like: Padded) -> Padded:
    value = stretched(p, x, like.shape).value
    return Padded(pd_op.expand(value, p.capacities(like.shape)), like.shape)


@bounded.register
def _unbroadcast(family: ReduceAs, op: Op, p: Bounds, x: Padded, like: Padded) -> Padded:
    value, sizes = x.value, list(x.shape)
    for axis, wanted in enumerate((1,) * (len(x.shape) - len(like.shape)) + like.shape):
        whole = with_capacity(value, axis, p.capacity(wanted))
        if not is_same(sizes[axis], wanted):
            require_broadcast(wanted, sizes[axis])
            if (is_counted := isinstance(wanted, LruCache)) or wanted == 1:
                terms = p.masked(Padded(value, tuple(sizes)), [axis], 0)
                total = pd_op.sum(terms, axis, True, dtype=value.dtype)
                whole = pd_op.where(number_of(wanted) == 1, total, whole) if is_counted else total
        value, sizes[axis] = whole, wanted
    return Padded(value.reshape(p.capacities(like.shape)), like.shape)


@bounded.register
def _reshape(family: Reshape | ReshapeAs, op: Op, p: Bounds, x: Padded, *like: Padded) -> Padded:
    shape = like[0].shape if like else op.attrs["shape"]
    problem = "its elements do not fill the new shape"
    if DYNAMIC in shape:
        given = math.prod(size for size in shape if size != DYNAMIC)
        rest = _quotient(p, x.shape, given, problem)
        shape = tuple(rest if size == DYNAMIC else size for size in shape)
    elif [size for size in x.shape if size != 1] != [size for size in shape if size != 1]:
        require((old := p.count(x.shape)) == (new := p.count(shape)), old, new, problem)
    return Padded(padded(pd_op.reshape, Site(op, [x], [shape]), p), shape)


def _quotient(p: Bounds, sizes: Sizes, divisor: int, problem: str) -> Size:
    counted = [size for size in sizes if isinstance(size, LruCache)]
    factor, rest = divmod(math.prod(size for size in sizes if isinstance(size, int)), divisor)
    if rest:
        require((total := p.count(sizes)) % divisor == 0, total, divisor, problem)
        return p.size(total // divisor)
    if factor == 1:
        return counted[0] if len(counted) == 1 else p.size(p.count(counted))
    return p.size(p.count([factor, *counted]))


@bounded.register
def _concat(family: Concat, op: Op, p: Bounds, *parts: Padded) -> Padded:
    parts = _alike(p, parts, axis := op.attrs["axis"])
    total = p.size(p.offset([x.shape[axis] for x in parts]))
    return _as_padded(op, p, parts, (*parts[0].shape[:axis], total, *parts[0].shape[axis + 1 :]))


@bounded.register
def _split(family: SplitAs, op: Op, p: Bounds, x: Padded, *likes: Padded) -> list[Padded]:
    sizes = [like.shape[axis := op.attrs["axis"]] for like in likes]
    total, size = p.offset(sizes), number_of(x.shape[axis])
    require(total <= size, total, size, family.too_short)
    spans = (Span(p.offset(sizes[:k]), 1, size) for k, size in enumerate(sizes))
    return [_read(between(p, x, {axis: span})) for span in spans]


@bounded.register
def _pad(family: Pad, op: Op, p: Bounds, x: Padded, border: Padded) -> Padded:
    pairs = zip(x.shape, op.attrs["widths"])
    shape = tuple(p.size(p.offset([size, *ends])) if any(ends) else size for size, ends in pairs)
    return _as_padded(op, p, [x, border], shape)


@bounded.register
def _matmul(family: Matmul, op: Op, p: Bounds, x: Padded, y: Padded) -> Padded:
    left, right = len(x.shape) - 1, max(len(y.shape) - 2, 0)
    inner, batch = common(p, (x.shape[left], y.shape[right])), _batch(p, x, y)
    x, y = (
        _in_batch(p, matched(p, each, {axis: inner}, "the inner sizes differ"), batch)
        for each, axis in ((x, left), (y, right))
    )
    return _as_padded(op, p, [x, y], (*batch, *x.shape[-2:-1], *y.shape[right + 1 :]))


def _batch(p: Bounds, *matrices: Padded) -> Sizes:
    return broadcast(p, *(x.shape[:-2] for x in matrices))


def _in_batch(p: Bounds, x: Padded, batch: Sizes) -> Padded:
    return stretched(p, x, (*batch, *x.shape[-2:]))


@bounded.register
def _linear_system(family: OnSquareMatrices, op: Op, p: Bounds, a: Padded, *b: Padded) -> Padded:
    """The padding continues the identity, which changes nothing for the real rows."""
    size, batch = common(p, [*a.shape[-2:], *(x.shape[-2] for x in b)]), _batch(p, a, *b)
    a = _in_batch(p, matched(p, a, {len(a.shape) - k: size for k in (1, 2)}), batch)
    b = tuple(_in_batch(p, matched(p, x, {len(x.shape) - 2: size}), batch) for x in b)
    identity = convert((rows := pd_op.iota(p.capacity(size)))[:, None] == rows, a.value.dtype)
    sides = (p.masked(x, [len(x.shape) - 2], 0) for x in b)
    result = family.rebuild([p.masked(a, range(len(a.shape)), identity), *sides], op.attrs)
    return Padded(result, (*batch, size, (a, *b)[-1].shape[-1]))


@bounded.register
def _each_image(
    family: Conv | Patches | AddPatches | ReduceWindows, op: Op, p: Bounds, *operands: Padded
) -> Padded:
    batched = _alike_in_number(p, operands if isinstance(family, AddPatches) else operands[:1])
    others = operands[len(batched) :]
    if p.changes(*(n for x in batched for n in x.shape[1:]), *(n for x in others for n in x.shape)):
        raise Error("only the number of images may be padded")
    result = family.rebuild([x.value for x in (*batched, *others)], op.attrs)
    return Padded(result, (batched[0].shape[0], *result.shape[1:]))


def _alike_in_number(p: Bounds, batches: Sequence[Padded]) -> list[Padded]:
    return [matched(p, x, {0: batches[0].shape[0]}) for x in batches]


@bounded.register
def _count(family: Numel, op: Op, p: Bounds, x: Padded) -> Padded:
    return Padded(convert(p.count([x.shape[axis] for axis in op.attrs["axis"]]), INT64), ())


@bounded.register
def _counting(family: Iota, op: Op, p: Bounds, count: Padded) -> Padded:
    size = p.size(p.at_least(convert(count.value, INT64), 0))
    return Padded(pd_op.iota(size.capacity), (size,))


@bounded.register
def _filled(family: FullWithTensor, op: Op, p: Bounds, *counts: Padded) -> Padded:
    def checked(count: Value) -> Size:
        if p.interval(count).low < 0:
            pd_op.check_count(count, count >= 0, problem="a size cannot be negative")
        return p.size(p.at_least(count, 0))

    sizes = as_sizes(op.attrs["shape"], [convert(x.value, INT64) for x in counts])
    shape = tuple(size if isinstance(size, int) else checked(size) for size in sizes)
    return Padded(pd_op.full(p.capacities(shape), op.attrs["value"], op.attrs["dtype"]), shape)


@bounded.register
def _coordinates(family: Nonzero, op: Op, p: Bounds, x: Padded) -> Padded:
    mask = convert(flat_mask(p.masked(x, range(len(x.shape)), 0)), INT64)
    size, ranks, places = p.size(mask.sum()), pd_op.cumsum(mask), pd_op.iota(mask.size)
    # Of the places with as many before them, the last one is selected.
    found = pd_op.index_put(pd_op.zeros_like(places), ranks - mask, places)
    found = pd_op.stack(unravel(with_capacity(found, 0, size.capacity), x.value), 1)
    return Padded(found, (size, len(x.shape)))


@bounded.register
def _subscript(family: Slice | Index | Update, op: Op, p: Bounds, *operands: Padded) -> Padded:
    x, indices = operands[0], operands[1 + family.has(Trait.UPDATE) :]
    among = broadcast(p, *(each.shape for each in indices), problem=UNFIT_INDICES)
    alike = [stretched(p, each, among, UNFIT_INDICES) for each in indices]
    subscript = Subscript(p, x, op.attrs["key"], alike)
    if not isinstance(family, Update):
        return _read(subscript)
    value = stretched(p, operands[1], tuple(subscript.shape))
    return Padded(subscript.updated(family, value), x.shape)


def _read(subscript: Subscript) -> Padded:
    return Padded(subscript.read(), tuple(subscript.shape))
