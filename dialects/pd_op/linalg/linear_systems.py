"""Solving and factoring square matrices, or batches of them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pir.core.building.operands import as_tensor
from pir.core.building.value import Tensor, Value
from pir.core.definition import Emitter, Namespace, NativeMemory, NativeTensor, Operand
from pir.core.definition.op_def import SCATTERED, SafeOperands
from pir.core.diagnostics.errors import Error
from pir.core.ir.traits import Trait
from pir.core.ir.types import FLOAT32, FLOAT64, INT64, Array, TensorType, tensor_type
from pir.core.operation import Op
from pir.dialects.pd_op.indexing.take_and_tile import tril
from pir.dialects.pd_op.reduction.reductions import reduce_as
from pir.dialects.pd_op.shape.layout import squeeze, unsqueeze
from pir.dialects.pd_op.shape.ranges import iota
from pir.dialects.pd_op.support.batching import Broadcasting
from pir.dialects.pd_op.support.promotion import convert, floating, promote, widened
from pir.dialects.pd_op.support.shape_rules import broadcast_shapes, require_one_dtype, sizes_agree

_MAX_UNBLOCKED = 64  # rows; past this, LAPACK's blocked elimination wins


class LinAlgError(Error, np.linalg.LinAlgError):
    """A matrix is singular, or not positive definite."""


class OnSquareMatrices(Broadcasting):
    """Declare `failure`, the message for a matrix on which the op fails."""

    failure: str
    traits = {Trait.CAN_RAISE, Trait.REREADS_OPERANDS}

    def safe_operands(self, op: Op) -> SafeOperands:
        """The identity matrix."""
        size = tensor_type(op.operands[0]).shape[-1]
        return {0: lambda: (rows := iota(size))[:, None] == rows}

    def cost(self, operands: Sequence[TensorType], result: TensorType, size: int) -> int:
        return size * max(operands[0].shape[-1], SCATTERED)

    def prefers_kernel(self, op: Op) -> bool:
        return tensor_type(op.operands[0]).shape[-1] > _MAX_UNBLOCKED

    def error(self) -> Error:
        return LinAlgError(self.failure)

    def require_square(self, a: TensorType) -> None:
        if a.ndim < 2 or not sizes_agree(*a.shape[-2:]) or a.dtype not in (FLOAT32, FLOAT64):
            raise Error("expected a square matrix, or a batch of them, of float32 or float64")

    def attempt(self, routine: Callable[..., Array], *arrays: Array) -> Array:
        try:
            return routine(*arrays)
        except np.linalg.LinAlgError as error:
            is_square = arrays[0].shape[-1] == arrays[0].shape[-2]
            raise (self.error() if is_square else Error(str(error))) from None


def _matrix(x: Operand, batch: Sequence[Operand]) -> Operand:
    return x.view(x.shape[-2:], lambda index: (*batch, *index))


def _each_column(g: Emitter, rows: NativeMemory, body: Callable[[Operand], None]) -> None:
    """Whole rows keep the vectors static. Finished columns get garbage that is never read."""
    g.each(rows.shape[1:], lambda index: body(index[0]), rows.dtype)


def _divide_row(g: Emitter, rows: NativeMemory, k: Operand, divisor: Operand) -> None:
    _each_column(g, rows, lambda j: rows.store([k, j], rows.load([k, j]) / divisor))


def _subtract_row(g: Emitter, rows: NativeMemory, i: Operand, factor: Operand, k: Operand) -> None:
    def subtract(j: Operand) -> None:
        rows.store([i, j], rows.load([i, j]) - factor * rows.load([k, j]))

    _each_column(g, rows, subtract)


class Solve(OnSquareMatrices):
    """The `x` with `a @ x == b`, for a vector `b` or matrices. A singular `a` is an error."""

    failure = "the matrix is singular"

    def __call__(self, a: Tensor, b: Tensor) -> Tensor:
        a, b = map(floating, promote(as_tensor(a), as_tensor(b)))
        x = self.build(widened(a), widened(unsqueeze(b, 1) if b.ndim == 1 else b))
        return convert(squeeze(x, -1) if b.ndim == 1 else x, a.dtype)

    def infer(self, a: TensorType, b: TensorType) -> TensorType:
        require_one_dtype(a, b)
        self.require_square(a)
        if b.ndim < 2 or not sizes_agree(a.shape[-1], b.shape[-2]):
            raise Error("the right side must have a row for each row of the matrix")
        size = max(*a.shape[-2:], b.shape[-2])
        return b.with_shape((*broadcast_shapes(a.shape[:-2], b.shape[:-2]), size, b.shape[-1]))

    def kernel(self, xp: Namespace, a: Array, b: Array) -> Tensor:
        return self.attempt(xp.linalg.solve, a, b)

    def native(
        self, g: Emitter, result: TensorType, a: NativeTensor, b: NativeTensor
    ) -> NativeTensor:
        """Gaussian elimination with partial pivoting, on `a` and `b` side by side."""
        out, (*batch, n, count) = g.output(), result.shape
        a, b = a.broadcast_to((*batch, n, n)), b.broadcast_to(result.shape)
        rows = g.scratch((n, n + count), result.dtype)
        left, right = rows.window(1, 0, n), rows.window(1, n, n + count)

        def eliminate(k: Operand) -> None:
            self._bring_up_pivot(g, rows, k)
            pivot = rows.load([k, k])
            g.m.require(pivot != 0, self.error)
            g.loop(k + 1, n, lambda i: _subtract_row(g, rows, i, rows.load([i, k]) / pivot, k))

        def substitute(k: Operand) -> None:
            _divide_row(g, right, k, left.load([k, k]))
            g.loop(0, k, lambda i: _subtract_row(g, right, i, left.load([i, k]), k))

        def solve_one(where: Sequence[Operand]) -> None:
            g.copy(left, _matrix(a, where))
            g.copy(right, _matrix(b, where))
            g.loop(0, n, eliminate)
            g.loop(0, n, lambda done: substitute(n - 1 - done))
            g.copy(_matrix(out, where), right)

        g.each(tuple(batch), solve_one)
        return out

    def _bring_up_pivot(self, g: Emitter, rows: NativeMemory, k: Operand) -> None:
        best, greatest = g.variable(0, INT64), g.variable(0, rows.dtype)
        best.set(g.index_value(k))

        def consider(i: Operand) -> None:
            size = g.m.abs(rows.load([i, k]))
            wins = (size > greatest.get()) | (size != size)
            best.set(g.m.where(wins, g.index_value(i), best.get()))
            greatest.set(g.m.where(wins, size, greatest.get()))

        def swap(j: Operand) -> None:
            upper, lower = rows.load([k, j]), rows.load([other, j])
            rows.store([k, j], lower)
            rows.store([other, j], upper)

        g.loop(k, rows.shape[0], consider)
        other = g.as_index(best.get())
        _each_column(g, rows, swap)

    def vjp(self, grad: Value, a: Value, b: Value, out: Value) -> Any:
        b_grad = self(a.mT, grad)
        return reduce_as(-b_grad @ out.mT, a), reduce_as(b_grad, b)


class Cholesky(OnSquareMatrices):
    """The lower triangle `l` with `l @ l.mT == a`, which must be positive definite.

    Only the lower triangle of `a` is read, so only that gets a gradient.
    """

    failure = "the matrix is not positive definite"

    def __call__(self, a: Tensor) -> Tensor:
        a = floating(as_tensor(a))
        return convert(self.build(widened(a)), a.dtype)

    def infer(self, a: TensorType) -> TensorType:
        self.require_square(a)
        return a

    def kernel(self, xp: Namespace, a: Array) -> Tensor:
        return self.attempt(xp.linalg.cholesky, a)

    def native(self, g: Emitter, result: TensorType, a: NativeTensor) -> NativeTensor:
        """Works on the transpose, whose rows are the columns of the result."""
        out, n = g.output(), result.shape[-1]
        rows = g.scratch((n, n), result.dtype)

        def eliminate(k: Operand) -> None:
            pivot = rows.load([k, k])
            g.m.require(~(pivot <= 0), self.error)
            _divide_row(g, rows, k, g.m.sqrt(pivot))
            g.loop(k + 1, n, lambda i: _subtract_row(g, rows, i, rows.load([k, i]), k))

        def lower(index: Sequence[Operand]) -> Operand:
            i, j = index
            return g.m.where(g.index_value(i) >= g.index_value(j), rows.load([j, i]), 0)

        def factor_one(where: Sequence[Operand]) -> None:
            g.copy(rows, _matrix(a, where).permuted((1, 0)))
            g.loop(0, n, eliminate)
            g.copy(_matrix(out, where), g.formula(result.with_shape((n, n)), lower, rows))

        g.each(result.shape[:-2], factor_one)
        return out

    def vjp(self, grad: Value, out: Value) -> Tensor:
        """Murray, "Differentiation of the Cholesky decomposition" (2016)."""

        def lower_half(x: Tensor) -> Tensor:
            return (tril(x) + tril(x, -1)) / 2

        s = solve(out.mT, solve(out.mT, lower_half(out.mT @ tril(grad))).mT)
        return lower_half(s + s.mT)


solve = Solve("pd_op.solve")
cholesky = Cholesky("pd_op.cholesky")
