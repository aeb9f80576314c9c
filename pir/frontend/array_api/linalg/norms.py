"""Norms of vectors and matrices."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from pir.core.building.operands import as_tensor
from pir.core.building.transactions import array_function
from pir.core.building.value import Tensor
from pir.core.diagnostics.errors import Error
from pir.core.ir.types import (
    BOOL,
)
from pir.dialects import pd_op
from pir.dialects.pd_op.linalg.linear_systems import solve_factored
from pir.dialects.pd_op.linalg.matrices import diagonal_of, is_diagonal
from pir.dialects.pd_op.support.promotion import (
    convert,
    floating,
)
from pir.dialects.pd_op.support.shape_rules import (
    normalise_axes,
)
from pir.frontend.array_api.linalg.decompositions import svdvals
from pir.frontend.array_api.linalg.systems import as_matrix, lu_factor
from pir.frontend.array_api.manipulation import moveaxis

__all__ = [
    "cond", "matrix_norm", "norm", "vector_norm",
]  # fmt: skip


@array_function
def vector_norm(
    x: Tensor, /, axis: Any = None, *, keepdims: bool = False, ord: float = 2
) -> Tensor:
    """`sum(abs(x) ** ord) ** (1 / ord)` over `axis`. At zero, its gradient is zero.

    An `ord` of 0 counts the elements that are not zero, and an infinite one picks an extreme.
    """
    x = floating(as_tensor(x))
    x = abs(x) if x.dtype.kind == "c" else x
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
def matrix_norm(x: Tensor, /, *, keepdims: bool = False, ord: Any = "fro") -> Tensor:
    """`ord` is "fro", "nuc", or 1, 2 or inf. A negative one picks the least, not the greatest."""
    if (x := floating(as_tensor(x))).ndim < 2:
        raise Error(f"expected a matrix or a batch of them, not shape {list(x.shape)}")
    if ord in ("fro", "f"):
        found = vector_norm(x, (-2, -1))
    elif ord == "nuc":
        found = pd_op.sum(svdvals(x), -1)
    elif ord in (1, -1, 2, -2, math.inf, -math.inf):
        lines = svdvals(x) if abs(ord) == 2 else pd_op.sum(abs(x), -2 if abs(ord) == 1 else -1)
        found = vector_norm(lines, -1, ord=math.copysign(math.inf, ord))
    else:
        raise Error(f"there is no matrix norm of order {ord!r}", hint="see vector_norm")
    return found[..., None, None] if keepdims else found


@array_function
def norm(x: Tensor, /, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Tensor:
    """`vector_norm` over one axis, or `matrix_norm` over two."""
    axes = normalise_axes(axis, (x := as_tensor(x)).ndim)
    if ord is None or len(axes) == 1:
        return vector_norm(x, axis, keepdims=keepdims, ord=2 if ord is None else ord)
    if len(axes) != 2:
        raise Error(f"there is no norm of order {ord!r} over {len(axes)} axes")
    found = matrix_norm(moveaxis(x, axes, (-2, -1)), ord=ord)
    return pd_op.unsqueeze(found, axes) if keepdims else found


@array_function
def cond(x: Tensor, /, p: Any = None) -> Tensor:
    """The condition number in the norm `p`, by default 2."""
    if p not in (None, 2, -2):
        factored = lu_factor(x := as_matrix(x))
        identity = convert(is_diagonal(x), x.dtype)
        found = matrix_norm(x, ord=p) * matrix_norm(solve_factored(factored, identity), ord=p)
        return pd_op.where(pd_op.any(diagonal_of(factored[0]) == 0, -1), np.inf, found)
    greatest, least = (values := svdvals(x))[..., 0], values[..., -1]
    return least / greatest if p == -2 else pd_op.where(least == 0, np.inf, greatest / least)
