"""Diagonals, products and powers of matrices."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from pir.core.building.operands import as_tensor
from pir.core.building.transactions import array_function
from pir.core.building.value import Tensor
from pir.core.diagnostics.errors import Error
from pir.core.ir.types import (
    INT64,
)
from pir.dialects import pd_op
from pir.dialects.pd_op.control.loops import count_up
from pir.dialects.pd_op.linalg.linear_systems import solve_factored
from pir.dialects.pd_op.linalg.matrices import LinAlgError, is_diagonal
from pir.dialects.pd_op.support.promotion import (
    convert,
)
from pir.dialects.pd_op.support.shape_rules import (
    sizes_agree,
    static_size,
)
from pir.frontend.array_api import products
from pir.frontend.array_api.linalg.norms import matrix_norm
from pir.frontend.array_api.linalg.systems import as_matrix, inv
from pir.frontend.array_api.manipulation import moveaxis

__all__ = [
    "cross", "diagonal", "expm", "matrix_power", "multi_dot", "trace",
]  # fmt: skip

# The Padé approximant of degree 13, and the norm up to which it is exact in float64.
_PADE = [math.comb(13, k) / math.perm(26, k) for k in range(14)]
_MAX_NORM = 5.37


def diagonal(x: Tensor, /, *, offset: int = 0) -> Tensor:
    """The diagonal of each matrix. A positive `offset` is above the main one."""
    return products.diagonal(x, offset, -2, -1)


@array_function
def trace(x: Tensor, /, *, offset: int = 0, dtype: Any = None) -> Tensor:
    """The sum of the diagonal of each matrix."""
    return pd_op.sum(diagonal(x, offset=offset), -1, dtype=dtype)


@array_function
def cross(x1: Tensor, x2: Tensor, /, *, axis: int = -1) -> Tensor:
    """The cross products of the vectors of size 3 along `axis`."""
    a, b = moveaxis(x1, axis, -1), moveaxis(x2, axis, -1)
    if (sizes := (static_size(a, -1), static_size(b, -1))) != (3, 3):
        raise Error(f"the vectors must have size 3, not {sizes[0]} and {sizes[1]}")
    parts = [a[..., i] * b[..., j] - a[..., j] * b[..., i] for i, j in ((1, 2), (2, 0), (0, 1))]
    return pd_op.stack(parts, axis)


@array_function
def multi_dot(arrays: Sequence[Tensor], /) -> Tensor:
    """The product of them all. Each step takes the pair that gives the smallest result."""
    factors = list(map(as_tensor, arrays))
    while len(factors) > 1:
        sizes = [math.prod(x.shape[:-1] + y.shape[1:]) for x, y in pairwise(factors)]
        k = sizes.index(min(sizes))
        factors[k : k + 2] = [factors[k] @ factors[k + 1]]
    return factors[0]


@array_function
def matrix_power(x: Tensor, n: int, /) -> Tensor:
    """`x @ x @ ...`, `n` times. A negative `n` takes powers of the inverse."""
    x, n = as_tensor(x), operator.index(n)
    if x.ndim < 2 or not sizes_agree(*x.shape[-2:]):
        raise LinAlgError(f"expected a square matrix or a batch of them, not shape {list(x.shape)}")
    if n < 0:
        return matrix_power(inv(x), -n)
    if n < 2:
        x = pd_op.check_sizes(x, moveaxis(x, -1, -2), -1, "expected a square matrix")
        return pd_op.assign(x if n else pd_op.expand_as(convert(is_diagonal(x), x.dtype), x))
    even = matrix_power(x @ x, n // 2)
    return even @ x if n % 2 else even


@array_function
def expm(x: Tensor, /) -> Tensor:
    """The matrix exponential, by scaling and squaring."""
    x, c = as_matrix(x), _PADE
    identity, square = convert(is_diagonal(x), x.dtype), x @ x
    # The norm of a power can be far smaller than that of `x`, which would scale too much.
    size = matrix_norm(pd_op.stop_gradient(square), ord=1, keepdims=True) ** 0.5
    count = pd_op.where(np.isfinite(size), np.maximum(np.ceil(np.log2(size / _MAX_NORM)), 0), 0)
    x, x2 = x * np.exp2(-count), square * np.exp2(-2 * count)
    x6 = (x4 := x2 @ x2) @ x2

    def every_other(k: int) -> Tensor:
        high = x6 @ (c[k + 12] * x6 + c[k + 10] * x4 + c[k + 8] * x2)
        return high + c[k + 6] * x6 + c[k + 4] * x4 + c[k + 2] * x2 + c[k] * identity

    def squared(done: Tensor, power: Tensor) -> list[Tensor]:
        return [pd_op.where(done < count, power @ power, power)]

    even, odd = every_other(0), x @ every_other(1)
    root = solve_factored(pd_op.lu(even - odd), even + odd)
    return count_up(convert(np.maximum(pd_op.peak(count), 0), INT64), squared, [root])[0]
