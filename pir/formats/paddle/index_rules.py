"""Paddle's ops that split tensors, and that read or write a part of one."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

from pir.core.building.value import Tensor, Value
from pir.core.diagnostics.errors import Error
from pir.core.ir.types import DYNAMIC, Shape
from pir.dialects import pd_op
from pir.dialects.pd_op.indexing.masks import nonzero_by_axis
from pir.dialects.pd_op.shape.dynamic_shapes import Size, expand_to, reshape_to, size_of, sizes_of
from pir.dialects.pd_op.shape.joining import along
from pir.dialects.pd_op.shape.ranges import coordinates
from pir.dialects.pd_op.support.constant_analysis import distance
from pir.dialects.pd_op.support.promotion import convert
from pir.dialects.pd_op.support.shape_rules import normalise_axes, normalise_axis
from pir.formats.paddle.checks import require, require_within
from pir.formats.paddle.operands import (
    as_vector,
    entries,
    integer,
    is_exactly,
    is_shape_vector,
    sizes,
)
from pir.formats.paddle.rules import rule
from pir.formats.paddle.shape_rules import assign_value, broadcast_tensors

_MAX_PIECES = 1 << 16
_OPEN_END = 2**31 - 1  # what Paddle writes for a bound that is left out


def _select(x: Value, key: tuple[Any, ...]) -> Tensor:
    if is_shape_vector(x) and len(key) == 1:
        (part,) = key
        bounds = (part.start, part.stop, part.step) if isinstance(part, slice) else (part,)
        if not any(isinstance(bound, Value) for bound in bounds):
            if isinstance(part, slice):
                return as_vector(entries(x)[part], x)
            if -x.size <= part < x.size:
                return entries(x)[part]
    return x[key]


def _pieces(x: Value, lengths: Sequence[Size], axis: int) -> list[Tensor]:
    ends = pairwise(accumulate(lengths, initial=0))
    return [_select(x, along(axis, slice(start, stop))) for start, stop in ends]


def _checked_count(pieces: int) -> int:
    if not 0 < pieces <= _MAX_PIECES:
        raise Error(f"it needs a fixed number of pieces, up to {_MAX_PIECES}, not {pieces}")
    return pieces


@rule()
def split(x: Value, sections: Value, axis: Value) -> list[Tensor]:
    lengths, k = sizes(sections), normalise_axis(integer(axis), x.ndim)
    rest = size_of(x, k) - sum(length for length in lengths if not is_exactly(length, -1))
    problem = "the sections of a split do not add up to the size of the axis"
    require(rest >= 0 if any(is_exactly(length, -1) for length in lengths) else rest == 0, problem)
    return _pieces(x, [rest if is_exactly(length, -1) else length for length in lengths], k)


@rule()
def split_with_num(x: Value, axis: Value, *, num: int) -> list[Tensor]:
    k, shape = normalise_axis(integer(axis), x.ndim), sizes_of(x)
    if x.shape[k] != DYNAMIC and x.shape[k] % _checked_count(num) == 0:
        return _pieces(x, [x.shape[k] // num] * num, k)
    # A reshape fails unless the pieces are equal.
    grouped = reshape_to(x, [*shape[:k], _checked_count(num), shape[k] // num, *shape[k + 1 :]])
    return unbind(grouped, axis=k, num=num)


@rule("unbind", "unstack")
def unbind(x: Value, *, axis: int, num: int = 0) -> list[Tensor]:
    axis = normalise_axis(axis, x.ndim)
    return [_select(x, along(axis, k)) for k in range(_checked_count(num or x.shape[axis]))]


def _key(x: Value, axes: Shape, dropped: Shape, *bounds: Value) -> list[Any]:
    key: list[Any] = [slice(None)] * x.ndim
    dropped = normalise_axes(dropped, x.ndim)
    for axis, *limits in zip(normalise_axes(axes, x.ndim), *map(sizes, bounds), strict=True):
        if axis in dropped:
            key[axis] = limits[0]
        else:
            if distance(*limits[:2]) not in (None, 1):  # pir would raise here; Paddle clamps
                limits[1] = pd_op.minimum(limits[1], size_of(x, axis))
            step = limits[2] if limits[2:] else 1
            if not isinstance(step, Value):
                ends = (0, _OPEN_END) if step > 0 else (_OPEN_END, -_OPEN_END - 1)
                limits = [
                    None if is_exactly(n, default) else n for n, default in zip(limits, (*ends, 1))
                ]
            key[axis] = slice(*limits)
    return key


@rule("slice", "strided_slice", ignoring="infer_flags")
def _slice(x: Value, *bounds: Value, axes: Shape, decrease_axis: Shape = ()) -> Tensor:
    return _select(x, tuple(_key(x, axes, decrease_axis, *bounds)))


@rule()
def set_value_with_tensor(
    x: Value, value: Value, *bounds: Value, axes: Shape, decrease_axes: Shape, none_axes: Shape
) -> Tensor:
    key = _key(x, axes, decrease_axes, *bounds)
    for axis in reversed(none_axes):
        key.insert(axis, None)
    extra = value.ndim - (len(key) - len(decrease_axes))
    value = pd_op.squeeze(value, range(extra)) if extra > 0 else value
    return pd_op.index_put(x, tuple(key), convert(value, x.dtype))


@rule()
def set_value(
    x: Value,
    *bounds: Value,
    axes: Shape,
    decrease_axes: Shape,
    none_axes: Shape,
    shape: Shape,
    values: tuple[Any, ...],
) -> Tensor:
    value = assign_value(shape=shape, dtype=x.dtype, values=values)
    return set_value_with_tensor(
        x, value, *bounds, axes=axes, decrease_axes=decrease_axes, none_axes=none_axes
    )


@rule()
def gather(x: Value, indices: Value, axis: Value) -> Tensor:
    return pd_op.take(x, pd_op.squeeze(indices, 1) if indices.ndim == 2 else indices, integer(axis))


@rule()
def index_select(x: Value, indices: Value, *, axis: int) -> Tensor:
    return pd_op.take(x, indices, axis)


@rule()
def gather_nd(x: Value, indices: Value) -> Tensor:
    if indices.shape[-1] == 0:  # each subscript is empty, and selects all of `x`
        return expand_to(x, [*sizes_of(indices)[:-1], *sizes_of(x)])
    return x[tuple(unbind(indices, axis=-1))]


@rule()
def take_along_axis(x: Value, indices: Value, *, axis: int) -> Tensor:
    axis = normalise_axis(axis, x.ndim)
    key = (slice(None if k == axis else size_of(indices, k)) for k in range(x.ndim))
    return pd_op.take_along_axis(x[tuple(key)], indices, axis)


@rule()
def index_sample(x: Value, indices: Value) -> Tensor:
    return pd_op.take_along_axis(x, pd_op.check_label(indices, size_of(x, 1)), 1)


@rule()
def index_put(x: Value, indices: list[Value], value: Value, *, accumulate: bool) -> Tensor:
    update = pd_op.index_add if accumulate else pd_op.index_put
    return update(x, tuple(indices), value.reshape(()) if value.size == 1 else value)


@rule()
def scatter(x: Value, indices: Value, rows: Value, *, overwrite: bool) -> Tensor:
    indices = pd_op.squeeze(indices, 1) if indices.ndim == 2 else indices
    rows = rows[: size_of(indices, 0)] if indices.ndim else rows
    if overwrite:
        return pd_op.index_put(x, indices, rows)
    return pd_op.index_add(pd_op.index_put(x, indices, 0), indices, rows)


@rule()
def scatter_nd_add(x: Value, indices: Value, updates: Value) -> Tensor:
    return pd_op.index_add(x, tuple(unbind(indices, axis=-1)), updates)


@rule()
def index_add(x: Value, indices: Value, updates: Value, *, axis: int) -> Tensor:
    return pd_op.index_add(x, along(normalise_axis(axis, x.ndim), indices), updates)


@rule(reduce=["assign", "add"], include_self=[True])
def put_along_axis(x: Value, indices: Value, values: Value, *, axis: int, reduce: str) -> Tensor:
    key = [coordinates(indices, k) for k in range(x.ndim)]
    values, key[axis] = values[tuple(map(slice, sizes_of(indices)))], indices
    return (pd_op.index_add if reduce == "add" else pd_op.index_put)(x, tuple(key), values)


@rule()
def crop(x: Value, shape: Value, offsets: Value) -> Tensor:
    spans = list(zip(sizes(offsets), sizes(shape), strict=True))
    for (k, n), size in zip(spans, sizes_of(x), strict=True):
        last = size if is_exactly(n, -1) else size - n
        require_within(k, 0, last, "a crop reaches outside the tensor")
    return x[tuple(slice(k, None if is_exactly(n, -1) else k + n) for k, n in spans)]


@rule()
def diagonal(x: Value, *, offset: int, axis1: int, axis2: int) -> Tensor:
    axes = normalise_axis(axis1, x.ndim), normalise_axis(axis2, x.ndim)
    x = x.transpose(*(k for k in range(x.ndim) if k not in axes), *axes)
    top, left = max(-offset, 0), max(offset, 0)
    steps = pd_op.arange(pd_op.minimum(size_of(x, -2) - top, size_of(x, -1) - left))
    return x[..., steps + top, steps + left]


@rule()
def trace(x: Value, *, offset: int, axis1: int, axis2: int) -> Tensor:
    return diagonal(x, offset=offset, axis1=axis1, axis2=axis2).sum(-1)


@rule()
def diag(x: Value, *, offset: int, padding_value: float) -> Tensor:
    if x.ndim == 2:
        return diagonal(x, offset=offset, axis1=0, axis2=1)
    steps, side = pd_op.arange(size_of(x, 0)), size_of(x, 0) + abs(offset)
    square = pd_op.full_with_tensor([side, side], padding_value, x.dtype)
    return pd_op.index_put(square, (steps + max(-offset, 0), steps + max(offset, 0)), x)


@rule()
def masked_select(x: Value, mask: Value) -> Tensor:
    x, mask = broadcast_tensors([x, mask])
    return x[mask]


@rule()
def nonzero(x: Value) -> Tensor:
    return pd_op.stack(nonzero_by_axis(x), 1)
