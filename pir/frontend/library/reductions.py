"""Reductions with a mask, a start or weights, those that skip NaN, and covariances."""

from __future__ import annotations

import builtins
import operator
from collections.abc import Callable
from functools import reduce, wraps
from typing import Any

import numpy as np

from pir.core.building.operands import as_tensor
from pir.core.building.value import Tensor
from pir.core.diagnostics.errors import Error
from pir.core.ir.types import (
    BOOL,
    FLOAT64,
    as_dtype,
    real_dtype,
)
from pir.dialects import pd_op
from pir.dialects.pd_op.elementwise.complex_numbers import conjugate, real_part
from pir.dialects.pd_op.elementwise.logic import require
from pir.dialects.pd_op.linalg.matrices import adjoint, diagonal_of
from pir.dialects.pd_op.support.promotion import (
    as_operand,
    convert,
    floating,
    promote,
    widened,
)
from pir.dialects.pd_op.support.shape_rules import (
    normalise_axes,
    static_size,
)

__all__ = [
    "all", "amax", "amin", "any", "average", "corrcoef", "cov", "max", "mean", "min",
    "nanargmax", "nanargmin", "nancumprod", "nancumsum", "nanmax", "nanmean", "nanmin", "nanprod",
    "nanstd", "nansum", "nanvar", "prod", "ptp", "std", "sum", "var",
]  # fmt: skip


def _selected(a: Tensor, where: Tensor, identity: Any) -> Tensor:
    """The mask may broadcast, but `a` may not."""
    return a if where is True else pd_op.where(pd_op.expand_as(where, a), a, identity)


def _masked(op: Any) -> Callable[..., Tensor]:
    """`op`, with NumPy's `initial` and `where`."""

    def reduction(
        a: Tensor,
        axis: Any = None,
        dtype: Any = None,
        keepdims: bool = False,
        initial: Tensor = None,
        where: Tensor = True,
    ) -> Tensor:
        a = as_tensor(a)
        a = convert(a, op.operand_dtype(a.dtype) if dtype is None else as_dtype(dtype))
        a = _selected(a, where, op.identity(a.dtype))
        if initial is None:
            return op(a, axis, keepdims, dtype=a.dtype)
        axes = normalise_axes(axis, a.ndim)
        if op in (pd_op.max, pd_op.min) and not builtins.all(a.shape[k] > 0 for k in axes):
            widths = [(0, int(k in axes)) for k in range(a.ndim)]
            a = pd_op.pad(a, widths, constant_values=op.identity(a.dtype))
        total = op(a, axis, keepdims, dtype=a.dtype)
        return op.combine(total, convert(as_operand(initial), a.dtype))

    reduction.__name__ = op.name.removeprefix("pd_op.")
    return reduction


sum = _masked(pd_op.sum)
prod = _masked(pd_op.prod)
max = _masked(pd_op.max)
min = _masked(pd_op.min)
amax = max
amin = min


def all(a: Tensor, axis: Any = None, keepdims: bool = False, where: Tensor = True) -> Tensor:
    a = _selected(pd_op.cast(a, BOOL), where, True)
    return pd_op.all(a, axis, keepdims)


def any(a: Tensor, axis: Any = None, keepdims: bool = False, where: Tensor = True) -> Tensor:
    a = _selected(pd_op.cast(a, BOOL), where, False)
    return pd_op.any(a, axis, keepdims)


def _count(a: Tensor, axis: Any, keepdims: bool, where: Tensor) -> Tensor:
    return convert(pd_op.sum(pd_op.expand_as(where, a), axis, keepdims), real_dtype(a.dtype))


def mean(
    a: Tensor, axis: Any = None, dtype: Any = None, keepdims: bool = False, where: Tensor = True
) -> Tensor:
    if where is True:
        return pd_op.mean(a, axis, keepdims, dtype=dtype)
    a = floating(as_tensor(a)) if dtype is None else pd_op.cast(a, dtype)
    total = sum(widened(a), axis, keepdims=keepdims, where=where)
    return convert(total / _count(widened(a), axis, keepdims, where), a.dtype)


def var(
    a: Tensor,
    axis: Any = None,
    dtype: Any = None,
    correction: float = 0,
    keepdims: bool = False,
    where: Tensor = True,
) -> Tensor:
    a = floating(as_tensor(a)) if dtype is None else pd_op.cast(a, dtype)
    if where is True:
        return pd_op.var(a, axis, correction=correction, keepdims=keepdims)
    a, dtype = widened(a), real_dtype(a.dtype)
    deviations = a - mean(a, axis, keepdims=True, where=where)
    squares = sum(real_part(deviations * conjugate(deviations)), axis, None, keepdims, where=where)
    freedom = _count(a, axis, keepdims, where) - correction
    return convert(pd_op.where(freedom > 0, squares / freedom, np.nan), dtype)


def std(
    a: Tensor,
    axis: Any = None,
    dtype: Any = None,
    correction: float = 0,
    keepdims: bool = False,
    where: Tensor = True,
) -> Tensor:
    if where is not True:
        return np.sqrt(var(a, axis, dtype, correction, keepdims, where))
    a = a if dtype is None else pd_op.cast(a, dtype)
    return pd_op.std(a, axis, correction=correction, keepdims=keepdims)


