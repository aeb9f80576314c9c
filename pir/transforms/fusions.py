"""Operator fusion, as in Paddle's inference passes: a few ops become one with a kernel of its own.

%y = relu(add(matmul(%x, %w), %b))   ->   %y = fused_gemm_epilogue(%x, %w, %b)
"""

from __future__ import annotations

from pir.core.building.value import Tensor, Value
from pir.core.definition import OpDef
from pir.core.ir.types import Shape
from pir.core.operation import Op
from pir.core.program import Program
from pir.core.rewrite.greedy_driver import PatternSet
from pir.core.rewrite.passes import register_pass
from pir.core.rewrite.pattern import Decline, rewrite
from pir.core.rewrite.terms import Var, op
from pir.dialects import builtin, pd_op
from pir.dialects.pd_op.nn.fused import ACTIVATIONS, CHANNELS_FIRST, is_bias

_FED = Var().where(
    lambda x: x.op is None or x.op.definition is not builtin.parameter, "not be a parameter"
)
_CHANNELS_LAST = (
    Var("shape")
    .where(lambda shape: len(shape) == 4, "have rank 4")
    .where(lambda shape: shape[1] > 0 and shape[2] > 0, "have a positive height and width")
    .where(lambda shape: shape[3] > 0 and shape[3] % 8 == 0, "have channels divisible by 8")
)
_SUM = op.add(_FED.named("x"), _FED.named("y")).versions(1)
_IMAGE = op.reshape(_SUM, shape=_CHANNELS_LAST).versions(1)


@rewrite(op.transpose(_IMAGE, perm=CHANNELS_FIRST).versions(1))
def add_reshape_transpose(x: Value, y: Value, shape: Shape) -> Tensor:
    return pd_op.fuse_eleadd_transpose(x, y, output_shape=shape, axis=-1)


def is_activation(definition: OpDef) -> bool:
    return definition.name.removeprefix("pd_op.") in ACTIVATIONS


_PRODUCT = op.matmul(Var("x"), Var("y")).versions(1)
_BIAS = Var("bias").where(lambda bias: bias.type.is_float, "be a float")


@rewrite(op(is_activation)((_PRODUCT + _BIAS).either_order().versions(1)).versions(1))
def dense_layer(root: Op, x: Value, y: Value, bias: Value) -> Tensor:
    if root.attrs != root.definition.defaults:
        return Decline("the activation must have its default attributes")
    if not is_bias(bias, y):
        return Decline(f"the bias must have one entry per column, but is a {bias.type}")
    return pd_op.fused_gemm_epilogue(x, y, bias, activation=root.name.removeprefix("pd_op."))


@register_pass
def elementwiseadd_transpose(program: Program) -> int:
    """Fuse add, reshape and transpose to channels first into `pd_op.fuse_eleadd_transpose`."""
    return PatternSet(add_reshape_transpose)(program)


@register_pass
def matmul_bias_activation(program: Program) -> int:
    """Fuse matmul, add and an activation into `pd_op.fused_gemm_epilogue`."""
    return PatternSet(dense_layer)(program)
