"""Solutions and determinants, from LU factors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from pir.core.building.operands import as_tensor
from pir.core.building.value import Tensor, Value
from pir.core.definition import Namespace, OpDef, Operand
from pir.core.definition.composite import Composite
from pir.core.definition.op_def import SafeOperands
from pir.core.diagnostics.errors import Error
from pir.core.ir.traits import Trait
from pir.core.ir.types import BOOL, INT32, Array, DType, TensorType, real_dtype
from pir.core.operation import Op
from pir.dialects.pd_op.elementwise.base import Check
from pir.dialects.pd_op.elementwise.complex_numbers import complex, imag
from pir.dialects.pd_op.elementwise.logic import where
from pir.dialects.pd_op.linalg.matrices import (
    LinAlgError,
    MatrixFunction,
    OnMatrices,
    diagonal_of,
    is_diagonal,
    require_matrix,
)
from pir.dialects.pd_op.linalg.triangular import (
    identity_for,
    lu,
    swap_rows,
    triangular_solve,
    type_of_solution,
)
from pir.dialects.pd_op.reduction.cumulative import prod
from pir.dialects.pd_op.reduction.reductions import reduce_as
from pir.dialects.pd_op.shape.layout import squeeze, transpose, unsqueeze
from pir.dialects.pd_op.shape.ranges import coordinates
from pir.dialects.pd_op.support.promotion import convert, floating, promote, widened
from pir.dialects.pd_op.support.shape_rules import is_static


def singular() -> Error:
    return LinAlgError("the matrix is singular")


class CheckPivots(Check):
    """The int32 `pivots`, or a `LinAlgError` unless each `is_nonzero`."""

    def dtypes(self, *operands: Tensor, **attrs: Any) -> Sequence[DType]:
        return INT32, BOOL, INT32

    def scalar(self, m: Namespace, pivots: Operand, is_nonzero: Operand) -> Operand:
        m.require(is_nonzero, singular)
        return pivots


def solve_factored(factored: Sequence[Tensor], b: Tensor, transposed: bool = False) -> Tensor:
    """From what `lu` gives."""
    factors, pivots = factored
    if transposed:
        half = triangular_solve(factors.mT, b, lower=True)
        whole = triangular_solve(factors.mT, half, unit_diagonal=True)
        return swap_rows(whole, pivots, reverse=True)
    half = triangular_solve(factors, swap_rows(b, pivots), lower=True, unit_diagonal=True)
    return triangular_solve(factors, half)


class FromFactors(OnMatrices, Composite):
    def build(self, /, *operands: Tensor, **attrs: Any) -> Tensor:
        """Where the factors have no native code, one kernel is faster than the expansion."""
        tensors = list(map(as_tensor, operands))
        kind = Composite if is_static(*tensors) and tensors[0].dtype.kind != "c" else OpDef
        return kind.build(self, *tensors, **attrs)


class Solve(MatrixFunction, FromFactors):
    """The `x` with `a @ x == b`, for a vector `b` or matrices. A singular `a` is an error."""

    traits = {Trait.CAN_RAISE}

    def __call__(self, a: Tensor, b: Tensor) -> Tensor:
        a, b = map(floating, promote(as_tensor(a), as_tensor(b)))
        x = self.build(widened(a), widened(unsqueeze(b, 1) if b.ndim == 1 else b))
        return convert(squeeze(x, -1) if b.ndim == 1 else x, a.dtype)

    def infer(self, a: TensorType, b: TensorType) -> TensorType:
        return type_of_solution(a, b)

    def safe_operands(self, op: Op) -> SafeOperands:
        return identity_for(op)

    def kernel(self, xp: Namespace, a: Array, b: Array) -> Tensor:
        try:
            return xp.linalg.solve(a, b)
        except np.linalg.LinAlgError as error:
            raise (singular() if a.shape[-1] == a.shape[-2] else Error(str(error))) from None

    def expand(self, a: Value, b: Value) -> Tensor:
        """The gradient solves with the transpose, and so shares the factors. So does a loop."""
        source, swap = a.op, (*range(a.ndim - 2), a.ndim - 1, a.ndim - 2)
        is_transpose = source and source.definition is transpose and source.attrs["perm"] == swap
        factors, pivots = lu(Value.of(source.operands[0]) if source and is_transpose else a)
        pivots = check_pivots(pivots, diagonal_of(factors) != 0)
        return solve_factored((factors, pivots), b, bool(is_transpose))

    def vjp(self, grad: Value, a: Value, b: Value, out: Value) -> Any:
        b_grad = self(a.mT, grad)
        return reduce_as(-b_grad @ out.mT, a), reduce_as(b_grad, b)


def _signed_diagonal(a: Tensor) -> Tensor:
    """Numbers whose product is the determinant."""
    factors, pivots = lu(a)
    diagonal = diagonal_of(factors)
    return where(pivots == coordinates(pivots, -1), diagonal, -diagonal)


def _times_inverse_transposed(scale: Tensor, a: Tensor) -> Tensor:
    identity = convert(is_diagonal(a), a.dtype)
    return unsqueeze(scale, (-2, -1)) * solve_factored(lu(a), identity, transposed=True)


class Det(FromFactors):
    """The determinant. At a singular matrix, its gradient is NaN."""

    def infer(self, a: TensorType) -> TensorType:
        require_matrix(a)
        return a.with_shape(a.shape[:-2])

    def kernel(self, xp: Namespace, a: Array) -> Tensor:
        return xp.linalg.det(a)

    def expand(self, a: Tensor) -> Tensor:
        """As in NumPy, by way of logarithms if the plain product could overflow part way."""
        if 0 <= a.shape[-1] <= 4:
            return prod(_signed_diagonal(a), -1)
        sign, logarithm = slogdet.expand(a)
        return sign * np.exp(logarithm)

    def vjp(self, grad: Value, a: Value, out: Value) -> Tensor:
        return _times_inverse_transposed(grad * out, a)

    def needs_mask(self, op: Op) -> bool:
        return True

    def live_operands(self, op: Op, live: Value) -> Sequence[Tensor | None]:
        return [unsqueeze(live, (-2, -1))]


class Slogdet(FromFactors):
    """The sign of the determinant, and the logarithm of its size."""

    result_names = "sign", "logabsdet"

    def infer(self, a: TensorType) -> Any:
        whole = det.infer(a)
        return whole, whole.with_dtype(real_dtype(a.dtype))

    def kernel(self, xp: Namespace, a: Array) -> Any:
        return tuple(xp.linalg.slogdet(a))

    def expand(self, a: Tensor) -> Any:
        diagonal = _signed_diagonal(a)
        return prod(np.sign(diagonal), -1) + 0, np.log(abs(diagonal)).sum(-1)

    def vjp(self, grad: Any, a: Value, out: Any) -> Tensor:
        scale = complex(grad[1], imag(grad[0] * out.sign)) if a.dtype.kind == "c" else grad[1]
        return _times_inverse_transposed(scale, a)


check_pivots = CheckPivots("pd_op.check_pivots")
solve = Solve("pd_op.solve")
det = Det("pd_op.det")
slogdet = Slogdet("pd_op.slogdet")
