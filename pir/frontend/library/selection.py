"""Choosing and finding elements, and sets."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from pir.core.building.operands import as_strong, as_tensor, holds_values
from pir.core.building.value import Tensor
from pir.core.diagnostics.errors import Error
from pir.core.ir.types import (
    BOOL,
    INT64,
)
from pir.dialects import pd_op
from pir.dialects.pd_op.elementwise.logic import require
from pir.dialects.pd_op.indexing.take_and_tile import with_axis
from pir.dialects.pd_op.shape.dynamic_shapes import (
    expand_to,
    product,
    size_of,
    unravel,
)
from pir.dialects.pd_op.support.promotion import (
    convert,
    promote,
)
from pir.frontend.array_api.sets import distinct_rows, lexical_order
from pir.frontend.capture.tracing import users

__all__ = [
    "argpartition", "argwhere", "choose", "compress", "digitize", "extract", "flatnonzero",
    "intersect1d", "isin", "ix_", "lexsort", "partition", "piecewise", "ravel_multi_index",
    "select", "setdiff1d", "setxor1d", "take", "union1d", "unique", "unravel_index",
]  # fmt: skip

_UNLIKE_KEYS = "all keys must have the same shape"


def select(condlist: Sequence[Tensor], choicelist: Sequence[Tensor], default: Tensor = 0) -> Tensor:
    if not 0 < len(condlist) == len(choicelist):
        raise Error("it needs one or more conditions, and a choice for each")
    *choices, chosen = promote(*choicelist, default)
    for condition, choice in zip(condlist[::-1], choices[::-1]):
        chosen = pd_op.where(condition, choice, chosen)
    return chosen


def piecewise(x: Tensor, condlist: Any, funclist: Sequence[Any], *args: Any, **kw: Any) -> Tensor:
    """Each function gets all of `x`, so it must work element by element."""
    x = as_strong(x)
    is_several = isinstance(condlist, list | tuple) or np.ndim(condlist) > x.ndim
    conditions = list(condlist) if is_several else [condlist]
    if len(funclist) - len(conditions) not in (0, 1):
        raise Error(f"{len(conditions)} conditions do not go with {len(funclist)} functions")
    pieces = [users(f)(x, *args, **kw) if callable(f) else f for f in funclist]
    pieces = [convert(as_strong(piece), x.dtype) for piece in [*pieces, 0]]
    count = len(conditions)
    return pd_op.expand_as(select(conditions[::-1], pieces[:count][::-1], pieces[count]), x)


def _in_range(indices: Tensor, size: Any, mode: str) -> Tensor:
    if mode not in ("raise", "wrap", "clip"):
        raise Error(f'mode must be "raise", "wrap" or "clip", not {mode!r}')
    indices = convert(as_strong(indices), np.promote_types(as_strong(indices).dtype, INT64))
    if mode == "raise":
        require((indices >= 0) & (indices < size), "an index is out of range")
    return indices % size if mode == "wrap" else np.clip(indices, 0, size - 1)


def choose(a: Tensor, choices: Any, mode: str = "raise") -> Tensor:
    picks = _in_range(a, len(choices := list(choices)), mode)
    return select([picks == k for k in range(len(choices))], choices, choices[0])


def take(a: Tensor, indices: Tensor, axis: int | None = None, mode: str = "raise") -> Tensor:
    a, axis = with_axis(a, axis)
    within = indices if mode == "raise" else _in_range(indices, size_of(a, axis), mode)
    return pd_op.take(a, within, axis)


def flatnonzero(a: Tensor) -> Tensor:
    return pd_op.nonzero(as_tensor(a).reshape(-1))[:, 0]


def argwhere(a: Tensor) -> Tensor:
    return pd_op.nonzero(a) if a.ndim else pd_op.nonzero(a[None])[:, :0]


def compress(condition: Tensor, a: Tensor, axis: int | None = None) -> Tensor:
    found = flatnonzero(condition) if holds_values(condition) else np.flatnonzero(condition)
    return pd_op.take(a, found, axis)


def extract(condition: Tensor, arr: Tensor) -> Tensor:
    return compress(condition, arr)


def ix_(*args: Tensor) -> tuple[Tensor, ...]:
    vectors = [flatnonzero(x) if x.dtype == BOOL else x for x in map(as_tensor, args)]
    count = len(vectors)
    return tuple(
        x.reshape([-1 if k == j else 1 for j in range(count)]) for k, x in enumerate(vectors)
    )


def unravel_index(indices: Tensor, shape: Any, order: str = "C") -> tuple[Tensor, ...]:
    sizes = (list(shape) if np.iterable(shape) else [shape])[:: 1 if order == "C" else -1]
    found = unravel(_in_range(indices, product(sizes), "raise"), expand_to(False, sizes))
    return found[:: 1 if order == "C" else -1]


def ravel_multi_index(multi_index: Any, dims: Any, mode: str = "raise", order: str = "C") -> Tensor:
    position: Tensor = 0
    for index, size in list(zip(multi_index, dims, strict=True))[:: 1 if order == "C" else -1]:
        position = position * size + _in_range(index, size, mode)
    return position


def partition(a: Tensor, kth: Any, axis: int | None = -1) -> Tensor:
    """A sorted array is partitioned at every element."""
    return pd_op.sort(a, axis)


def argpartition(a: Tensor, kth: Any, axis: int | None = -1) -> Tensor:
    return pd_op.argsort(a, axis)


def lexsort(keys: Any, axis: int = -1) -> Tensor:
    first, *others = map(as_tensor, keys)
    if any(key.ndim != first.ndim for key in others):
        raise Error(_UNLIKE_KEYS)
    others = [pd_op.check_sizes(key, first, None, _UNLIKE_KEYS) for key in others]
    return lexical_order([first, *others], axis)


def digitize(x: Tensor, bins: Tensor, right: bool = False) -> Tensor:
    bins, side = as_tensor(bins), "left" if right else "right"
    is_falling = pd_op.any(bins[:1] > bins[-1:])
    rising = pd_op.where(is_falling, bins[::-1], bins)
    require(rising[:-1] <= rising[1:], "the bins must rise or fall")
    found = pd_op.searchsorted(rising, x, side)
    return pd_op.where(is_falling, size_of(bins, 0) - found, found)


def unique(
    ar: Tensor,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    equal_nan: bool = True,
) -> Any:
    if axis is None:
        found = distinct_rows((ar := as_tensor(ar)).reshape(-1), equal_nan)
        found = found._replace(inverse_indices=pd_op.reshape_as(found.inverse_indices, ar))
    else:
        found = distinct_rows(np.moveaxis(ar, axis, 0), equal_nan and ar.ndim == 1)
        found = found._replace(values=np.moveaxis(found.values, 0, axis))
    asked = [
        x
        for x, is_asked in zip(found[1:], (return_index, return_inverse, return_counts))
        if is_asked
    ]
    return (found.values, *asked) if asked else found.values


def isin(
    element: Tensor, test_elements: Tensor, assume_unique: bool = False, invert: bool = False
) -> Tensor:
    element, table = as_strong(element), pd_op.sort(test_elements, None)
    first, last = (pd_op.searchsorted(table, element, side) for side in ("left", "right"))
    return ((first < last) & (element == element)) != bool(invert)


def union1d(ar1: Tensor, ar2: Tensor, /) -> Tensor:
    return unique(pd_op.concat([as_tensor(ar1), as_tensor(ar2)], None))


def intersect1d(
    ar1: Tensor, ar2: Tensor, /, assume_unique: bool = False, return_indices: bool = False
) -> Any:
    (first, where_first), (second, where_second) = (
        unique(x, return_index=True) for x in promote(as_tensor(ar1), as_tensor(ar2))
    )
    common = first[is_common := isin(first, second)]
    if not return_indices:
        return common
    return common, where_first[is_common], where_second[isin(second, first)]


def setdiff1d(ar1: Tensor, ar2: Tensor, /, assume_unique: bool = False) -> Tensor:
    values = as_tensor(ar1).reshape(-1) if assume_unique else unique(ar1)
    return values[~isin(values, ar2)]


def setxor1d(ar1: Tensor, ar2: Tensor, /, assume_unique: bool = False) -> Tensor:
    return pd_op.sort(pd_op.concat([setdiff1d(ar1, ar2), setdiff1d(ar2, ar1)]))
