"""Reductions and scans. `axis` is one axis, several, or None for all."""

from __future__ import annotations

from typing import Any

from pir.core.building.operands import as_tensor
from pir.core.building.transactions import array_function
from pir.core.building.value import Tensor
from pir.core.diagnostics.errors import Error
from pir.core.ir.types import BOOL
from pir.dialects import pd_op
from pir.dialects.pd_op.shape.joining import along
from pir.dialects.pd_op.support.shape_rules import normalise_axis

__all__ = [
    "all", "any", "count_nonzero", "cumprod", "cumsum", "cumulative_prod", "cumulative_sum", "diff",
    "max", "mean", "min", "prod", "std", "sum", "var",
]  # fmt: skip


def sum(x: Tensor, /, axis: Any = None, *, dtype: Any = None, keepdims: bool = False) -> Tensor:
    """The sum over `axis`. Integers and bools are summed in 64 bits."""
    return pd_op.sum(x, axis, keepdims, dtype=dtype)


def prod(x: Tensor, /, axis: Any = None, *, dtype: Any = None, keepdims: bool = False) -> Tensor:
    """The product over `axis`, in 64 bits for integers and bools. Its slope is right at zeros."""
    return pd_op.prod(x, axis, keepdims, dtype=dtype)


def mean(x: Tensor, /, axis: Any = None, *, dtype: Any = None, keepdims: bool = False) -> Tensor:
    """The mean over `axis`. That of integers or bools is a float64."""
    return pd_op.mean(x, axis, keepdims, dtype=dtype)


def max(x: Tensor, /, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    """The greatest element over `axis`; NaN if there is one. Ties share the gradient."""
    return pd_op.max(x, axis, keepdims)


def min(x: Tensor, /, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    """The least element over `axis`; NaN if there is one. Ties share the gradient."""
    return pd_op.min(x, axis, keepdims)


def any(x: Tensor, /, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    """Whether any element over `axis` is true."""
    return pd_op.any(x, axis, keepdims)


def all(x: Tensor, /, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    """Whether every element over `axis` is true."""
    return pd_op.all(x, axis, keepdims)


@array_function
def count_nonzero(x: Tensor, /, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    """How many elements over `axis` are not zero."""
    return pd_op.sum(pd_op.cast(x, BOOL), axis, keepdims)


def var(x: Tensor, /, axis: Any = None, *, correction: float = 0, keepdims: bool = False) -> Tensor:
    """The variance over `axis`. A `correction` of 1 gives that of a sample."""
    return pd_op.var(x, axis, correction=correction, keepdims=keepdims)


def std(x: Tensor, /, axis: Any = None, *, correction: float = 0, keepdims: bool = False) -> Tensor:
    """The standard deviation over `axis`. A `correction` of 1 gives that of a sample."""
    return pd_op.std(x, axis, correction=correction, keepdims=keepdims)


def cumsum(x: Tensor, /, axis: int | None = None, *, dtype: Any = None) -> Tensor:
    """The running sum along `axis`; with None, of `x` flattened."""
    return pd_op.cumsum(x, axis, dtype=dtype)


def cumprod(x: Tensor, /, axis: int | None = None, *, dtype: Any = None) -> Tensor:
    """The running product along `axis`; with None, of `x` flattened."""
    return pd_op.cumprod(x, axis, dtype=dtype)


def _cumulative(op: Any, x: Tensor, axis: int | None, dtype: Any, include_initial: bool) -> Tensor:
    x = as_tensor(x)
    if axis is None and x.ndim > 1:
        raise Error(f"a tensor of rank {x.ndim} needs an axis")
    out = op(x, axis, dtype=dtype)
    if not include_initial:
        return out
    widths = [(int(k == (axis or 0) % out.ndim), 0) for k in range(out.ndim)]
    return pd_op.pad(out, widths, constant_values=int(op.start))


@array_function
def cumulative_sum(
    x: Tensor, /, axis: int | None = None, *, dtype: Any = None, include_initial: bool = False
) -> Tensor:
    """The running sum along `axis`, with a zero in front on request."""
    return _cumulative(pd_op.cumsum, x, axis, dtype, include_initial)


@array_function
def cumulative_prod(
    x: Tensor, /, axis: int | None = None, *, dtype: Any = None, include_initial: bool = False
) -> Tensor:
    """The running product along `axis`, with a one in front on request."""
    return _cumulative(pd_op.cumprod, x, axis, dtype, include_initial)


@array_function
def diff(
    x: Tensor, /, n: int = 1, axis: int = -1, *, prepend: Tensor = None, append: Tensor = None
) -> Tensor:
    """The differences of neighbours along `axis`, taken `n` times, of `x` and the given ends."""
    x = as_tensor(x)
    axis = normalise_axis(axis, x.ndim)
    if n < 0:
        raise Error(f"the order of a difference cannot be {n}")
    if n and (prepend is not None or append is not None):
        parts = [as_tensor(part) for part in (prepend, x, append) if part is not None]
        edge = pd_op.any(x, axis, keepdims=True)  # for its shape, which an empty axis has too
        x = pd_op.concat([p if p.ndim else pd_op.expand_as(p, edge) for p in parts], axis)
    difference = pd_op.not_equal if x.dtype == BOOL else pd_op.subtract
    for _ in range(n):
        x = difference(x[along(axis, slice(1, None))], x[along(axis, slice(-1))])
    return x
