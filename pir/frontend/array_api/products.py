"""Products and diagonals."""

from __future__ import annotations

import operator
from string import ascii_letters
from typing import Any

import numpy as np

from pir.core.building.counterparts import COUNTERPARTS, is_sparse
from pir.core.building.operands import as_strong, as_tensor
from pir.core.building.transactions import array_function
from pir.core.building.value import Tensor
from pir.core.diagnostics.errors import Error
from pir.core.ir.types import DYNAMIC
from pir.dialects import pd_op
from pir.dialects.pd_op.elementwise.complex_numbers import conjugate
from pir.dialects.pd_op.support.shape_rules import normalise_axes, sizes_agree
from pir.frontend.array_api.manipulation import moveaxis, ravel

__all__ = ["diag", "diagonal", "dot", "einsum", "matmul", "outer", "tensordot", "vecdot"]


def matmul(x1: Tensor, x2: Tensor, /) -> Tensor:
    """`x1 @ x2`: leading axes broadcast, and a vector is a row on the left, else a column."""
    if is_sparse(x1) or is_sparse(x2):
        return COUNTERPARTS["scipy.sparse.matmul"](x1, x2)
    return pd_op.matmul(x1, x2)


@array_function
def einsum(subscripts: str, /, *operands: Tensor, optimize: Any = True) -> Tensor:
    """Einstein summation, such as "bij,bjk->bik". It is always done as a chain of matmuls."""
    return pd_op.einsum(subscripts, *map(as_strong, operands))


def _with_same_size(x1: Tensor, i: int, x2: Tensor, j: int) -> Tensor:
    """`x1`, once its axis `i` is checked against axis `j` of `x2`, so that neither broadcasts."""
    first, second = x1.shape[i], x2.shape[j]
    if not sizes_agree(first, second):
        raise Error(f"axes of sizes {first} and {second} cannot be summed over together")
    if DYNAMIC not in (first, second):
        return x1
    x1, x2 = moveaxis(x1, i, 0), moveaxis(x2, j, 0)
    return moveaxis(pd_op.check_sizes(x1, x2, 0, "the vectors differ in size"), 0, i)


@array_function
def tensordot(x1: Tensor, x2: Tensor, /, axes: Any = 2) -> Tensor:
    """The products summed over pairs of axes: the last `axes` of `x1` with the first of `x2`.

    `axes` may also be two lists, one for each operand.
    """
    x1, x2 = as_strong(x1), as_strong(x2)
    axes1, axes2 = axes if np.iterable(axes) else (range(-axes, 0), range(axes))
    axes1, axes2 = normalise_axes(axes1, x1.ndim), normalise_axes(axes2, x2.ndim)
    if len(axes1) != len(axes2):
        raise Error("axes must name equally many axes of both operands")
    left, right = ascii_letters[: x1.ndim], list(ascii_letters[x1.ndim :][: x2.ndim])
    for i, j in zip(axes1, axes2):
        x1 = _with_same_size(x1, i, x2, j)
        right[j] = left[i]
    kept = [label for label in (*left, *right) if (label in left) != (label in right)]
    return pd_op.einsum(f"{left},{''.join(right)}->{''.join(kept)}", x1, x2)


@array_function
def vecdot(x1: Tensor, x2: Tensor, /, *, axis: int = -1) -> Tensor:
    """The dot products of the vectors along `axis`, with `x1` conjugated. Other axes broadcast."""
    x1, x2 = moveaxis(x1, axis, -1), moveaxis(x2, axis, -1)
    products = pd_op.multiply(conjugate(_with_same_size(x1, -1, x2, -1)), x2)
    return pd_op.sum(products, -1, dtype=products.dtype)


@array_function
def dot(x1: Tensor, x2: Tensor, /) -> Tensor:
    """`numpy.dot`: a product with a scalar, or a sum over the last axis of `x1`."""
    x1, x2 = as_strong(x1), as_strong(x2)
    if not (x1.ndim and x2.ndim):
        return pd_op.multiply(x1, x2)
    return matmul(x1, x2) if x2.ndim <= 2 else tensordot(x1, x2, (-1, -2))


@array_function
def outer(x1: Tensor, x2: Tensor, /) -> Tensor:
    """The matrix of all products of an element of `x1` and one of `x2`."""
    return pd_op.multiply(ravel(x1)[:, None], ravel(x2))


@array_function
def diagonal(x: Tensor, /, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """The diagonal of two axes, as the last axis. A positive `offset` is above the main one."""
    x, offset = moveaxis(x, (axis1, axis2), (-2, -1)), operator.index(offset)
    x = x[..., max(-offset, 0) :, max(offset, 0) :]
    steps = pd_op.arange(pd_op.minimum(pd_op.numel(x, -2), pd_op.numel(x, -1)))
    return x[..., steps, steps]


@array_function
def diag(x: Tensor, /, k: int = 0) -> Tensor:
    """The `k`-th diagonal of a matrix, or the matrix that has a vector there."""
    x, k = as_tensor(x), operator.index(k)
    if x.ndim == 2:
        return diagonal(x, k)
    if x.ndim != 1:
        raise Error(f"expected a vector or a matrix, not shape {list(x.shape)}")
    columns = pd_op.pad(x, (max(k, 0), max(-k, 0))) if k else x
    steps = pd_op.arange(pd_op.numel(columns))
    return pd_op.where(steps[:, None] + k == steps, columns, False)
