"""What the ops on matrices share. Axes ahead of the last two are a batch."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pir.core.building.value import Tensor, Value
from pir.core.definition import Emitter, Namespace, NativeMemory, Operand, unpack
from pir.core.definition.op_def import SCATTERED
from pir.core.diagnostics.errors import Error
from pir.core.ir.traits import Trait
from pir.core.ir.types import FLOAT16, Array, TensorType, tensor_type
from pir.core.operation import Op
from pir.dialects.pd_op.elementwise.complex_numbers import conjugate, real_part
from pir.dialects.pd_op.elementwise.logic import where
from pir.dialects.pd_op.indexing.take_and_tile import tril
from pir.dialects.pd_op.shape.ranges import coordinates
from pir.dialects.pd_op.support.batching import Broadcasting
from pir.dialects.pd_op.support.shape_rules import sizes_agree

_MAX_UNBLOCKED = 64  # rows; past this, LAPACK's blocked elimination wins


class LinAlgError(Error, np.linalg.LinAlgError):
    """A matrix is singular, or not positive definite."""


class OnMatrices(Broadcasting):
    traits = {Trait.COMPLEX, Trait.REREADS_OPERANDS}

    def cost(self, operands: Sequence[TensorType], result: TensorType, size: int) -> int:
        return size * max(operands[0].shape[-1], SCATTERED)

    def prefers_kernel(self, op: Op) -> bool:
        return tensor_type(op.operands[0]).shape[-1] > _MAX_UNBLOCKED


class MatrixFunction(OnMatrices):
    """From matrices to one matrix, whose gradient may be NaN where the program does not use it."""

    def needs_mask(self, op: Op) -> bool:
        return True

    def live_operands(self, op: Op, live: Value) -> Sequence[Tensor | None]:
        return [live.any((-2, -1), keepdims=True)] * len(op.inputs)


def require_matrix(a: TensorType, is_square: bool = True) -> None:
    fits = a.ndim >= 2 and (not is_square or sizes_agree(*a.shape[-2:]))
    if not (fits and a.is_inexact and a.dtype != FLOAT16):
        what = "square matrix" if is_square else "matrix"
        raise Error(
            f"expected a {what}, or a batch of them, of float32, float64 or complex numbers"
        )


def suits_scipy(xp: Namespace, a: Array) -> bool:
    """Whether LAPACK may use threads for it, and so should be SciPy's, as for triangles.

    NumPy has a second copy of OpenBLAS, and the idle threads of each starve the other's.
    """
    return xp is np and a.size > 0 and min(a.shape[-2:]) > _MAX_UNBLOCKED


def each_matrix(xp: Namespace, routine: Callable[..., Any], *arrays: Array) -> Any:
    """For a routine that takes no batch. The operands have elements."""
    if not (batch := np.broadcast_shapes(*(x.shape[:-2] for x in arrays))):
        return routine(*arrays)
    whole = [xp.broadcast_to(x, batch + x.shape[-2:]) for x in arrays]
    found = [unpack(routine(*(x[index] for x in whole))) for index in np.ndindex(batch)]
    results = tuple(xp.stack(x).reshape(batch + x[0].shape) for x in zip(*found))
    return results if results[1:] else results[0]


# For derivatives.


def adjoint(x: Tensor) -> Tensor:
    return conjugate(x.mT)


def is_diagonal(x: Tensor) -> Tensor:
    """A bool for each element of the matrices: the identity."""
    return coordinates(x, -2) == coordinates(x, -1)


def diagonal_of(x: Tensor) -> Tensor:
    """Of square matrices."""
    steps = coordinates(x, -1).reshape(-1)
    return x[..., steps, steps]


def lower_half(x: Tensor) -> Tensor:
    """The lower triangle, with half of the diagonal."""
    return (tril(x) + tril(x, -1)) / 2


def hermitian_from_lower(x: Tensor) -> Tensor:
    """As LAPACK reads it, which takes the diagonal to be real."""
    below = tril(x, -1)
    return where(is_diagonal(x), real_part(x), below + adjoint(below))


def onto_lower(grad: Tensor) -> Tensor:
    """From the gradient of a Hermitian matrix, that of the lower triangle which stands for it."""
    return lower_half(grad + adjoint(grad))


# For native code.


def matrix_at(x: Operand, batch: Sequence[Operand]) -> Operand:
    return x.view(x.shape[len(batch) :], lambda index: (*batch, *index))


def _each_column(g: Emitter, rows: NativeMemory, body: Callable[[Operand], None]) -> None:
    g.each(rows.shape[1:], lambda index: body(index[0]), rows.dtype)


def divide_row(g: Emitter, rows: NativeMemory, k: Operand, divisor: Operand) -> None:
    _each_column(g, rows, lambda j: rows.store([k, j], rows.load([k, j]) / divisor))


def subtract_row(g: Emitter, rows: NativeMemory, i: Operand, factor: Operand, k: Operand) -> None:
    def subtract(j: Operand) -> None:
        rows.store([i, j], rows.load([i, j]) - factor * rows.load([k, j]))

    _each_column(g, rows, subtract)


def exchange_rows(g: Emitter, rows: NativeMemory, i: Operand, k: Operand) -> None:
    def exchange(j: Operand) -> None:
        upper, lower = rows.load([i, j]), rows.load([k, j])
        rows.store([i, j], lower)
        rows.store([k, j], upper)

    _each_column(g, rows, exchange)
