"""The methods of ufuncs. Where no op does the same, they are loops over the elements."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from pir.core.building.builder import is_building
from pir.core.building.operands import as_strong, as_tensor
from pir.core.building.transactions import array_function
from pir.core.building.value import Tensor
from pir.core.ir.types import (
    BOOL,
)
from pir.dialects import pd_op
from pir.dialects.pd_op.control.loops import count_up
from pir.dialects.pd_op.elementwise.logic import require
from pir.dialects.pd_op.indexing.masks import as_entries
from pir.dialects.pd_op.indexing.take_and_tile import with_axis
from pir.dialects.pd_op.shape.dynamic_shapes import (
    expand_to,
    reshape_to,
    size_of,
    sizes_of,
)
from pir.dialects.pd_op.shape.joining import along
from pir.dialects.pd_op.shape.ranges import coordinates
from pir.dialects.pd_op.support.promotion import (
    as_operand,
    convert,
    promote,
)
from pir.dialects.pd_op.support.shape_rules import (
    normalise_axes,
)
from pir.frontend.library import reductions

__all__ = [
    "accumulate", "at", "outer", "reduce", "reduceat",
]  # fmt: skip

_REDUCTIONS: dict[Any, Callable[..., Tensor]] = {
    np.add: reductions.sum,
    np.multiply: reductions.prod,
    np.maximum: reductions.max,
    np.minimum: reductions.min,
    np.logical_and: partial(reductions.min, dtype=BOOL, initial=True),
    np.logical_or: partial(reductions.max, dtype=BOOL, initial=False),
}


def _for_total(ufunc: np.ufunc, x: Tensor, dtype: Any) -> Tensor:
    """`x` in the dtype of the running result."""
    x = as_tensor(x)
    return pd_op.cast(x, ufunc.reduce(np.ones(1, x.dtype), dtype=dtype).dtype)


@array_function
def outer(ufunc: np.ufunc, x: Tensor, y: Tensor, **options: Any) -> Tensor:
    x, y = as_strong(x), as_strong(y)
    return ufunc(x[(..., *[None] * y.ndim)], y, **options)


@array_function
def reduce(
    ufunc: np.ufunc,
    array: Tensor,
    axis: Any = 0,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    **options: Tensor,
) -> Tensor:
    if ufunc in _REDUCTIONS:
        options |= {} if dtype is None else {"dtype": dtype}
        return _REDUCTIONS[ufunc](array, axis, keepdims=keepdims, **options)
    x = _for_total(ufunc, array, dtype)
    axes, initial = normalise_axes(axis, x.ndim), options.get("initial")
    lines, is_taken = (
        reshape_to(
            moved := np.moveaxis(y, axes, range(len(axes))), [-1, *sizes_of(moved)[len(axes) :]]
        )
        for y in (x, pd_op.expand_as(options.get("where", True), x))
    )
    if initial is None and (lines.shape[0] <= 0 or "where" in options):
        initial = None if ufunc.identity is None else np.array(ufunc.identity).astype(x.dtype)
    if initial is None:
        start, lines, is_taken = lines[0], lines[1:], is_taken[1:]
    else:
        start = expand_to(convert(as_operand(initial), x.dtype), sizes_of(lines)[1:])

    def step(k: Tensor, total: Tensor) -> list[Tensor]:
        return [pd_op.where(is_taken[k], ufunc(total, lines[k]), total)]

    (total,) = count_up(size_of(lines, 0), step, [start])
    return pd_op.unsqueeze(total, axes) if keepdims else total


@array_function
def accumulate(ufunc: np.ufunc, array: Tensor, axis: int = 0, dtype: Any = None) -> Tensor:
    if ufunc in (np.add, np.multiply):
        return (pd_op.cumsum if ufunc is np.add else pd_op.cumprod)(array, axis, dtype=dtype)
    x, axis = with_axis(_for_total(ufunc, array, dtype), axis)

    def step(k: Tensor, totals: Tensor) -> list[Tensor]:
        following = along(axis, k + 1)
        return [totals.at[following].set(ufunc(totals[along(axis, k)], x[following]))]

    return count_up(size_of(x, axis) - 1, step, [x])[0] if x.size else x


@array_function
def reduceat(
    ufunc: np.ufunc, array: Tensor, indices: Tensor, axis: int = 0, dtype: Any = None
) -> Tensor:
    x, starts = np.moveaxis(_for_total(ufunc, array, dtype), axis, 0), as_tensor(indices)
    stops = np.maximum(np.append(starts[1:], size_of(x, 0)), starts + 1)
    require(starts >= 0, "an index is negative")

    def step(k: Tensor, totals: Tensor) -> list[Tensor]:
        return [totals.at[k].set(reduce(ufunc, x[starts[k] : stops[k]], dtype=x.dtype))]

    return np.moveaxis(count_up(size_of(starts, 0), step, [x[starts]])[0], 0, axis)


@array_function
def at(ufunc: np.ufunc, x: Tensor, key: Any, value: Tensor) -> Tensor:
    """Unlike NumPy's, it gives an updated copy."""
    if ufunc in (np.add, np.subtract):
        return pd_op.index_add(x, key, value if ufunc is np.add else pd_op.negative(value))
    x, entries = as_tensor(x), as_entries(key)
    if not is_building():
        ufunc.at(x := x.copy(), key, value)
        return x
    if not any(np.ndim(entry) and as_tensor(entry).dtype != BOOL for entry in entries):
        return x.at[key].set(ufunc(x[key], value))  # no index can repeat
    places = [pd_op.expand_as(coordinates(x, axis), x)[key] for axis in range(x.ndim)]
    values = pd_op.expand_as(promote(x, value)[1], places[0]).reshape(-1)
    places = [place.reshape(-1) for place in places]

    def step(k: Tensor, x: Tensor) -> list[Tensor]:
        index = tuple(place[k] for place in places)
        return [x.at[index].set(ufunc(x[index], values[k]))]

    return count_up(size_of(values, 0), step, [x])[0]