def _skipping_nan(reduction: Callable[..., Tensor]) -> Callable[..., Tensor]:
    @wraps(reduction, assigned=())
    def skipping(a: Tensor, *args: Any, where: Tensor = True, **options: Any) -> Tensor:
        return reduction(a := as_tensor(a), *args, where=_selected(a == a, where, False), **options)

    skipping.__name__ = f"nan{reduction.__name__}"
    return skipping


nansum = _skipping_nan(sum)
nanprod = _skipping_nan(prod)
nanmean = _skipping_nan(mean)
nanvar = _skipping_nan(var)
nanstd = _skipping_nan(std)


def _nan_extreme(reduction: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def extreme(
        a: Tensor,
        axis: Any = None,
        keepdims: bool = False,
        initial: Tensor = None,
        where: Tensor = True,
    ) -> Tensor:
        is_taken = _selected((a := as_tensor(a)) == a, where, False)
        found = reduction(a, axis, None, keepdims, initial, is_taken)
        if initial is not None or a.dtype.kind not in "fc":
            return found
        return pd_op.where(pd_op.any(is_taken, axis, keepdims), found, np.nan)

    extreme.__name__ = f"nan{reduction.__name__}"
    return extreme


nanmax = _nan_extreme(max)
nanmin = _nan_extreme(min)


def _nan_position(op: Any, a: Tensor, axis: Any, keepdims: bool) -> Tensor:
    require(pd_op.any((a := as_tensor(a)) == a, axis), "all elements along the axis are NaN")
    return op(pd_op.where(a == a, a, op.extreme.identity(a.dtype)), axis, keepdims=keepdims)


def nanargmax(a: Tensor, axis: int | None = None, keepdims: bool = False) -> Tensor:
    return _nan_position(pd_op.argmax, a, axis, keepdims)


def nanargmin(a: Tensor, axis: int | None = None, keepdims: bool = False) -> Tensor:
    return _nan_position(pd_op.argmin, a, axis, keepdims)


def nancumsum(a: Tensor, axis: int | None = None, dtype: Any = None) -> Tensor:
    return pd_op.cumsum(pd_op.where((a := as_tensor(a)) == a, a, False), axis, dtype=dtype)


def nancumprod(a: Tensor, axis: int | None = None, dtype: Any = None) -> Tensor:
    return pd_op.cumprod(pd_op.where((a := as_tensor(a)) == a, a, True), axis, dtype=dtype)


def ptp(a: Tensor, axis: Any = None, keepdims: bool = False) -> Tensor:
    return pd_op.max(a, axis, keepdims) - pd_op.min(a, axis, keepdims)


def average(
    a: Tensor,
    axis: Any = None,
    weights: Tensor = None,
    returned: bool = False,
    keepdims: bool = False,
) -> Any:
    axes = normalise_axes(axis, (a := as_tensor(a)).ndim)
    if weights is None:
        found = pd_op.mean(a, axis, keepdims)
        total = convert(pd_op.numel(a, axes), found.dtype)
    else:
        a, weights = map(floating, promote(a, as_tensor(weights)))
        if weights.ndim != a.ndim:  # they have a size for each of the axes
            others = [k for k in range(a.ndim) if k not in axes]
            weights = pd_op.unsqueeze(weights.transpose(np.argsort(axes).tolist()), others)
        weights = pd_op.check_sizes(weights, a, axes, "there must be a weight for each element")
        total = pd_op.sum(weights, axes, keepdims)
        require(total != 0, "the weights sum to zero")
        found = pd_op.sum(a * weights, axes, keepdims) / total
    return (found, pd_op.expand_as(total, found)) if returned else found


def cov(
    m: Tensor,
    y: Tensor = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: Tensor = None,
    aweights: Tensor = None,
    dtype: Any = None,
) -> Tensor:
    given = [as_tensor(x) for x in (m, y) if x is not None]
    if builtins.any(x.ndim > 2 for x in given):
        raise Error("it takes vectors or matrices")
    x = pd_op.concat([x.T if x.ndim == 2 and not rowvar else np.atleast_2d(x) for x in given])
    x = convert(x, np.promote_types(x.dtype, FLOAT64) if dtype is None else as_dtype(dtype))
    weights = [as_tensor(w) for w in (fweights, aweights) if w is not None]
    weight = reduce(operator.mul, weights) if weights else None
    for each in weights:
        require(each >= 0, "a weight is negative")
    total = convert(pd_op.numel(x, 1) if weight is None else pd_op.sum(weight), real_dtype(x.dtype))
    centre, ddof = average(x, 1, weight, keepdims=True), int(not bias) if ddof is None else ddof
    lost = ddof if aweights is None else ddof * pd_op.sum(weight * aweights) / total
    x = x - centre
    products = (x if weight is None else x * weight) @ adjoint(x) / np.maximum(total - lost, 0)
    return products[0, 0] if static_size(x, 0) == 1 else products


def corrcoef(x: Tensor, y: Tensor = None, rowvar: bool = True, dtype: Any = None) -> Tensor:
    if not (c := cov(x, y, rowvar, dtype=dtype)).ndim:
        return c / c
    spread = np.sqrt(real_part(diagonal_of(c)))
    c = c / spread[:, None] / spread
    return c if c.dtype.kind == "c" else np.clip(c, -1, 1)
