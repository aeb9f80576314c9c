"""Matrix products."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from pir.core.building.value import Tensor, Value, handles
from pir.core.definition import Emitter, Namespace, NativeTensor, OpDef
from pir.core.definition.op_def import PRODUCTS_PER_UNIT
from pir.core.diagnostics.errors import Error
from pir.core.ir.traits import Trait
from pir.core.ir.types import INT64, Array, Shape, TensorType
from pir.core.operation import Op
from pir.dialects.pd_op.elementwise.logic import where
from pir.dialects.pd_op.reduction.reductions import reduce_as
from pir.dialects.pd_op.shape.creation import full, positions
from pir.dialects.pd_op.shape.layout import reshape, squeeze, unsqueeze
from pir.dialects.pd_op.support.batching import Batched, Broadcasting
from pir.dialects.pd_op.support.promotion import promote
from pir.dialects.pd_op.support.shape_rules import (
    broadcast_shapes,
    is_static,
    require_one_dtype,
    sizes_agree,
)


class Matmul(Broadcasting):
    """`x @ y`: leading axes broadcast, and a vector is a row on the left, a column on the right."""

    traits = {Trait.ANY_LAYOUT, Trait.REREADS_OPERANDS}
    ufunc = np.matmul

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

    def native_shape(self, g: Emitter, x: NativeTensor, y: NativeTensor) -> Shape:
        g.sizes.equal(x.shape[-1], y.shape[max(y.ndim - 2, 0)])
        batch = g.sizes.broadcast(x.shape[:-2], y.shape[:-2])
        return *batch, *x.shape[-2:-1], *y.shape[1:][-1:]

    def native(
        self, g: Emitter, result: TensorType, x: NativeTensor, y: NativeTensor
    ) -> NativeTensor:
        out = g.output()
        g.matmul(out, x, y)
        return out

    def vjp(self, grad: Value, x: Value, y: Value) -> Any:
        if y.ndim == 1:
            x_grad, y_grad = self.vjp(unsqueeze(grad, -1), x, unsqueeze(y, -1))
            return x_grad, squeeze(y_grad, -1)
        if x.ndim == 1:
            x_grad, y_grad = self.vjp(unsqueeze(grad, -2), unsqueeze(x, 0), y)
            return squeeze(x_grad, 0), y_grad
        x_grad = reduce_as(grad @ y.mT, x)
        if x.ndim > y.ndim == 2 and is_static(x, grad):  # one product sums over the batch as well
            x, grad = as_matrix(x), as_matrix(grad)
        return x_grad, reduce_as(x.mT @ grad, y)

    def vmap(self, *operands: Batched, **attrs: Any) -> Tensor:
        x, y = operands
        if not y.varies and y.ndim <= 2:
            return x.value @ y.value
        if not x.varies and x.ndim <= 2 and y.ndim == 1:
            return y.value @ x.value.T
        vectors = [axis for axis, side in ((-2, x), (-1, y)) if side.ndim == 1]
        x = x._replace(value=unsqueeze(x.value, -2)) if x.ndim == 1 else x
        y = y._replace(value=unsqueeze(y.value, -1)) if y.ndim == 1 else y
        product = super().vmap(x, y)
        return squeeze(product, vectors) if vectors else product

    def cost(self, operands: Sequence[TensorType], result: TensorType, size: int) -> int:
        return max(size, result.size * operands[0].shape[-1] // PRODUCTS_PER_UNIT)

    def live_operands(self, op: Op, live: Value) -> Sequence[Tensor | None]:
        """Whole rows of `x`, and whole columns of `y`."""
        x, y = handles(op.operands)
        live = unsqueeze(live, -1) if y.ndim == 1 else live
        live = unsqueeze(live, -2) if x.ndim == 1 else live
        return live.any(-1, keepdims=True), live.any(-2, keepdims=True)


def as_matrix(x: Tensor) -> Tensor:
    """With its leading axes, which are static, merged into one."""
    return reshape(x, (math.prod(x.shape[:-1]), x.shape[-1]))


class AddProducts(OpDef):
    """`total + x[:count].T @ y[:count]`: the outer products of the first `count` rows, added."""

    traits = {Trait.REREADS_OPERANDS, Trait.UPDATE}

    def infer(
        self, total: TensorType, x: TensorType, y: TensorType, count: TensorType
    ) -> TensorType:
        require_one_dtype(total, x, y)
        if not (total.is_float and count == TensorType((), INT64)):
            raise Error("it takes three float matrices and an int64 count")
        is_matrices = x.ndim == y.ndim == 2 and x.is_static and x.shape[0] == y.shape[0]
        if not (is_matrices and y.is_static and total.shape == (x.shape[1], y.shape[1])):
            raise Error("its matrices need the static shapes [m, n], [k, m] and [k, n]")
        return total

    def kernel(
        self, xp: Namespace, total: Array, x: Array, y: Array, count: Array, inplace: bool = False
    ) -> Tensor:
        rows = slice(max(int(count), 0))
        return xp.add(total, x[rows].T @ y[rows], out=total if inplace else None)

    def expand(self, total: Tensor, x: Tensor, y: Tensor, count: Tensor) -> Tensor:
        counts = positions(full((x.shape[0], 1), 0)) < count
        return total + where(counts, x, 0).mT @ where(counts, y, 0)

    def native(
        self,
        g: Emitter,
        result: TensorType,
        total: NativeTensor,
        x: NativeTensor,
        y: NativeTensor,
        count: NativeTensor,
    ) -> NativeTensor:
        g.copy(out := g.output(), total)
        if x.size and y.size:
            rows = g.as_index(g.m.maximum(count.load(()), 0))
            g.matmul(out, x.permuted((1, 0)), y, depth=rows)
        return out


matmul = Matmul("pd_op.matmul")
add_products = AddProducts("pd_op.add_products")
