"""The distinct elements of a tensor, in ascending order. How many there are is dynamic."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from pir.core.building.operands import as_tensor
from pir.core.building.transactions import array_function
from pir.core.building.value import Tensor
from pir.dialects import pd_op
from pir.dialects.pd_op.shape.dynamic_shapes import (
    product,
    reshape_to,
    size_of,
    sizes_of,
)
from pir.dialects.pd_op.support.shape_rules import (
    static_size,
)

__all__ = [
    "unique_all", "unique_counts", "unique_inverse", "unique_values",
]  # fmt: skip


class UniqueAll(NamedTuple):
    values: Tensor
    indices: Tensor
    inverse_indices: Tensor
    counts: Tensor


class UniqueCounts(NamedTuple):
    values: Tensor
    counts: Tensor


class UniqueInverse(NamedTuple):
    values: Tensor
    inverse_indices: Tensor


def lexical_order(keys: Sequence[Tensor], axis: int = -1) -> Tensor:
    """The indices that sort by the last key, then by the one before, and so on."""
    order = pd_op.argsort(keys[0], axis)
    for key in keys[1:]:
        ranks = pd_op.argsort(pd_op.take_along_axis(key, order, axis), axis)
        order = pd_op.take_along_axis(order, ranks, axis)
    return order


def distinct_rows(x: Tensor, equal_nan: bool) -> UniqueAll:
    flat = x if x.ndim == 1 else reshape_to(x, [size_of(x, 0), product(sizes_of(x)[1:])])
    keys = [x] if x.ndim == 1 else [flat[:, k] for k in range(static_size(flat, 1))][::-1]
    rows = flat[order := lexical_order(keys)]
    before = pd_op.roll(rows, 1, 0)
    differs = (rows != before) & ((rows == rows) | (before == before) | (not equal_nan))
    is_first = pd_op.any(differs, range(1, rows.ndim)) | (pd_op.positions(order) == 0)
    starts, groups = pd_op.nonzero(is_first)[:, 0], pd_op.cumsum(is_first) - 1
    counts = pd_op.index_add(pd_op.zeros_like(starts), groups, 1)
    return UniqueAll(
        x[order[starts]], order[starts], pd_op.index_put(groups, order, groups), counts
    )


@array_function
def unique_all(x: Tensor, /) -> UniqueAll:
    """The `values`, their first `indices`, the `inverse_indices` that rebuild `x`, and `counts`.

    Each NaN is a value of its own.
    """
    found = distinct_rows((x := as_tensor(x)).reshape(-1), equal_nan=False)
    return found._replace(inverse_indices=pd_op.reshape_as(found.inverse_indices, x))


def unique_counts(x: Tensor, /) -> UniqueCounts:
    """The `values` and `counts` of `unique_all`."""
    found = unique_all(x)
    return UniqueCounts(found.values, found.counts)


def unique_inverse(x: Tensor, /) -> UniqueInverse:
    """The `values` and `inverse_indices` of `unique_all`."""
    found = unique_all(x)
    return UniqueInverse(found.values, found.inverse_indices)


def unique_values(x: Tensor, /) -> Tensor:
    """The `values` of `unique_all`."""
    return unique_all(x).values
