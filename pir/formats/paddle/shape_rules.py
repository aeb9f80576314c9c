"""Paddle's ops that create and rearrange tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from pir.core.building.value import Tensor, Value
from pir.core.ir.types import BOOL, DYNAMIC, FLOAT64, INT32, INT64, DType, Shape
from pir.dialects import pd_op
from pir.dialects.pd_op.shape.dynamic_shapes import (
    Size,
    expand_to,
    folded_size,
    product,
    reshape_to,
    size_of,
    sizes_of,
)
from pir.dialects.pd_op.support.promotion import convert
from pir.dialects.pd_op.support.shape_rules import normalise_axes, normalise_axis
from pir.formats.paddle.checks import require
from pir.formats.paddle.operands import entries, integer, integers, is_exactly, number, sizes
from pir.formats.paddle.rules import add_rules, rule

# pir has these ops too, with the same meaning.
_FORWARDED: dict[str, Callable[..., Tensor]] = {
    "data": lambda *, name, shape, dtype: pd_op.data(name, shape, dtype),
    "full": lambda *, shape, value, dtype: pd_op.full(shape, value, dtype),
    "shape64": lambda x: pd_op.shape64(x),
    "transpose": lambda x, *, perm: pd_op.transpose(x, perm),
    "concat": lambda parts, axis: pd_op.concat(parts, integer(axis)),
    "stack": lambda parts, *, axis: pd_op.stack(parts, axis),
    "flip": lambda x, *, axis: pd_op.flip(x, axis),
    "roll": lambda x, shifts, *, axis: pd_op.roll(x, sizes(shifts), axis or None),
    "tril": lambda x, *, diagonal: pd_op.tril(x, diagonal),
    "triu": lambda x, *, diagonal: pd_op.triu(x, diagonal),
}
add_rules(_FORWARDED)


@rule()
def full_int_array(*, value: Shape, dtype: DType) -> Tensor:
    return pd_op.assign_value(values=np.array(value, dtype))


@rule()
def assign_value(*out: Value, shape: Shape, dtype: DType, values: tuple[Any, ...]) -> Tensor:
    return pd_op.assign_value(values=np.array(values).astype(dtype).reshape(shape))


def _filled(shape: Sequence[Size], value: Value, dtype: DType) -> Tensor:
    fill = number(value)
    if isinstance(fill, Value):
        return expand_to(convert(fill, dtype), shape)
    return pd_op.full_with_tensor(shape, fill, dtype)


@rule()
def full_with_tensor(value: Value, shape: Value, *, dtype: DType) -> Tensor:
    return _filled(sizes(shape), value, dtype)


@rule()
def full_like(x: Value, value: Value, *, dtype: DType | None) -> Tensor:
    return _filled(sizes_of(x), value, x.dtype if dtype is None else dtype)


@rule()
def full_batch_size_like(
    x: Value, *, shape: Shape, dtype: DType, value: float, input_dim_idx: int, output_dim_idx: int
) -> Tensor:
    batch = size_of(x, input_dim_idx)
    lengths = [batch if k == output_dim_idx else size for k, size in enumerate(shape)]
    return pd_op.full_with_tensor(lengths, value, dtype)


@rule()
def arange(start: Value, stop: Value, step: Value, *, dtype: DType) -> Tensor:
    """The bounds are converted to `dtype`, and the length is worked out in its precision."""
    first, last, stride = (number(convert(x, dtype)) for x in (start, stop, step))
    if dtype.kind != "f":
        return pd_op.arange(first, last, stride, dtype=dtype)
    low, high, by = (convert(x, dtype) for x in (first, last, stride))
    count = pd_op.ceil((high - low) / by)
    require(pd_op.isfinite(count), "a range needs finite bounds, and a step other than 0")
    steps = pd_op.arange(folded_size(convert(pd_op.where(pd_op.isfinite(count), count, 0), INT64)))
    return convert(steps * stride + first, dtype)


@rule("shape")
def _shape32(x: Value) -> Tensor:
    return convert(pd_op.shape64(x), INT32)


@rule()
def reshape(x: Value, shape: Value) -> Tensor:
    copies = x.size != 0  # 0 means the input's size, unless the input is empty
    given = enumerate(sizes(shape))
    return reshape_to(x, [size_of(x, k) if copies and is_exactly(n, 0) else n for k, n in given])


@rule()
def flatten(x: Value, *, start_axis: int, stop_axis: int) -> Tensor:
    if not x.ndim:
        return x.reshape(1)
    start, stop = normalise_axis(start_axis, x.ndim), normalise_axis(stop_axis, x.ndim) + 1
    shape = sizes_of(x)
    return reshape_to(x, [*shape[:start], product(shape[start:stop]), *shape[stop:]])


@rule()
def squeeze(x: Value, axes: Value) -> Tensor:
    """Paddle skips an axis that is longer than 1. A dynamic axis, if named, must have size 1."""
    named = normalise_axes(listed, x.ndim) if (listed := integers(axes)) and x.ndim else None
    if named is None:
        return pd_op.squeeze(x, [k for k, size in enumerate(x.shape) if size == 1])
    return pd_op.squeeze(x, [k for k in named if x.shape[k] in (1, DYNAMIC)])


@rule()
def unsqueeze(x: Value, axes: Value) -> Tensor:
    for axis in integers(axes):  # each axis refers to the result of the previous ones
        x = pd_op.unsqueeze(x, axis)
    return x


@rule()
def expand(x: Value, shape: Value) -> Tensor:
    given = sizes(shape)
    counted = enumerate(given, -len(given))
    return expand_to(x, [size_of(x, k) if is_exactly(n, -1) else n for k, n in counted])


@rule()
def expand_as(x: Value, like: Value | None, *, target_shape: Shape) -> Tensor:
    return expand_to(x, target_shape if like is None else sizes_of(like))


@rule()
def tile(x: Value, repeats: Value) -> Tensor:
    counts = sizes(repeats)
    if not any(isinstance(count, Value) for count in counts):
        return pd_op.tile(x, counts)
    shape = [1] * (len(counts) - x.ndim) + sizes_of(x)
    pairs = list(zip([1] * (len(shape) - len(counts)) + counts, shape))
    spaced = reshape_to(x, [size for _, each in pairs for size in (1, each)])
    return reshape_to(expand_to(spaced, [n for pair in pairs for n in pair]), map(product, pairs))


@rule()
def linspace(start: Value, stop: Value, count: Value, *, dtype: DType) -> Tensor:
    """Paddle computes each half from its nearer end, which affects how integers round."""
    low, high = (convert(convert(entries(x)[0], dtype), FLOAT64) for x in (start, stop))
    (n,) = sizes(count)
    require(n >= 0, "the number of points is negative")
    k, step = pd_op.arange(n), (high - low) / pd_op.maximum(n - 1, 1)
    is_early = (k < n // 2) | (k == 0)
    return convert(pd_op.where(is_early, low + step * k, high - step * (n - 1 - k)), dtype)


@rule(ignoring="dtype")
def eye(rows: Value, columns: Value) -> Tensor:
    (height,), (width,) = sizes(rows), sizes(columns)
    return pd_op.arange(height)[:, None] == pd_op.arange(height if is_exactly(width, -1) else width)


@rule()
def broadcast_tensors(parts: list[Value]) -> list[Tensor]:
    like = reduce(pd_op.logical_or, (pd_op.zeros_like(x, BOOL) for x in parts))
    return [pd_op.expand_as(x, like) for x in parts]


@rule()
def meshgrid(vectors: list[Value]) -> list[Tensor]:
    axes = range(len(vectors))
    return broadcast_tensors(
        [x.reshape([-1 if k == j else 1 for k in axes]) for j, x in enumerate(vectors)]
    )


@rule(ignoring="output_size")
def repeat_interleave(x: Value, *, repeats: int, axis: int) -> Tensor:
    return pd_op.take(x, pd_op.arange(size_of(x, axis) * repeats) // repeats, axis)


@rule(ignoring="output_size")
def repeat_interleave_with_tensor_index(x: Value, repeats: Value, *, axis: int) -> Tensor:
    require(repeats >= 0, "a number of repeats is negative")
    ends = pd_op.cumsum(expand_to(repeats, [size_of(x, axis)]), 0)
    return pd_op.take(x, pd_op.searchsorted(ends, pd_op.arange(ends[-1]), "right"), axis)
