"""Ops that fusion passes make. Native code expands them again, since it fuses by itself."""

from __future__ import annotations

from typing import Any

from pir.core.building.value import Tensor
from pir.core.definition import Namespace
from pir.core.definition.composite import Composite
from pir.core.diagnostics.errors import Error
from pir.core.ir.registry import lookup
from pir.core.ir.types import Array, Shape
from pir.dialects.pd_op.elementwise.arithmetic import add
from pir.dialects.pd_op.linalg.products import matmul
from pir.dialects.pd_op.shape.layout import reshape, transpose

CHANNELS_FIRST = (0, 3, 1, 2)
ACTIVATIONS = ("gelu", "relu", "sigmoid", "silu", "tanh")


class FuseEleaddTranspose(Composite):
    """`(x + y).reshape(output_shape).transpose(0, 3, 1, 2)`. An `axis` of -1 aligns last axes."""

    def expand(self, x: Tensor, y: Tensor, *, output_shape: Shape, axis: int = -1) -> Tensor:
        if axis != -1:
            raise Error(f"axis must be -1, not {axis}", hint="align the operands with unsqueeze")
        return transpose(reshape(add.build(x, y), output_shape), CHANNELS_FIRST)

    def kernel(
        self, xp: Namespace, x: Array, y: Array, *, output_shape: Shape, axis: int
    ) -> Tensor:
        return xp.add(x, y).reshape(output_shape).transpose(CHANNELS_FIRST)


class FusedGemmEpilogue(Composite):
    """`activation(x @ y + bias)`, with one bias for each column of the product."""

    def expand(self, x: Tensor, y: Tensor, bias: Tensor, *, activation: str) -> Tensor:
        if activation not in ACTIVATIONS:
            hint = f"use one of {', '.join(ACTIVATIONS)}"
            raise Error(f"there is no activation {activation!r}", hint=hint)
        if not is_bias(bias, y) or not bias.type.is_float:
            raise Error("the bias must be a float vector, of fixed size, with one entry per column")
        return lookup(f"pd_op.{activation}")(add.build(matmul.build(x, y), bias))

    def kernel(self, xp: Namespace, x: Array, y: Array, bias: Array, *, activation: str) -> Tensor:
        product = xp.matmul(x, y)
        product += bias
        definition = lookup(f"pd_op.{activation}")
        activate: Any = definition.bound_kernel(xp, definition.defaults)
        return (
            activate(product, out=product) if isinstance(activate, xp.ufunc) else activate(product)
        )


def is_bias(bias: Tensor, weights: Tensor) -> bool:
    return bool(weights.ndim > 1 and bias.shape == weights.shape[-1:] and bias.type.is_static)


fuse_eleadd_transpose = FuseEleaddTranspose("pd_op.fuse_eleadd_transpose")
fused_gemm_epilogue = FusedGemmEpilogue("pd_op.fused_gemm_epilogue")
