"""The ops under the names of the Python array API. Outside a trace they compute at once."""

from __future__ import annotations

from typing import Any

from pir.core.definition import as_tensor, atomic
from pir.core.types import FLOAT64, as_dtype
from pir.core.value import At, Tensor, Value
from pir.dialects import pd_op
from pir.dialects.pd_op.promotion import convert

abs, add, cos, divide, exp = pd_op.abs, pd_op.add, pd_op.cos, pd_op.divide, pd_op.exp
log, matmul, maximum, minimum = pd_op.log, pd_op.matmul, pd_op.maximum, pd_op.minimum
sin, sqrt, tanh, where, sigmoid = pd_op.sin, pd_op.sqrt, pd_op.tanh, pd_op.where, pd_op.sigmoid
sum, mean, max, min, any, all = pd_op.sum, pd_op.mean, pd_op.max, pd_op.min, pd_op.any, pd_op.all
stack, concat, reshape = pd_op.stack, pd_op.concat, pd_op.reshape
zeros_like, ones_like, full_like = pd_op.zeros_like, pd_op.ones_like, pd_op.full_like
at = At


@atomic
def asarray(x: Any, dtype: Any = None) -> Tensor:
    """`x` as a tensor that a traced value can index. Lists may hold traced values."""
    tensor = as_tensor(x)
    if isinstance(tensor, Value) and tensor.weak:
        tensor = pd_op.assign(tensor)
    return tensor if dtype is None else convert(tensor, as_dtype(dtype))


def permute_dims(x: Tensor, axes: Any) -> Tensor:
    """`x` with its axes in the order `axes`."""
    return pd_op.transpose(x, axes)


def zeros(shape: Any, dtype: Any = None) -> Tensor:
    """Zeros, by default float64."""
    return pd_op.full(shape, 0, FLOAT64 if dtype is None else dtype)


def ones(shape: Any, dtype: Any = None) -> Tensor:
    """Ones, by default float64."""
    return pd_op.full(shape, 1, FLOAT64 if dtype is None else dtype)


__all__ = [
    "abs",
    "add",
    "all",
    "any",
    "asarray",
    "at",
    "concat",
    "cos",
    "divide",
    "exp",
    "full_like",
    "log",
    "matmul",
    "max",
    "maximum",
    "mean",
    "min",
    "minimum",
    "ones",
    "ones_like",
    "permute_dims",
    "reshape",
    "sigmoid",
    "sin",
    "sqrt",
    "stack",
    "sum",
    "tanh",
    "where",
    "zeros",
    "zeros_like",
]
