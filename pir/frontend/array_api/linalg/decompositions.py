"""Eigenvalues, singular values and QR, and what follows from them."""

from __future__ import annotations

from typing import Any

import numpy as np

from pir.core.building.operands import as_tensor
from pir.core.building.transactions import array_function
from pir.core.building.value import Tensor
from pir.core.diagnostics.errors import Error
from pir.core.ir.types import (
    INT32,
    INT64,
    real_dtype,
)
from pir.dialects import pd_op
from pir.dialects.pd_op.linalg.matrices import LinAlgError, adjoint, hermitian_from_lower
from pir.dialects.pd_op.shape.dynamic_shapes import (
    size_of,
)
from pir.dialects.pd_op.support.promotion import (
    as_operand,
    convert,
    floating,
    promote,
)
from pir.dialects.pd_op.support.shape_rules import (
    static_size,
)
from pir.frontend.array_api.linalg.systems import as_matrix

__all__ = [
    "eig", "eigh", "eigvals", "eigvalsh", "lstsq", "matrix_rank", "pinv", "qr", "svd", "svdvals",
]  # fmt: skip


def _lower_triangle(x: Tensor, uplo: str) -> Tensor:
    if uplo.upper() not in ("L", "U"):
        raise Error(f'UPLO must be "L" or "U", not {uplo!r}')
    return as_matrix(x) if uplo.upper() == "L" else adjoint(as_matrix(x))


def _mirrored(x: Tensor, hermitian: bool) -> Tensor:
    x = as_matrix(x)
    return hermitian_from_lower(x) if hermitian else x


@array_function
def eig(x: Tensor, /) -> Any:
    """The `eigenvalues` and `eigenvectors` of a square matrix. Both are always complex."""
    return pd_op.eig(as_matrix(x))


@array_function
def eigvals(x: Tensor, /) -> Tensor:
    """The eigenvalues that `eig` gives."""
    return eig(x).eigenvalues


@array_function
def eigh(x: Tensor, /, UPLO: str = "L") -> Any:
    """The ascending `eigenvalues` and the `eigenvectors` of a Hermitian matrix, from a triangle."""
    return pd_op.eigh(_lower_triangle(x, UPLO))


@array_function
def eigvalsh(x: Tensor, /, UPLO: str = "L") -> Tensor:
    """The eigenvalues that `eigh` gives."""
    return pd_op.eigvalsh(_lower_triangle(x, UPLO))


@array_function
def svd(
    x: Tensor, /, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> Any:
    """`U`, the descending singular values `S`, and `Vh`. Without `compute_uv`, only `S`."""
    x = _mirrored(x, hermitian)
    return pd_op.svd(x, full_matrices=bool(full_matrices)) if compute_uv else pd_op.svdvals(x)


def svdvals(x: Tensor, /) -> Tensor:
    """The singular values, in descending order."""
    return svd(x, compute_uv=False)


@array_function
def qr(x: Tensor, /, mode: str = "reduced") -> Any:
    """`Q` and `R`. `mode` is "reduced", "complete", or "r" for `R` alone."""
    if mode not in ("reduced", "complete", "r"):
        raise Error(f'mode must be "reduced", "complete" or "r", not {mode!r}')
    both = pd_op.qr(as_matrix(x), complete=mode == "complete")
    return both.R if mode == "r" else both


def rounding_level(x: Tensor) -> float:
    return max(static_size(x, -2), static_size(x, -1)) * float(np.finfo(x.dtype).eps)


@array_function
def pinv(
    x: Tensor, /, rcond: Tensor = None, hermitian: bool = False, *, rtol: Tensor = 1e-15
) -> Tensor:
    """The pseudo-inverse, without the singular values up to `rtol` times the greatest.

    An `rtol` of None is the level of rounding errors. `rcond` is another name for it.
    """
    x, rtol = _mirrored(x, hermitian), rtol if rcond is None else rcond
    rtol = rounding_level(x) if rtol is None else rtol
    return pd_op.pinv(x, convert(as_operand(rtol), real_dtype(x.dtype)))


@array_function
def matrix_rank(
    x: Tensor, /, tol: Tensor = None, hermitian: bool = False, *, rtol: Tensor = None
) -> Tensor:
    """How many singular values exceed `tol`, or else `rtol` times the greatest."""
    if as_tensor(x).ndim < 2:
        return convert(pd_op.any(x), INT64)
    values = pd_op.svdvals(x := _mirrored(x, hermitian))
    if tol is None:
        tol = pd_op.peak(values, -1) * (rounding_level(x) if rtol is None else rtol)
    return pd_op.sum(values > as_tensor(tol)[..., None], -1)


@array_function
def lstsq(a: Tensor, b: Tensor, /, rcond: Tensor = None) -> tuple[Tensor, ...]:
    """The shortest `x` that minimises `a @ x - b`, the squared residuals, the rank and `svdvals`.

    The residuals are empty unless `a` has full rank and more rows than columns.
    """
    a, b = promote(as_matrix(a), floating(as_tensor(b)))
    if a.ndim != 2 or b.ndim not in (1, 2):
        raise LinAlgError("expected a matrix, and a vector or a matrix")
    eps = np.finfo(a.dtype).eps
    rtol = rounding_level(a) if rcond is None else pd_op.where(rcond < 0, eps, rcond)
    u, values, vh = pd_op.svd(a)  # the same op as in `pinv`, so it runs once
    is_kept = values > rtol * values[:1]
    # A product with `pinv` has the derivatives, but only one factor at a time keeps the residual
    # small if `a` is ill-conditioned.
    x = adjoint(vh) * pd_op.where(is_kept, 1 / values, 0) @ (adjoint(u) @ b)
    rough = pinv(a, rtol) @ b
    x = pd_op.stop_gradient(x) + (rough - pd_op.stop_gradient(rough))
    rank = pd_op.sum(is_kept, dtype=INT32)
    squares = pd_op.sum(abs(a @ x - b) ** 2, 0).reshape(-1)
    if a.shape[0] <= a.shape[1]:
        return x, squares[:0], rank, values
    return x, squares[: size_of(squares, 0) * (rank == a.shape[1])], rank, values
