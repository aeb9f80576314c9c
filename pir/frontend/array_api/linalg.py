"""Linear algebra. Matrices lie in the last two axes, and the axes before them are a batch."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from pir.core.building.operands import as_tensor
from pir.core.building.transactions import array_function
from pir.core.building.value import Tensor
from pir.core.diagnostics.errors import Error
from pir.core.diagnostics.tracebacks import publish
from pir.core.ir.types import BOOL
from pir.dialects import pd_op
from pir.dialects.pd_op.linalg.linear_systems import LinAlgError
from pir.dialects.pd_op.shape.ranges import coordinates
from pir.dialects.pd_op.support.promotion import floating
from pir.dialects.pd_op.support.shape_rules import normalise_axes
from pir.frontend.array_api import products
from pir.frontend.array_api.manipulation import matrix_transpose
from pir.frontend.array_api.products import matmul, outer, tensordot, vecdot

__all__ = [
    "LinAlgError", "cholesky", "diagonal", "inv", "matmul", "matrix_transpose", "norm", "outer",
    "solve", "tensordot", "trace", "vecdot", "vector_norm",
]  # fmt: skip


@array_function
def solve(x1: Tensor, x2: Tensor, /) -> Tensor:
    """The `x` with `x1 @ x == x2`, for a vector `x2` or matrices. A singular `x1` is an error."""
    return pd_op.solve(floating(as_tensor(x1)), floating(as_tensor(x2)))


@array_function
def inv(x: Tensor, /) -> Tensor:
    """The inverse. Where it would be multiplied by something, `solve` is more accurate."""
    x = as_tensor(x)
    if x.ndim < 2:
        raise Error(f"expected a square matrix or a batch of them, not shape {list(x.shape)}")
    return pd_op.solve(x, coordinates(x, -2) == coordinates(x, -1))


@array_function
def cholesky(x: Tensor, /, *, upper: bool = False) -> Tensor:
    """The lower triangle `l` with `l @ l.mT == x`, or its transpose. Only that triangle is read."""
    return pd_op.cholesky(matrix_transpose(x)).mT if upper else pd_op.cholesky(x)


def diagonal(x: Tensor, /, *, offset: int = 0) -> Tensor:
    """The diagonal of each matrix. A positive `offset` is above the main one."""
    return products.diagonal(x, offset, -2, -1)


@array_function
def trace(x: Tensor, /, *, offset: int = 0, dtype: Any = None) -> Tensor:
    """The sum of the diagonal of each matrix."""
    return pd_op.sum(diagonal(x, offset=offset), -1, dtype=dtype)


@array_function
def vector_norm(
    x: Tensor, /, axis: Any = None, *, keepdims: bool = False, ord: float = 2
) -> Tensor:
    """`sum(abs(x) ** ord) ** (1 / ord)` over `axis`. At zero, its gradient is zero.

    An `ord` of 0 counts the elements that are not zero, and an infinite one picks an extreme.
    """
    x = floating(as_tensor(x))
    if not isinstance(ord, int | float | np.number):
        raise Error(f"the order of a vector norm is a number, not {ord!r}")
    ord = float(ord)
    if ord == math.inf and any(x.shape[k] == 0 for k in normalise_axes(axis, x.ndim)):
        ord = 1.0  # the norm of an empty vector is zero
    if math.isinf(ord):
        return (pd_op.max if ord > 0 else pd_op.min)(abs(x), axis, keepdims)
    if ord in (0, 1):
        return pd_op.sum(abs(x) if ord else pd_op.cast(x, BOOL), axis, keepdims, dtype=x.dtype)
    return pd_op.p_norm(x, axis, keepdims, order=ord)


@array_function
def norm(x: Tensor, /, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Tensor:
    """`numpy.linalg.norm`, for any norm of a vector and the Frobenius norm of a matrix."""
    x = as_tensor(x)
    if ord not in (None, "fro") and len(normalise_axes(axis, x.ndim)) != 1:
        raise Error(f"there is no matrix norm of order {ord!r}", hint="see vector_norm")
    return vector_norm(x, axis, keepdims=keepdims, ord=2 if ord in (None, "fro") else ord)


publish(globals())
