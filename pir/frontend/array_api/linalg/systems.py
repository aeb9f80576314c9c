"""Linear systems, and the factors that solve them. Those that NumPy lacks are as in SciPy."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from pir.core.building.operands import as_tensor
from pir.core.building.transactions import array_function
from pir.core.building.value import Tensor
from pir.core.diagnostics.errors import Error
from pir.core.ir.types import (
    INT32,
)
from pir.dialects import pd_op
from pir.dialects.pd_op.elementwise.complex_numbers import conjugate
from pir.dialects.pd_op.linalg.linear_systems import solve_factored
from pir.dialects.pd_op.linalg.matrices import LinAlgError, adjoint, diagonal_of, is_diagonal
from pir.dialects.pd_op.support.promotion import (
    convert,
    floating,
    promote,
    widened,
)
from pir.frontend.array_api.manipulation import matrix_transpose

__all__ = [
    "cho_factor", "cho_solve", "cholesky", "det", "inv", "lu_factor", "lu_solve", "slogdet",
    "solve", "solve_triangular",
]  # fmt: skip


def as_matrix(x: Tensor) -> Tensor:
    x = widened(floating(as_tensor(x)))
    if x.ndim < 2:
        raise LinAlgError(f"expected a matrix or a batch of them, not shape {list(x.shape)}")
    return x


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
    return pd_op.solve(x, is_diagonal(x))


@array_function
def cholesky(x: Tensor, /, *, upper: bool = False, check: bool = True) -> Tensor:
    """The lower triangle `l` with `l @ l.mT == x`, or its transpose. Only that triangle is read.

    Unless `x` is positive definite it raises `LinAlgError`, or without `check` gives all NaN.
    """
    factor = pd_op.cholesky if check else pd_op.cholesky_or_nan
    return factor(matrix_transpose(x)).mT if upper else factor(x)


def _by_columns(solve: Callable[[Tensor, Tensor], Tensor], a: Tensor, b: Tensor) -> Tensor:
    """`b` may be a vector, which `solve` gets as a column."""
    a, b = promote(as_matrix(a), floating(as_tensor(b)))
    return solve(a, b[:, None])[..., 0] if b.ndim == 1 else solve(a, b)


def _transposition(trans: int | str) -> int:
    if trans not in (0, 1, 2, "N", "T", "C"):
        raise Error(f'trans must be 0, 1 or 2, or else "N", "T" or "C", not {trans!r}')
    return "NTC".index(trans) if isinstance(trans, str) else trans


@array_function
def solve_triangular(
    a: Tensor, b: Tensor, /, trans: int | str = 0, lower: bool = False, unit_diagonal: bool = False
) -> Tensor:
    """`solve` from one triangle of `a`. `trans` of 1 transposes it, and 2 conjugates it too."""
    kind = _transposition(trans)

    def substitute(a: Tensor, b: Tensor) -> Tensor:
        if not unit_diagonal:
            pd_op.check_pivots(0, pd_op.all(diagonal_of(a) != 0))
        a = adjoint(a) if kind == 2 else a.mT if kind else a
        options = {"lower": bool(lower) != bool(kind), "unit_diagonal": bool(unit_diagonal)}
        return pd_op.triangular_solve(a, b, **options)

    return _by_columns(substitute, a, b)


@array_function
def cho_factor(a: Tensor, /, lower: bool = False) -> tuple[Tensor, bool]:
    """The Cholesky factor, and `lower`: what `cho_solve` takes."""
    return cholesky(a, upper=not lower), bool(lower)


@array_function
def cho_solve(c_and_lower: tuple[Tensor, bool], b: Tensor, /) -> Tensor:
    """`solve` from what `cho_factor` gives."""
    factor, lower = c_and_lower

    def substitute(c: Tensor, b: Tensor) -> Tensor:
        first, second = (c, adjoint(c)) if lower else (adjoint(c), c)
        return pd_op.triangular_solve(second, pd_op.triangular_solve(first, b, lower=True))

    return _by_columns(substitute, factor, b)


@array_function
def lu_factor(a: Tensor, /) -> tuple[Tensor, Tensor]:
    """Both LU factors of a square matrix in one, and the pivots: what `lu_solve` takes."""
    factors, pivots = pd_op.lu(as_matrix(a))
    return factors, pivots


@array_function
def lu_solve(lu_and_piv: tuple[Tensor, Tensor], b: Tensor, /, trans: int | str = 0) -> Tensor:
    """`solve` from what `lu_factor` gives. A singular matrix gives infinities."""
    (factors, pivots), kind = lu_and_piv, _transposition(trans)
    pivots = convert(pd_op.check_index(pivots, pd_op.numel(pivots, -1)), INT32)

    def substitute(lu: Tensor, b: Tensor) -> Tensor:
        return solve_factored((conjugate(lu) if kind == 2 else lu, pivots), b, bool(kind))

    return _by_columns(substitute, factors, b)


@array_function
def det(x: Tensor, /) -> Tensor:
    """The determinant. At a singular matrix, its gradient is NaN."""
    return pd_op.det(as_matrix(x))


@array_function
def slogdet(x: Tensor, /) -> Any:
    """The `sign` of the determinant, and `logabsdet`, the logarithm of its size."""
    return pd_op.slogdet(as_matrix(x))
