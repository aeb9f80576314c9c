"""Matrix products."""

from __future__ import annotations

from typing import Any

import numpy as np

from pir.core.definition import Emitter, Namespace, OpDef, Operand
from pir.core.errors import Error
from pir.core.types import Array, TensorType
from pir.core.value import Tensor
from pir.dialects.pd_op.layout import squeeze, unsqueeze
from pir.dialects.pd_op.promotion import promote
from pir.dialects.pd_op.reduction import reduce_as
from pir.dialects.pd_op.shapes import broadcast_shapes, require_one_dtype, sizes_agree


class Matmul(OpDef):
    """`x @ y`: leading axes broadcast, and a vector is a row on the left, a column on the right."""

    ufunc, fuses_operands = np.matmul, False

    def __call__(self, x: Tensor, y: Tensor) -> Tensor:
        return self.build(*promote(x, y))

    def infer(self, x: TensorType, y: TensorType) -> TensorType:
        require_one_dtype(x, y)
        if not (x.ndim and y.ndim):
            raise Error("its operands need at least one axis", hint="multiply by a scalar with *")
        inner, columns = (y.shape[0], ()) if y.ndim == 1 else (y.shape[-2], y.shape[-1:])
        if not sizes_agree(x.shape[-1], inner):
            raise Error(
                f"the inner sizes {x.shape[-1]} and {inner} differ",
                hint="shapes must be [..., m, k] and [..., k, n]",
            )
        batch = broadcast_shapes(x.shape[:-2], y.shape[:-2])
        return x.with_shape((*batch, *x.shape[-2:-1], *columns))

    def kernel(self, xp: Namespace, x: Array, y: Array, out: Array | None = None) -> Tensor:
        return xp.matmul(x, y, out=out)

    def native(self, g: Emitter, result: TensorType, x: Operand, y: Operand) -> Operand:
        out = g.output()
        g.matmul(out, x, y)
        return out

    def vjp(self, grad: Tensor, x: Tensor, y: Tensor) -> Any:
        if y.ndim == 1:
            x_grad, y_grad = self.vjp(unsqueeze(grad, -1), x, unsqueeze(y, -1))
            return x_grad, squeeze(y_grad, -1)
        if x.ndim == 1:
            x_grad, y_grad = self.vjp(unsqueeze(grad, -2), unsqueeze(x, 0), y)
            return squeeze(x_grad, 0), y_grad
        return reduce_as(grad @ y.mT, x), reduce_as(x.mT @ grad, y)


matmul = Matmul("pd_op.matmul")
