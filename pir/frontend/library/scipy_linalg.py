"""The functions of `scipy.linalg` that differ from those of `pir.linalg`."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from pir.core.building.operands import as_strong, as_tensor
from pir.core.building.value import Tensor
from pir.core.diagnostics.errors import Error
from pir.core.ir.types import real_dtype
from pir.dialects import pd_op
from pir.dialects.pd_op.elementwise.complex_numbers import conjugate
from pir.dialects.pd_op.linalg.matrices import adjoint, hermitian_from_lower, is_diagonal
from pir.dialects.pd_op.shape.dynamic_shapes import (
    expand_to,
    size_of,
    sizes_of,
)
from pir.dialects.pd_op.support.promotion import (
    convert,
    promote,
)
from pir.dialects.pd_op.support.shape_rules import (
    static_size,
)
from pir.frontend.array_api import linalg
from pir.frontend.array_api.linalg.decompositions import rounding_level
from pir.frontend.array_api.linalg.systems import as_matrix

__all__ = [
    "block_diag", "cholesky", "circulant", "eigh", "eigvalsh", "inv", "lstsq", "lu", "pinv", "qr",
    "solve", "toeplitz",
]  # fmt: skip


def cholesky(a: Tensor, lower: bool = False) -> Tensor:
    return linalg.cholesky(a, upper=not lower)


def solve(
    a: Tensor, b: Tensor, lower: bool = False, assume_a: Any = None, transposed: bool = False
) -> Tensor:
    a = as_tensor(a)
    if assume_a in ("pos", "positive definite"):
        return linalg.cho_solve(
            linalg.cho_factor(a.mT if transposed else a, lower != transposed), b
        )
    if assume_a in ("lower triangular", "upper triangular"):
        return linalg.solve_triangular(a, b, int(transposed), assume_a.startswith("lower"))
    if assume_a in ("her", "hermitian"):
        a = hermitian_from_lower(a if lower else adjoint(a))
    elif assume_a in ("sym", "symmetric"):
        a = pd_op.tril(half := a if lower else a.mT) + pd_op.tril(half, -1).mT
    elif assume_a in ("diagonal", "tridiagonal"):
        width = int(assume_a == "tridiagonal")
        a = pd_op.tril(pd_op.triu(a, -width), width)
    elif assume_a not in (None, "gen", "general", "banded"):
        raise Error(f"there is no structure {assume_a!r}", hint="leave assume_a out")
    return linalg.solve(a.mT if transposed else a, b)


def inv(a: Tensor, assume_a: Any = None, lower: bool = False) -> Tensor:
    return solve(a := as_matrix(a), convert(is_diagonal(a), a.dtype), lower, assume_a)


def lu(a: Tensor, permute_l: bool = False) -> tuple[Tensor, ...]:
    factors, pivots = linalg.lu_factor(a)
    identity = convert(is_diagonal(factors), real_dtype(factors.dtype))
    lower, upper = pd_op.tril(factors, -1) + identity, pd_op.triu(factors)
    if permute_l:
        return pd_op.swap_rows(lower, pivots, reverse=True), upper
    return pd_op.swap_rows(identity, pivots, reverse=True), lower, upper


def eigh(
    a: Tensor,
    b: Tensor = None,
    lower: bool = True,
    eigvals_only: bool = False,
    subset_by_index: Any = None,
) -> Any:
    a = as_tensor(a) if lower else adjoint(as_tensor(a))
    if b is not None:  # reduce it to an ordinary problem
        factor = linalg.cholesky(b if lower else adjoint(as_tensor(b)))
        divide = partial(linalg.solve_triangular, factor, lower=True)
        a = divide(adjoint(divide(hermitian_from_lower(a))))
    first, last = (0, None) if subset_by_index is None else np.add(subset_by_index, (0, 1))
    if last is not None and not 0 <= first < last <= static_size(a, -1):
        raise Error(f"subset_by_index={subset_by_index} is no range of the eigenvalues")
    if eigvals_only:
        return linalg.eigvalsh(a)[..., first:last]
    values, vectors = (x[..., first:last] for x in linalg.eigh(a))
    return values, vectors if b is None else divide(vectors, trans="C")


def eigvalsh(
    a: Tensor, b: Tensor = None, lower: bool = True, subset_by_index: Any = None
) -> Tensor:
    return eigh(a, b, lower, True, subset_by_index)


def qr(a: Tensor, mode: str = "full") -> tuple[Tensor, ...]:
    if mode not in ("full", "economic", "r"):
        raise Error(f'mode must be "full", "economic" or "r", not {mode!r}')
    q, r = linalg.qr(a, "reduced" if mode == "economic" else "complete")
    return (r,) if mode == "r" else (q, r)


def lstsq(a: Tensor, b: Tensor, cond: Tensor = None) -> tuple[Tensor, ...]:
    x, squares, rank, values = linalg.lstsq(a, b, -1 if cond is None else cond)
    is_number = np.ndim(b) == 1 and squares.shape != (0,)
    return x, pd_op.sum(squares) if is_number else squares, pd_op.cast(rank, int), values


def pinv(a: Tensor, atol: Tensor = None, rtol: Tensor = None, return_rank: bool = False) -> Any:
    rtol = rounding_level(a := as_matrix(a)) if rtol is None else rtol
    if atol is not None:
        rtol = rtol + atol / pd_op.where((top := pd_op.peak(pd_op.svd(a).S, -1)) > 0, top, 1)
    inverse = linalg.pinv(a, rtol=rtol)
    return (inverse, linalg.matrix_rank(a, rtol=rtol)) if return_rank else inverse


def block_diag(*arrs: Tensor) -> Tensor:
    blocks = [np.atleast_2d(x) for x in promote(*map(as_strong, arrs))]
    ends = np.cumsum([0, *(static_size(x, -1) for x in blocks)]).tolist()
    rows = [
        pd_op.pad(x, [(0, 0)] * (x.ndim - 1) + [(start, ends[-1] - stop)])
        for x, (start, stop) in zip(blocks, pairwise(ends))
    ]
    return _joined(rows, -2)


def _joined(parts: Sequence[Tensor], axis: int) -> Tensor:
    """Along a negative `axis`. Those ahead of it are a batch, and broadcast."""
    batch = np.broadcast_shapes(*([static_size(x, k) for k in range(x.ndim + axis)] for x in parts))
    return pd_op.concat([expand_to(x, [*batch, *sizes_of(x)[axis:]]) for x in parts], axis)


def toeplitz(c: Tensor, r: Tensor = None) -> Tensor:
    c = np.atleast_1d(as_strong(c))
    r = conjugate(c) if r is None else np.atleast_1d(as_strong(r))
    rows, columns = pd_op.arange(size_of(c, -1)), pd_op.arange(size_of(r, -1))
    return _joined([c, r[..., :0:-1]], -1)[..., rows[:, None] - columns]


def circulant(c: Tensor) -> Tensor:
    return toeplitz(c, np.roll(np.atleast_1d(c)[..., ::-1], 1, -1))
