"""Searching and sorting. NaN counts as the greatest value."""

from __future__ import annotations

from pir.core.building.transactions import array_function
from pir.core.building.value import Tensor
from pir.core.diagnostics.errors import Error
from pir.dialects import pd_op
from pir.dialects.pd_op.indexing.masks import nonzero_by_axis

__all__ = ["argmax", "argmin", "argsort", "nonzero", "searchsorted", "sort", "where"]


def argmax(x: Tensor, /, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """Where the maximum, or a NaN, first comes along `axis`; with None, in `x` flattened."""
    return pd_op.argmax(x, axis, keepdims=keepdims)


def argmin(x: Tensor, /, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """Where the minimum, or a NaN, first comes along `axis`; with None, in `x` flattened."""
    return pd_op.argmin(x, axis, keepdims=keepdims)


@array_function
def nonzero(x: Tensor, /) -> tuple[Tensor, ...]:
    """For each axis, the positions of the elements that are not zero. Their size is dynamic."""
    return nonzero_by_axis(x)


@array_function
def where(condition: Tensor, x1: Tensor = None, x2: Tensor = None, /) -> Tensor:
    """`x1` where `condition` holds and `x2` elsewhere. The side not chosen gets no gradient.

    With the condition alone, it is `nonzero`.
    """
    if (x1 is None) != (x2 is None):
        raise Error("where takes both alternatives, or neither")
    return nonzero(condition) if x1 is None else pd_op.where(condition, x1, x2)


@array_function
def searchsorted(x1: Tensor, x2: Tensor, /, side: str = "left", sorter: Tensor = None) -> Tensor:
    """Where each of `x2` would go in the vector `x1`, which is sorted or is so by `sorter`."""
    if sorter is not None:
        ordered = pd_op.take(x1, sorter, 0)
        x1 = pd_op.check_sizes(ordered, x1, 0, "`sorter` must have an index for each element")
    return pd_op.searchsorted(x1, x2, side)


def sort(
    x: Tensor, /, axis: int | None = -1, *, descending: bool = False, stable: bool = True
) -> Tensor:
    """`x` sorted along `axis`; with None, flattened and sorted."""
    return pd_op.sort(x, axis, descending=descending)


def argsort(
    x: Tensor, /, axis: int | None = -1, *, descending: bool = False, stable: bool = True
) -> Tensor:
    """The indices that sort `x` along `axis`. Equal elements always keep their order."""
    return pd_op.argsort(x, axis, descending=descending)
