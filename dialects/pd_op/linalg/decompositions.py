"""Eigenvalues, singular values and QR, by LAPACK. A matrix that is not finite gives NaN.

The derivatives are written with conjugates, as books have them, between two calls of `conjugate`.
They take the program not to depend on what LAPACK chooses freely: the phase of a complex vector,
and the basis that completes a matrix.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from pir.core.building.value import Tensor, Value
from pir.core.definition import Namespace, Rule, unpack
from pir.core.definition.composite import Composite
from pir.core.diagnostics.errors import Error
from pir.core.ir.traits import Trait
from pir.core.ir.types import DYNAMIC, Array, TensorType, complex_dtype, real_dtype
from pir.core.operation import Op
from pir.dialects.pd_op.elementwise.arithmetic import absorbing_multiply
from pir.dialects.pd_op.elementwise.array_namespace import scipy_module
from pir.dialects.pd_op.elementwise.complex_numbers import conjugate, real_part
from pir.dialects.pd_op.elementwise.logic import where
from pir.dialects.pd_op.indexing.take_and_tile import triu
from pir.dialects.pd_op.linalg.linear_systems import solve_factored
from pir.dialects.pd_op.linalg.matrices import (
    MatrixFunction,
    OnMatrices,
    adjoint,
    each_matrix,
    is_diagonal,
    lower_half,
    onto_lower,
    require_matrix,
    suits_scipy,
)
from pir.dialects.pd_op.linalg.triangular import lu, triangular_solve
from pir.dialects.pd_op.reduction.statistics import constant_peak
from pir.dialects.pd_op.shape.creation import zeros_like
from pir.dialects.pd_op.shape.joining import concat
from pir.dialects.pd_op.support.batching import Batched

_RESOLUTION = 16  # ulps of the largest eigenvalue, within which LAPACK cannot tell two apart


class Decomposition(OnMatrices):
    """Declare `routine(linalg, a, **attrs)` for NumPy or CuPy, and `by_scipy` for one matrix."""

    routine: Rule
    by_scipy: Rule

    def kernel(self, xp: Namespace, a: Array, **attrs: Any) -> Any:
        routine: Rule = partial(self.routine, xp.linalg, **attrs)
        if suits_scipy(xp, a):
            routine = partial(
                each_matrix, xp, partial(self.by_scipy, scipy_module(xp, "linalg"), **attrs)
            )
        if xp is np and np.isfinite(a).all():
            return routine(a)
        is_finite = xp.isfinite(a := self.what_is_read(xp, a)).all((-2, -1))
        results = unpack(routine(xp.where(is_finite[..., None, None], a, 0)))
        return self.pack([xp.where(is_finite.T, x.T, np.nan).T for x in results])

    def what_is_read(self, xp: Namespace, a: Array) -> Tensor:
        return a

    def sizes(self, a: TensorType) -> tuple[Sequence[int], int, int, int]:
        """The batch, the rows, the columns, and the lesser of those."""
        require_matrix(a, is_square=False)
        if DYNAMIC in a.shape[-2:]:
            raise Error("the size of the matrix must be static")
        return a.shape[:-2], a.shape[-2], a.shape[-1], min(a.shape[-2:])


def _over_gaps(x: Tensor, values: Tensor) -> Tensor:
    """`x[i, j] / (values[j] - values[i])` off the diagonal, and NaN where values repeat.

    If only rounding parts two values, vectors that have no gradient stay out of it.
    """
    gaps, is_apart = values[..., None, :] - values[..., None], ~is_diagonal(x)
    noise = _RESOLUTION * np.finfo(values.dtype).eps * constant_peak(abs(values), (-1,))[..., None]
    inverses = where(is_apart, where(abs(gaps) <= noise, np.nan, 1 / gaps), 0)
    return where(is_apart & (gaps == 0), x * np.nan, absorbing_multiply(x, inverses))


def _sum(*terms: Tensor) -> Tensor:
    first, *others = (x for x in terms if x is not None)
    return sum(others, first)


def _conjugates(grads: Sequence[Tensor]) -> list[Tensor]:
    return [None if x is None else conjugate(x) for x in grads]


class OfHermitian(Decomposition):
    def what_is_read(self, xp: Namespace, a: Array) -> Tensor:
        return xp.tril(a)


class Eigvalsh(OfHermitian):
    """The eigenvalues, in ascending order, of the Hermitian matrix that has this lower triangle."""

    def infer(self, a: TensorType) -> TensorType:
        require_matrix(a)
        return TensorType(a.shape[:-1], real_dtype(a.dtype))

    def routine(self, linalg: Namespace, a: Array) -> Any:
        return linalg.eigvalsh(a)

    def by_scipy(self, linalg: Namespace, a: Array) -> Any:
        return linalg.eigvalsh(a, driver="evd")

    def vjp(self, grad: Value, a: Value) -> Tensor:
        return eigh.vjp((grad, None), eigh(a))


class Eigh(OfHermitian):
    """What `eigvalsh` gives, and an eigenvector in each column."""

    result_names = "eigenvalues", "eigenvectors"
    traits = {Trait.INLINE_GRADIENT, Trait.OPTIONAL_GRADIENTS}

    def infer(self, a: TensorType) -> Any:
        return eigvalsh.infer(a), a

    def routine(self, linalg: Namespace, a: Array) -> Any:
        return linalg.eigh(a)

    def by_scipy(self, linalg: Namespace, a: Array) -> Any:
        return linalg.eigh(a, driver="evd")

    def vjp(self, grad: Any, out: Any) -> Tensor:
        (w, v), (w_grad, v_grad) = out, _conjugates(grad)
        left = _sum(
            None if w_grad is None else v * w_grad[..., None, :],
            None if v_grad is None else v @ _over_gaps(adjoint(v) @ v_grad, w),
        )
        return conjugate(onto_lower(left @ adjoint(v)))


class Eig(Decomposition):
    """The complex eigenvalues of any square matrix, and an eigenvector of norm 1 in each column."""

    result_names = "eigenvalues", "eigenvectors"
    traits = {Trait.INLINE_GRADIENT, Trait.OPTIONAL_GRADIENTS}
    needs_host = True  # cuSOLVER has it only from CUDA 12.6

    def infer(self, a: TensorType) -> Any:
        require_matrix(a)
        vectors = a.with_dtype(complex_dtype(a.dtype))
        return vectors.with_shape(a.shape[:-1]), vectors

    def routine(self, linalg: Namespace, a: Array) -> Any:
        return tuple(x.astype(complex_dtype(a.dtype), copy=False) for x in linalg.eig(a))

    by_scipy = routine

    def vjp(self, grad: Any, a: Value, out: Any) -> Tensor:
        (w, v), (w_grad, v_grad) = out, _conjugates(grad)
        middle = _sum(
            None if w_grad is None else w_grad[..., None] * adjoint(v),
            None if v_grad is None else self._through(v, v_grad, w) @ adjoint(v),
        )
        total = conjugate(solve_factored(lu(adjoint(v)), middle))
        return total if a.dtype.kind == "c" else real_part(total)

    def _through(self, v: Tensor, grad: Tensor, w: Tensor) -> Tensor:
        """A vector keeps its norm, so the part of its gradient that lies along it is dropped."""
        along = real_part(conjugate(v) * grad).sum(-2, keepdims=True)
        return _over_gaps(adjoint(v) @ (grad - v * along), conjugate(w))


class Svdvals(Decomposition):
    """The singular values, in descending order."""

    def infer(self, a: TensorType) -> TensorType:
        batch, _, _, k = self.sizes(a)
        return TensorType((*batch, k), real_dtype(a.dtype))

    def routine(self, linalg: Namespace, a: Array) -> Any:
        return linalg.svd(a, compute_uv=False)

    def by_scipy(self, linalg: Namespace, a: Array) -> Any:
        return linalg.svdvals(a)

    def vjp(self, grad: Value, a: Value) -> Tensor:
        return svd.vjp((None, grad, None), svd(a), full_matrices=False)


def _outside_span(basis: Tensor, grad: Tensor, k: int) -> Tensor:
    """The part of `grad` that turns the first `k` columns of `basis` out of their own span."""
    first, own = basis[..., :k], grad[..., :k]
    outside = own - first @ (adjoint(first) @ own)
    if basis.shape[-1] == k:
        return outside
    return outside - basis[..., k:] @ (adjoint(grad[..., k:]) @ first)


class Svd(Decomposition):
    """`U`, `S` and `Vh` with `U * S @ Vh == a`. With `full_matrices`, `U` and `Vh` are square."""

    result_names = "U", "S", "Vh"
    traits = {Trait.INLINE_GRADIENT, Trait.OPTIONAL_GRADIENTS}

    def infer(self, a: TensorType, *, full_matrices: bool = False) -> Any:
        batch, m, n, k = self.sizes(a)
        left, right = ((m, m), (n, n)) if full_matrices else ((m, k), (k, n))
        return a.with_shape((*batch, *left)), svdvals.infer(a), a.with_shape((*batch, *right))

    def routine(self, linalg: Namespace, a: Array, *, full_matrices: bool) -> Any:
        return linalg.svd(a, full_matrices)

    by_scipy = routine

    def vjp(self, grad: Any, out: Any, *, full_matrices: bool) -> Tensor:
        (u, s, vh), (u_grad, s_grad, vh_grad) = out, _conjugates(grad)
        k, v = s.shape[-1], adjoint(vh)
        total = _sum(
            None if s_grad is None else u[..., :k] * s_grad[..., None, :] @ vh[..., :k, :],
            None if u_grad is None else self._through(u, u_grad, s, v),
            None if vh_grad is None else adjoint(self._through(v, adjoint(vh_grad), s, u)),
        )
        return conjugate(total)

    def _through(self, u: Tensor, grad: Tensor, s: Tensor, v: Tensor) -> Tensor:
        """The gradient that comes by way of the left vectors."""
        k, row = s.shape[-1], s[..., None, :]
        inner = adjoint(u[..., :k]) @ grad[..., :k]
        skew = inner - adjoint(inner)
        middle = _over_gaps(skew, s) * where(is_diagonal(skew), 0, row / (row + s[..., None]))
        if u.dtype.kind == "c":  # the phase that a left vector has against its right one
            middle = middle + where(is_diagonal(skew), skew / (4 * row), 0)
        left = u[..., :k] @ middle
        left = left + _outside_span(u, grad, k) / row if u.shape[-2] > k else left
        return left @ adjoint(v[..., :k])


class Qr(Decomposition):
    """Orthonormal `Q` and upper triangular `R` with `Q @ R == a`. A `complete` `Q` is square."""

    result_names = "Q", "R"

    def infer(self, a: TensorType, *, complete: bool = False) -> Any:
        batch, m, n, k = self.sizes(a)
        k = m if complete else k
        return a.with_shape((*batch, m, k)), a.with_shape((*batch, k, n))

    def routine(self, linalg: Namespace, a: Array, *, complete: bool) -> Any:
        return linalg.qr(a, "complete" if complete else "reduced")

    def by_scipy(self, linalg: Namespace, a: Array, *, complete: bool) -> Any:
        return linalg.qr(a, mode="full" if complete else "economic")

    def vjp(self, grad: Any, a: Value, out: Any, *, complete: bool) -> Tensor:
        """Columns past a square are `Q.T @ a`. It needs the others to be independent."""
        (q, r), (q_grad, r_grad), k = out, _conjugates(grad), min(a.shape[-2:])
        square, rest_grad = r[..., :k, :k], r_grad[..., :k, k:]
        if a.shape[-1] > k:
            q_grad = q_grad + a[..., k:] @ adjoint(rest_grad)
        inner = adjoint(q[..., :k]) @ q_grad[..., :k]
        half = lower_half(square @ adjoint(triu(r_grad[..., :k, :k])) - adjoint(inner))
        left = q[..., :k] @ (inner + half + adjoint(half)) + _outside_span(q, q_grad, k)
        first = adjoint(triangular_solve(square, adjoint(left)))
        return conjugate(concat([first, q[..., :k] @ rest_grad], -1))


class Pinv(MatrixFunction, Composite):
    """The pseudo-inverse, without the singular values up to `rtol` times the greatest."""

    def _decomposed(self, a: Tensor, rtol: Tensor) -> Any:
        u, s, vh = svd(a)
        is_dropped = s <= rtol[..., None] * s[..., :1]
        return u, s, vh, where(is_dropped, 0, 1 / s), is_dropped

    def expand(self, a: Tensor, rtol: Tensor) -> Tensor:
        u, _, vh, inverses, _ = self._decomposed(a, rtol)
        return adjoint(vh) * inverses[..., None, :] @ adjoint(u)

    def vmap(self, *operands: Batched, **attrs: Any) -> Tensor:
        a, rtol = operands
        return self.build(a.stacked(), rtol.aligned(a.ndim - 2))

    def live_operands(self, op: Op, live: Value) -> Sequence[Tensor | None]:
        return super().live_operands(op, live)[0], None

    def vjp(self, grad: Value, a: Value, rtol: Value) -> Any:
        """By divided differences, which hold even where singular values repeat."""
        u, s, vh, f, is_dropped = self._decomposed(a, rtol)
        (f_i, f_j), (s_i, s_j) = ((x[..., None], x[..., None, :]) for x in (f, s))
        is_mixed, grad = is_dropped[..., None] != is_dropped[..., None, :], grad.mT
        inner = adjoint(u) @ grad @ adjoint(vh)
        even = where(is_mixed, (f_i - f_j) / (s_i - s_j), -f_i * f_j) * (inner + adjoint(inner))
        odd = where(is_mixed, (f_i + f_j) / (s_i + s_j), f_i * f_j) * (inner - adjoint(inner))
        total = u @ ((even + odd) / 2) @ vh
        if a.shape[-2] > a.shape[-1]:
            total = total + (grad @ adjoint(vh) - u @ inner) * (f_j * f_j) @ vh
        elif a.shape[-2] < a.shape[-1]:
            total = total + u @ (f_i * f_i * (adjoint(u) @ grad - inner @ vh))
        return conjugate(total), zeros_like(rtol)


eigvalsh = Eigvalsh("pd_op.eigvalsh")
eigh = Eigh("pd_op.eigh")
eig = Eig("pd_op.eig")
svdvals = Svdvals("pd_op.svdvals")
svd = Svd("pd_op.svd")
qr = Qr("pd_op.qr")
pinv = Pinv("pd_op.pinv")
