"""Joining, splitting and reordering."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from pir.batching.batcher import batch
from pir.core.building.operands import as_strong, as_tensor, holds_values
from pir.core.building.value import Tensor
from pir.core.diagnostics.errors import Error
from pir.core.ir.types import (
    BOOL,
    as_ints,
)
from pir.dialects import pd_op
from pir.dialects.pd_op.elementwise.logic import require
from pir.dialects.pd_op.indexing.take_and_tile import with_axis
from pir.dialects.pd_op.shape.dynamic_shapes import (
    expand_to,
    product,
    reshape_to,
    size_of,
    sizes_of,
)
from pir.dialects.pd_op.shape.joining import along
from pir.dialects.pd_op.support.promotion import (
    as_operand,
    convert,
)
from pir.dialects.pd_op.support.shape_rules import (
    normalise_axis,
    static_size,
)
from pir.frontend.capture.tracing import users

__all__ = [
    "append", "apply_along_axis", "array_split", "atleast_1d", "atleast_2d", "atleast_3d", "block",
    "column_stack", "delete", "diagflat", "dsplit", "dstack", "fliplr", "flipud", "hsplit",
    "insert", "resize", "rollaxis", "rot90", "sliding_window_view", "trim_zeros", "vsplit",
]  # fmt: skip


def _at_least(arrays: Sequence[Tensor], *new_axes: tuple[int, ...]) -> Any:
    """`new_axes` are those that a tensor gets, for each rank from 0 up."""
    tensors = map(as_strong, arrays)
    found = [pd_op.unsqueeze(x, new_axes[x.ndim]) if x.ndim < len(new_axes) else x for x in tensors]
    return found[0] if len(found) == 1 else tuple(found)


def atleast_1d(*arrays: Tensor) -> Any:
    return _at_least(arrays, (0,))


def atleast_2d(*arrays: Tensor) -> Any:
    return _at_least(arrays, (0, 1), (0,))


def atleast_3d(*arrays: Tensor) -> Any:
    return _at_least(arrays, (0, 1, 2), (0, 2), (2,))


def append(arr: Tensor, values: Tensor, axis: int | None = None) -> Tensor:
    return pd_op.concat([as_strong(arr), as_strong(values)], axis)


def column_stack(tup: Sequence[Tensor]) -> Tensor:
    return pd_op.concat([_at_least([x], (0, 1), (1,)) for x in tup], 1)


def dstack(tup: Sequence[Tensor]) -> Tensor:
    return pd_op.concat(list(map(atleast_3d, tup)), 2)


def block(arrays: Any) -> Tensor:
    def depth(x: Any) -> int:
        if not isinstance(x, list):
            return 0
        if len(depths := set(map(depth, x))) != 1:
            raise Error("the lists must not be empty, and must all be nested equally deep")
        return 1 + depths.pop()

    def rank(x: Any) -> int:
        return max(map(rank, x)) if isinstance(x, list) else as_tensor(x).ndim

    def joined(x: Any) -> Tensor:
        if isinstance(x, list):
            return pd_op.concat(list(map(joined, x)), -depth(x))
        return pd_op.unsqueeze(as_strong(x), range(ndim - rank(x)))

    ndim = max(depth(arrays), rank(arrays))
    return joined(arrays)


def array_split(ary: Tensor, indices_or_sections: Any, axis: int = 0) -> Any:
    if not np.iterable(cuts := indices_or_sections):
        size, extra = divmod(static_size(ary, axis), count := operator.index(cuts))
        cuts = [k * size + min(k, extra) for k in range(1, count)]
    return np.split(ary, cuts, axis)


def hsplit(ary: Tensor, indices_or_sections: Any) -> Any:
    return np.split(ary, indices_or_sections, int(ary.ndim > 1))


def vsplit(ary: Tensor, indices_or_sections: Any) -> Any:
    return np.split(ary, indices_or_sections, 0)


def dsplit(ary: Tensor, indices_or_sections: Any) -> Any:
    return np.split(ary, indices_or_sections, 2)


def delete(arr: Tensor, obj: Any, axis: int | None = None) -> Tensor:
    arr, axis = with_axis(arr, axis)
    if not holds_values(obj):
        return pd_op.take(arr, np.delete(np.arange(static_size(arr, axis)), obj), axis)
    obj, size = as_tensor(obj), size_of(arr, axis)
    if not obj.ndim:
        kept = pd_op.arange(size - 1)
        return pd_op.take(arr, kept + (kept >= pd_op.check_index(obj, size)), axis)
    is_kept = ~obj if obj.dtype == BOOL else pd_op.index_put(pd_op.arange(size) >= 0, obj, False)
    return arr[along(axis, is_kept)]


def insert(arr: Tensor, obj: Any, values: Tensor, axis: int | None = None) -> Tensor:
    arr, axis = with_axis(arr, axis)
    size, values = size_of(arr, axis), convert(as_operand(values), arr.dtype)
    values = pd_op.unsqueeze(values, range(arr.ndim - values.ndim))
    places = as_tensor(np.arange(size)[obj] if isinstance(obj, slice) else obj)
    if places.dtype == BOOL and places.ndim:
        places = np.flatnonzero(places if holds_values(obj) else obj)
    values = values if places.ndim else np.moveaxis(values, 0, axis)
    places = pd_op.where(places < 0, places + size, places).reshape(-1)
    places = pd_op.check_index(pd_op.where(places < 0, size + 1, places), size + 1)
    count = size_of(values, axis) if places.shape == (1,) else size_of(places, 0)
    new = expand_to(values, [count if k == axis else n for k, n in enumerate(sizes_of(arr))])
    ranks = pd_op.concat([expand_to(places, [count]), pd_op.arange(size)])
    return pd_op.take(pd_op.concat([new, arr], axis), pd_op.argsort(ranks), axis)


def resize(a: Tensor, new_shape: Any) -> Tensor:
    flat, shape = as_strong(a).reshape(-1), as_ints(new_shape, "sizes")
    if flat.shape == (0,):
        return pd_op.full(shape, 0, flat.dtype)
    return flat[pd_op.positions(pd_op.full(shape, False, BOOL)) % size_of(flat, 0)]


def trim_zeros(filt: Tensor, trim: str = "fb") -> Tensor:
    if filt.ndim != 1:
        raise Error("it takes a vector")
    is_kept = pd_op.ones_like(filt, BOOL)
    for side in trim.lower():
        is_kept &= pd_op.cumsum(filt != 0, reverse=side == "b") > 0
    return filt[is_kept]


def fliplr(m: Tensor) -> Tensor:
    return pd_op.flip(m, 1)


def flipud(m: Tensor) -> Tensor:
    return pd_op.flip(m, 0)


def rot90(m: Tensor, k: int = 1, axes: Any = (0, 1)) -> Tensor:
    for _ in range(operator.index(k) % 4):
        m = np.swapaxes(pd_op.flip(m, axes[1]), *axes)
    return m


def rollaxis(a: Tensor, axis: int, start: int = 0) -> Tensor:
    axis, start = normalise_axis(axis, a.ndim), start + a.ndim * (start < 0)
    return np.moveaxis(a, axis, start - (axis < start))


def diagflat(v: Tensor, k: int = 0) -> Tensor:
    return np.diag(as_tensor(v).reshape(-1), k)


def sliding_window_view(x: Tensor, window_shape: Any, axis: Any = None) -> Tensor:
    axes = range(x.ndim) if axis is None else [normalise_axis(k, x.ndim) for k in np.ravel(axis)]
    if len(widths := as_ints(window_shape, "sizes")) != len(axes):
        raise Error(f"it needs a width for each of {len(axes)} axes, not {list(widths)}")
    for k, width in zip(axes, widths):
        require(size_of(x, k) >= width, "a window is wider than its axis")
        windows = pd_op.arange(size_of(x, k) - width + 1)[:, None] + pd_op.arange(width)
        x = np.moveaxis(pd_op.take(x, windows, k), k + 1, -1)
    return x


def apply_along_axis(func1d: Any, axis: int, arr: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    axis, lines = normalise_axis(axis, arr.ndim), np.moveaxis(arr, axis, -1)
    flat = reshape_to(lines, [product(others := sizes_of(lines)[:-1]), size_of(lines, -1)])
    (rows,) = batch(lambda line: [as_strong(users(func1d)(*line, *args, **kwargs))], [flat])
    found, added = reshape_to(rows, [*others, *sizes_of(rows)[1:]]), rows.ndim - 1
    return np.moveaxis(found, range(-added, 0), range(axis, axis + added))
