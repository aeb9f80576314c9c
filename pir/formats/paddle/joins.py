"""Where loops and branches join values. Paddle lets a variable change its rank there; pir does not.

A Python number that becomes a tensor starts with rank 0, and so does a variable that has no value
yet, for which Paddle writes a constant.
"""

from __future__ import annotations

from pir.core.building.value import Tensor, Value
from pir.core.diagnostics.errors import Error
from pir.core.ir.types import BOOL, TensorType
from pir.dialects import pd_op
from pir.dialects.pd_op.support.constant_analysis import constant_of
from pir.dialects.pd_op.support.promotion import convert


def as_condition(x: Value) -> Tensor:
    """Paddle tests the first element."""
    return convert(x if x.size == 1 else x.reshape(-1)[0], BOOL)


def _is_undefined(x: Value, kind: TensorType, is_read: bool) -> bool:
    return not is_read and kind.ndim > 0 and kind.size != 1 and constant_of(x) is not None


def common_type(x: Value, kind: TensorType, is_read: bool = False) -> TensorType:
    """A type that accepts `kind`, and `x` once it is `fitted` to it."""
    if _is_undefined(x, kind, is_read):
        return kind
    own = x.type if constant_of(x) is None else x.type.with_dtype(kind.dtype)
    rank = max(own.ndim, kind.ndim)
    first, second = (t.with_shape((1,) * (rank - t.ndim) + t.shape) for t in (own, kind))
    joined = first.join(second)
    if joined is None or (own.ndim != kind.ndim and 1 not in (own.size, kind.size)):
        raise Error(f"a variable is both a {own} and a {kind}, which is not supported")
    return joined


def fitted(x: Value, kind: TensorType, is_read: bool = False) -> Tensor:
    if _is_undefined(x, kind, is_read):
        if kind.is_static:
            return pd_op.full(kind.shape, constant_of(x), kind.dtype)
        return pd_op.placeholder(shape=kind.shape, dtype=kind.dtype)
    x = convert(x, kind.dtype)
    return pd_op.unsqueeze(x, range(kind.ndim - x.ndim)) if x.ndim < kind.ndim else x


def type_of_either(x: Value, y: Value) -> TensorType:
    """A constant gives way to the other value."""
    x, y = (x, y) if constant_of(x) is not None else (y, x)
    return common_type(x, y.type)
