"""Triangular factors of square matrices, and substitution with them."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from pir.core.building.operands import as_tensor
from pir.core.building.value import Tensor, Value
from pir.core.definition import Emitter, Namespace, NativeMemory, NativeTensor, Operand
from pir.core.definition.op_def import SafeOperands
from pir.core.diagnostics.errors import Error
from pir.core.ir.traits import Trait
from pir.core.ir.types import INT32, INT64, Array, TensorType, tensor_type
from pir.core.operation import Op
from pir.dialects.pd_op.elementwise.array_namespace import scipy_module
from pir.dialects.pd_op.indexing.take_and_tile import tril, triu
from pir.dialects.pd_op.linalg.matrices import (
    LinAlgError,
    MatrixFunction,
    OnMatrices,
    adjoint,
    divide_row,
    each_matrix,
    exchange_rows,
    is_diagonal,
    lower_half,
    matrix_at,
    onto_lower,
    require_matrix,
    subtract_row,
    suits_scipy,
)
from pir.dialects.pd_op.reduction.reductions import reduce_as
from pir.dialects.pd_op.shape.ranges import iota
from pir.dialects.pd_op.support.batching import Batched, Broadcasting
from pir.dialects.pd_op.support.promotion import convert, floating, widened
from pir.dialects.pd_op.support.shape_rules import broadcast_shapes, require_one_dtype, sizes_agree


def identity_for(op: Op) -> SafeOperands:
    size = tensor_type(op.operands[0]).shape[-1]
    return {0: lambda: (rows := iota(size))[:, None] == rows}


def type_of_solution(a: TensorType, b: TensorType) -> TensorType:
    require_one_dtype(a, b)
    require_matrix(a)
    if b.ndim < 2 or not sizes_agree(a.shape[-1], b.shape[-2]):
        raise Error("the right side must have a row for each row of the matrix")
    size = max(*a.shape[-2:], b.shape[-2])
    return b.with_shape((*broadcast_shapes(a.shape[:-2], b.shape[:-2]), size, b.shape[-1]))


def _actual(*arrays: Array) -> list[TensorType]:
    """For a kernel that passes the arrays to BLAS, which trusts their sizes."""
    return [TensorType(x.shape, x.dtype) for x in arrays]


class TriangularSolve(MatrixFunction):
    """The `x` with `a @ x == b`, from one triangle of `a`. A singular one gives infinities."""

    def infer(
        self, a: TensorType, b: TensorType, *, lower: bool = False, unit_diagonal: bool = False
    ) -> TensorType:
        return type_of_solution(a, b)

    def kernel(self, xp: Namespace, a: Array, b: Array, **attrs: Any) -> Tensor:
        if not (result := type_of_solution(*_actual(a, b))).size:
            return xp.zeros(result.shape, b.dtype)
        if xp is np:
            return each_matrix(xp, partial(self._by_blas, **attrs), a, b)
        solve = scipy_module(xp, "linalg").solve_triangular
        whole = (xp.broadcast_to(x, result.shape[:-2] + x.shape[-2:]) for x in (a, b))
        return xp.ascontiguousarray(solve(*whole, **attrs, check_finite=False))

    def _by_blas(self, a: Array, b: Array, lower: bool, unit_diagonal: bool) -> Tensor:
        """BLAS sees a row-major matrix transposed, so it is asked for the transposed solution."""
        trsv, trsm = scipy_module(np, "linalg").get_blas_funcs(("trsv", "trsm"), (a,))
        flipped = not a.flags.f_contiguous
        a, options = a.T if flipped else a, {"lower": lower != flipped, "diag": unit_diagonal}
        if b.shape[1] == 1:
            return trsv(a, b[:, 0], trans=flipped, **options)[:, None]
        return trsm(1, a, b.T, side=1, trans_a=not flipped, **options).T

    def native(
        self,
        g: Emitter,
        result: TensorType,
        a: NativeTensor,
        b: NativeTensor,
        *,
        lower: bool,
        unit_diagonal: bool,
    ) -> NativeTensor:
        out, (*batch, n, _) = g.output(), result.shape
        g.copy(out, b.broadcast_to(result.shape))

        def solve_one(where: Sequence[Operand]) -> None:
            left, right = matrix_at(a.broadcast_to((*batch, n, n)), where), matrix_at(out, where)

            def substitute(done: Operand) -> None:
                k = done if lower else n - 1 - done
                if not unit_diagonal:
                    divide_row(g, right, k, left.load([k, k]))
                start, stop = (k + 1, n) if lower else (0, k)
                g.loop(start, stop, lambda i: subtract_row(g, right, i, left.load([i, k]), k))

            g.loop(0, n, substitute)

        g.each(tuple(batch), solve_one)
        return out

    def vjp(
        self, grad: Value, a: Value, b: Value, out: Value, *, lower: bool, unit_diagonal: bool
    ) -> Any:
        b_grad = self(a.mT, grad, lower=not lower, unit_diagonal=unit_diagonal)
        whole, skipped = -b_grad @ out.mT, int(unit_diagonal)
        a_grad = tril(whole, -skipped) if lower else triu(whole, skipped)
        return reduce_as(a_grad, a), reduce_as(b_grad, b)


class Lu(OnMatrices):
    """LU factors with partial pivoting, as from `scipy.linalg.lu_factor`. It never fails."""

    result_names = "factors", "pivots"

    def infer(self, a: TensorType) -> Any:
        require_matrix(a)
        return a, TensorType(a.shape[:-1], INT32)

    def kernel(self, xp: Namespace, a: Array) -> Any:
        self.infer(*_actual(a))
        if not a.size:
            return a.copy(), xp.zeros(a.shape[:-1], INT32)
        linalg = scipy_module(xp, "linalg")
        if xp is not np:
            return each_matrix(xp, partial(linalg.lu_factor, check_finite=False), a)
        getrf = linalg.get_lapack_funcs("getrf", (a,))  # which does not warn of a singular matrix
        return each_matrix(xp, lambda x: getrf(x)[:2], a)

    def native(self, g: Emitter, result: Any, a: NativeTensor) -> Any:
        out, pivots, n = g.output(0), g.output(1), a.shape[-1]
        g.copy(out, a)

        def factor_one(where: Sequence[Operand]) -> None:
            rows = matrix_at(out, where)

            def eliminate(k: Operand) -> None:
                pivots.store([*where, k], best := self._best_row(g, rows, k))
                exchange_rows(g, rows, k, g.as_index(best))
                pivot = rows.load([k, k])
                g.loop(k + 1, n, lambda i: self._eliminate(g, rows, i, k, pivot))

            g.loop(0, n, eliminate)

        g.each(a.shape[:-2], factor_one)
        return out, pivots

    def _best_row(self, g: Emitter, rows: NativeMemory, k: Operand) -> Operand:
        best, greatest = g.variable(0, INT64), g.variable(0, rows.dtype)
        best.set(g.index_value(k))

        def consider(i: Operand) -> None:
            size = g.m.abs(rows.load([i, k]))
            wins = (size > greatest.get()) | (size != size)
            best.set(g.m.where(wins, g.index_value(i), best.get()))
            greatest.set(g.m.where(wins, size, greatest.get()))

        g.loop(k, rows.shape[0], consider)
        return best.get()

    def _eliminate(
        self, g: Emitter, rows: NativeMemory, i: Operand, k: Operand, pivot: Operand
    ) -> None:
        """Whole rows keep the vectors static."""
        factor = g.m.where(pivot == 0, 0, rows.load([i, k]) / pivot)

        def update(index: Sequence[Operand]) -> None:
            old, ahead = rows.load([i, *index]), g.index_value(index[0]) - g.index_value(k)
            new = old - factor * rows.load([k, *index])
            rows.store([i, *index], g.m.where(ahead > 0, new, g.m.where(ahead == 0, factor, old)))

        g.each(rows.shape[1:], update, rows.dtype)

    def vjp(self, grad: Any, out: Any) -> Tensor:
        factors, pivots = out
        lower, upper = tril(factors, -1) + is_diagonal(factors), triu(factors)
        middle = tril(lower.mT @ tril(grad[0], -1), -1) + triu(triu(grad[0]) @ upper.mT)
        middle = triangular_solve(factors, middle.mT).mT
        whole = triangular_solve(factors.mT, middle, unit_diagonal=True)
        return swap_rows(whole, pivots, reverse=True)


class SwapRows(Broadcasting):
    """`x` after each row `k` in turn, or in `reverse`, has changed places with row `pivots[k]`.

    A pivot that is out of range counts as the nearest row.
    """

    traits = {Trait.LINEAR, Trait.MOVES_ELEMENTS, Trait.REREADS_OPERANDS}

    def infer(self, x: TensorType, pivots: TensorType, *, reverse: bool = False) -> TensorType:
        is_fit = x.ndim >= 2 and pivots.ndim and sizes_agree(x.shape[-2], pivots.shape[-1])
        if not is_fit or pivots.dtype != INT32:
            raise Error("it takes matrices, and an int32 pivot for each row")
        return x.with_shape((*broadcast_shapes(x.shape[:-2], pivots.shape[:-1]), *x.shape[-2:]))

    def kernel(self, xp: Namespace, x: Array, pivots: Array, *, reverse: bool) -> Tensor:
        def swapped(x: Array, pivots: Array) -> Tensor:
            order, swaps = list(range(len(x))), list(enumerate(pivots[0].tolist()))
            for k, pivot in swaps[::-1] if reverse else swaps:
                pivot = min(max(pivot, 0), len(x) - 1)
                order[k], order[pivot] = order[pivot], order[k]
            return x[xp.asarray(order)]

        if not (result := self.infer(*_actual(x, pivots), reverse=reverse)).size:
            return xp.zeros(result.shape, x.dtype)
        return each_matrix(xp, swapped, x, pivots[..., None, :])

    def native(
        self,
        g: Emitter,
        result: TensorType,
        x: NativeTensor,
        pivots: NativeTensor,
        *,
        reverse: bool,
    ) -> NativeTensor:
        out, n = g.output(), result.shape[-2]
        g.copy(out, x.broadcast_to(result.shape))

        def swap(index: Sequence[Operand]) -> None:
            where, k = index[:-1], n - 1 - index[-1] if reverse else index[-1]
            pivot = pivots.broadcast_to(result.shape[:-1]).load([*where, k]).astype(INT64)
            exchange_rows(g, matrix_at(out, where), k, g.as_index(g.m.clip(pivot, 0, n - 1)))

        g.each(result.shape[:-1], swap)
        return out

    def vjp(self, grad: Value, x: Value, pivots: Value, *, reverse: bool) -> Any:
        return reduce_as(self(grad, pivots, reverse=not reverse), x), None

    def vmap(self, *operands: Batched, **attrs: Any) -> Tensor:
        x, pivots = operands
        ndim = max(x.ndim, pivots.ndim + 1)
        return self.build(x.aligned(ndim), pivots.aligned(ndim - 1), **attrs)


def _by_lapack(a: Array) -> Tensor:
    """LAPACK sees a row-major matrix transposed."""
    return scipy_module(np, "linalg").cholesky(a.T, check_finite=False).T


class CholeskyOrNan(MatrixFunction):
    """Like `cholesky`, but a matrix that is not positive definite gives NaN in every element."""

    def __call__(self, a: Tensor) -> Tensor:
        a = floating(as_tensor(a))
        return convert(self.build(widened(a)), a.dtype)

    def infer(self, a: TensorType) -> TensorType:
        require_matrix(a)
        return a

    def kernel(self, xp: Namespace, a: Array) -> Tensor:
        self.infer(*_actual(a))
        try:
            return each_matrix(xp, _by_lapack, a) if suits_scipy(xp, a) else xp.linalg.cholesky(a)
        except np.linalg.LinAlgError:
            return self.after_failure(xp, a)

    def after_failure(self, xp: Namespace, a: Array) -> Tensor:
        if a.ndim == 2:
            return xp.full(a.shape, np.nan, a.dtype)
        return each_matrix(xp, partial(self.kernel, xp), a)

    def check_pivot(self, g: Emitter, pivot: Operand) -> None:
        pass

    def native(self, g: Emitter, result: TensorType, a: NativeTensor) -> NativeTensor:
        """Works on the transpose. Whole rows keep the vectors static, so the rest is garbage."""
        out, n = g.output(), result.shape[-1]
        rows = g.scratch((n, n), result.dtype)

        def factor_one(where: Sequence[Operand]) -> None:
            has_failed = g.variable(False, np.dtype(bool))

            def eliminate(k: Operand) -> None:
                self.check_pivot(g, pivot := rows.load([k, k]))
                has_failed.set(has_failed.get() | (pivot <= 0))
                divide_row(g, rows, k, g.m.sqrt(pivot))
                g.loop(k + 1, n, lambda i: subtract_row(g, rows, i, rows.load([k, i]), k))

            def lower(index: Sequence[Operand]) -> Operand:
                i, j = index
                element = g.m.where(g.index_value(i) >= g.index_value(j), rows.load([j, i]), 0)
                return g.m.where(is_nan, g.m.nan, element)

            g.copy(rows, matrix_at(a, where).permuted((1, 0)))
            g.loop(0, n, eliminate)
            is_nan = has_failed.get()
            g.copy(matrix_at(out, where), g.formula(result.with_shape((n, n)), lower, rows))

        g.each(result.shape[:-2], factor_one)
        return out

    def vjp(self, grad: Value, out: Value) -> Tensor:
        """Murray, "Differentiation of the Cholesky decomposition" (2016)."""
        middle = lower_half(out.mT @ tril(grad))
        half = triangular_solve(out.mT, middle)
        return onto_lower(adjoint(triangular_solve(out.mT, adjoint(half))))


class Cholesky(CholeskyOrNan):
    """The lower triangle `l` with `l @ l.conj().mT == a`, which must be positive definite.

    Only the lower triangle of `a` is read, so only that gets a gradient.
    """

    traits = {Trait.CAN_RAISE}

    def error(self) -> Error:
        hint = "to reject it and go on, pir.linalg.cholesky(x, check=False) gives NaN instead"
        return LinAlgError("the matrix is not positive definite", hint=hint)

    def safe_operands(self, op: Op) -> SafeOperands:
        return identity_for(op)

    def after_failure(self, xp: Namespace, a: Array) -> Tensor:
        raise self.error() from None

    def check_pivot(self, g: Emitter, pivot: Operand) -> None:
        g.m.require(~(pivot <= 0), self.error)


triangular_solve = TriangularSolve("pd_op.triangular_solve")
lu = Lu("pd_op.lu")
swap_rows = SwapRows("pd_op.swap_rows")
cholesky = Cholesky("pd_op.cholesky")
cholesky_or_nan = CholeskyOrNan("pd_op.cholesky_or_nan")
