"""Paddle's elementwise ops, reductions and products. Most results get the declared dtype."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from pir.core.building.value import Tensor, Value
from pir.core.ir.types import FLOAT32, FLOAT64, INT32, INT64, DType
from pir.dialects import pd_op
from pir.dialects.pd_op.shape.dynamic_shapes import size_of
from pir.dialects.pd_op.shape.joining import along
from pir.dialects.pd_op.shape.ranges import coordinates
from pir.dialects.pd_op.support.promotion import convert
from pir.dialects.pd_op.support.shape_rules import normalise_axis
from pir.formats.paddle.checks import require, require_within
from pir.formats.paddle.operands import integer, integers, is_exactly, number, number_like, sizes
from pir.formats.paddle.rules import add_rules, rule

_SAME_AS_PIR = """
    abs add atan2 bitwise_and bitwise_not bitwise_or bitwise_xor ceil copysign divide elu floor gelu
    greater_equal greater_than hardsigmoid hardswish isfinite isinf isnan leaky_relu lerp less_equal
    less_than logical_and logical_not logical_or logical_xor maximum minimum multiply nextafter relu
    relu6 sign silu square subtract swish trunc where
"""
_FLOAT_VALUED = """
    acos acosh asin asinh atan atanh cos cosh erf exp expm1 log log10 log1p log2 reciprocal rsqrt
    sigmoid sin sinh sqrt tan tanh
"""

add_rules({name: getattr(pd_op, name) for name in _SAME_AS_PIR.split()})
rule("bmm", "mv")(pd_op.matmul)


def _float_valued(op: Any) -> Callable[[Value], Tensor]:
    return lambda x: op(x if x.dtype.kind == "f" else convert(x, FLOAT32))


for _name in _FLOAT_VALUED.split():
    rule(_name, misdeclared=True)(_float_valued(getattr(pd_op, _name)))

_FORMULAS: dict[str, Callable[..., Tensor]] = {
    "add_n": lambda terms: pd_op.add_n(terms),
    "celu": lambda x, *, alpha: pd_op.where(x > 0, x, alpha * pd_op.expm1(x / alpha)),
    "hardshrink": lambda x, *, threshold: pd_op.where(abs(x) < threshold, 0, x),
    "hardtanh": lambda x, *, t_min, t_max: pd_op.clip(x, t_min, t_max),
    "logsigmoid": lambda x: -pd_op.softplus(-x),
    "masked_fill": lambda x, mask, value: pd_op.where(mask, convert(value, x.dtype), x),
    "pow": lambda x, *, y: x ** (y if x.dtype.kind == "f" else int(y)),
    "selu": lambda x, *, scale, alpha: scale * pd_op.elu(x, alpha=alpha),
    "softshrink": lambda x, *, threshold: x - pd_op.clip(x, -threshold, threshold),
    "softsign": lambda x: x / (1 + abs(x)),
    "tanh_shrink": lambda x: x - pd_op.tanh(x),
    "thresholded_relu": lambda x, *, threshold, value: pd_op.where(x <= threshold, value, x),
    "fmax": lambda x, y: pd_op.where((x < y) | (x != x), y, x),
    "fmin": lambda x, y: pd_op.where((x > y) | (x != x), y, x),
    "heaviside": lambda x, y: pd_op.where(x == 0, y, x > 0),
    "stanh": lambda x, *, scale_a, scale_b: scale_b * pd_op.tanh(scale_a * x),
    "is_empty": lambda x: pd_op.numel(x) == 0,
    "mean_all": lambda x: x.mean(),
    "cholesky": lambda x, *, upper: pd_op.cholesky(x.mT).mT if upper else pd_op.cholesky(x),
    "inverse": lambda x: pd_op.solve(x, coordinates(x, -1) == coordinates(x, -2)),
    "dot": lambda x, y: (x * y).sum(-1),
    "numel": lambda x: pd_op.numel(x),
    "softmax": lambda x, *, axis: pd_op.softmax(x, axis if x.ndim else None),
    "log_softmax": lambda x, *, axis: pd_op.log_softmax(x, axis if x.ndim else None),
}
add_rules(_FORMULAS)

for _name in ("bitwise_left_shift", "bitwise_right_shift"):
    rule(_name, is_arithmetic=[True])(getattr(pd_op, _name))


@rule("assign", "memcpy", "memcpy_d2h", "memcpy_h2d", ignoring="dst_place_type")
def _identity(x: Value) -> Tensor:
    return x


@rule(writes=1)
def assign_out_(x: Value, out: Value) -> Tensor:
    return x


@rule("share_data", "share_data_")
def _detach(x: Value) -> Tensor:
    return pd_op.stop_gradient(x)


@rule()
def cast(x: Value, *, dtype: DType) -> Tensor:
    return convert(x, dtype)


@rule(**{"lambda": [20.0]})  # type: ignore[arg-type]
def mish(x: Value) -> Tensor:
    return x * pd_op.tanh(pd_op.softplus(x))


@rule()
def softplus(x: Value, *, beta: float, threshold: float) -> Tensor:
    if beta > 0:
        return pd_op.softplus(x, beta=beta, threshold=threshold)
    return pd_op.where(beta * x > threshold, x, pd_op.softplus(beta * x) / beta)


@rule()
def logit(x: Value, *, eps: float) -> Tensor:
    x = pd_op.clip(x, eps, max(eps, 1 - eps)) if eps else x
    return pd_op.log(x / (1 - x))


@rule(is_test=[True])
def rrelu(x: Value, *, lower: float, upper: float) -> Tensor:
    return pd_op.leaky_relu(x, (lower + upper) / 2)


@rule()
def equal(x: Value, y: Value) -> Tensor:
    """In Paddle 3.3, floats are equal if they are less than 1e-15 apart."""
    if x.dtype.kind != "f":
        return x == y
    return (x == y) | (convert(abs(x - y), FLOAT64) < 1e-15)


@rule()
def not_equal(x: Value, y: Value) -> Tensor:
    return ~equal(x, y) if x.dtype.kind == "f" else x != y


@rule()
def floor_divide(x: Value, y: Value) -> Tensor:
    return x // _divisor(y)


@rule()
def remainder(x: Value, y: Value) -> Tensor:
    return x % _divisor(y)


def _divisor(y: Value) -> Value:
    if y.dtype.kind != "f":
        require((number(y) if y.size == 1 else y) != 0, "an integer is divided by zero")
    return y


@rule()
def elementwise_pow(x: Value, y: Value) -> Tensor:
    if x.dtype.kind != "i" or y.dtype.kind != "i":
        return x**y
    require((x != 0) | (y >= 0), "the integer 0 is raised to a negative power")
    # A negative power is truncated, so it is zero unless the base is 1 or -1.
    return pd_op.where((y < 0) & (abs(x) != 1), 0, x ** pd_op.where(y < 0, y & 1, y))


@rule()
def isclose(x: Value, y: Value, rtol: Value, atol: Value, *, equal_nan: bool) -> Tensor:
    is_near = pd_op.isfinite(y) & (abs(x - y) <= number(atol) + number(rtol) * abs(y))
    return (x == y) | is_near | ((x != x) & (y != y) & equal_nan)


@rule()
def allclose(*operands: Value, equal_nan: bool) -> Tensor:
    return isclose(*operands, equal_nan=equal_nan).all()


@rule("round")
def _round(x: Value, *, decimals: int = 0) -> Tensor:
    if x.dtype.kind != "f":
        return x
    return pd_op.rint(x * 10.0**decimals) / 10.0**decimals if decimals else pd_op.rint(x)


@rule()
def scale(x: Value, factor: Value, *, bias: float, bias_after_scale: bool) -> Tensor:
    times = number_like(factor, x)
    if x.dtype.kind == "f" and not isinstance(times, Value):
        return pd_op.scale(x, times, bias, bias_after_scale)
    bias = bias if x.dtype.kind == "f" else int(bias)
    if x.dtype.kind == "u":  # `1 - x` has a factor of -1, which wraps around
        modulus = 1 << 8 * x.dtype.itemsize
        times, bias = times if isinstance(times, Value) else times % modulus, bias % modulus
    x = x if bias_after_scale or not bias else x + bias
    x = x * times if isinstance(times, Value) or times != 1 else x
    return x + bias if bias_after_scale and bias else x


@rule()
def increment(x: Value, *, value: float) -> Tensor:
    return x + (value if x.dtype.kind == "f" else int(value))


@rule()
def clip(x: Value, low: Value, high: Value) -> Tensor:
    least, greatest = number_like(low, x), number_like(high, x)
    require(least <= greatest, "the lower bound of a clip is above the upper one")
    return pd_op.clip(x, least, greatest)


@rule()
def matmul(x: Value, y: Value, *, transpose_x: bool, transpose_y: bool) -> Tensor:
    return (x.mT if transpose_x and x.ndim > 1 else x) @ (y.mT if transpose_y and y.ndim > 1 else y)


@rule()
def addmm(z: Value, x: Value, y: Value, *, beta: float, alpha: float) -> Tensor:
    """As in BLAS, a factor of 0 leaves its term out, even a NaN."""
    term = alpha * (x @ y) if alpha else pd_op.zeros_like(x @ y)
    return beta * z + term if beta else term


@rule()
def solve(a: Value, b: Value) -> Tensor:
    are_vectors = b.shape == a.shape[:-1]
    return pd_op.solve(a, b[..., None])[..., 0] if are_vectors else pd_op.solve(a, b)


@rule()
def einsum(operands: list[Value], *, equation: str) -> Tensor:
    return pd_op.einsum(equation, *operands)


def _reduction(name: str) -> Callable[..., Tensor]:
    def reduce(
        x: Value,
        axes: Value | None = None,
        *,
        keepdim: bool,
        axis: tuple[int, ...] = (),
        reduce_all: bool = False,
        dtype: DType | None = None,
    ) -> Tensor:
        listed = axis if axes is None else integers(axes)
        over = listed if listed and x.ndim and not reduce_all else None
        return getattr(pd_op, name)(x, over, keepdim, dtype=dtype)

    return reduce


for _name in ("sum", "mean", "max", "min", "prod", "logsumexp"):
    rule(_name)(_reduction(_name))
for _name in ("any", "all"):
    rule(_name, misdeclared=True)(_reduction(_name))
rule("amax")(_reduction("max"))
rule("amin")(_reduction("min"))


@rule(ignoring="epsilon")  # which only Paddle's gradient uses
def p_norm(x: Value, *, porder: float, axis: int, keepdim: bool, asvector: bool) -> Tensor:
    over = None if asvector or not x.ndim else axis
    if math.isinf(porder):
        return (pd_op.max if porder > 0 else pd_op.min)(abs(x), over, keepdim)
    if porder == 0:
        return pd_op.sum(x != 0, over, keepdim, dtype=x.dtype)
    if porder == 1:
        return pd_op.sum(abs(x), over, keepdim)
    return pd_op.p_norm(x, over, keepdim, order=porder)


@rule()
def frobenius_norm(x: Value, axes: Value, *, keep_dim: bool, reduce_all: bool) -> Tensor:
    listed = integers(axes)
    return pd_op.p_norm(x, listed if listed and x.ndim and not reduce_all else None, keep_dim)


@rule()
def dist(x: Value, y: Value, *, p: float) -> Tensor:
    return p_norm(x - y, porder=p, axis=0, keepdim=False, asvector=True)


@rule()
def searchsorted(table: Value, values: Value, *, right: bool, out_int32: bool) -> Tensor:
    dtype = INT32 if out_int32 else INT64
    if table.ndim == 1:
        return convert(pd_op.searchsorted(table, values, "right" if right else "left"), dtype)
    table, values = table[..., None, :], values[..., None]
    is_later = table > values if right else table >= values  # never for NaN, which goes last
    return (~is_later).sum(-1, dtype=dtype)


def _arg_reduction(op: Any) -> Callable[..., Tensor]:
    def search(
        x: Value, axis: Value, *, keepdims: bool, flatten: bool, dtype: DType | None
    ) -> Tensor:
        found = op(x, None if flatten or not x.ndim else integer(axis), keepdims=keepdims)
        return found if dtype is None else convert(found, dtype)

    return search


rule("argmax")(_arg_reduction(pd_op.argmax))
rule("argmin")(_arg_reduction(pd_op.argmin))


@rule(exclusive=[False])
def cumsum(x: Value, axis: Value, *, flatten: bool, reverse: bool) -> Tensor:
    if not (x.ndim or flatten):
        return x
    return pd_op.cumsum(x, None if flatten else integer(axis), reverse=reverse)


@rule(result_count=2, ignoring="stable")
def argsort(x: Value, *, axis: int, descending: bool) -> Any:
    if not x.ndim:
        return x, pd_op.zeros_like(x, INT64)
    order = pd_op.argsort(x, axis, descending=descending)
    return pd_op.take_along_axis(x, order, axis), order


@rule(result_count=2, ignoring="sorted")
def topk(x: Value, k: Value, *, axis: int, largest: bool) -> Any:
    if not x.ndim:
        return x, pd_op.zeros_like(x, INT64)
    (count,), axis = sizes(k), normalise_axis(axis, x.ndim)
    require_within(count, 0, size_of(x, axis), "k is negative, or more than the size of the axis")
    order = pd_op.argsort(x, axis, descending=largest)[along(axis, slice(count))]
    return pd_op.take_along_axis(x, order, axis), order


@rule()
def one_hot(x: Value, classes: Value) -> Tensor:
    (count,) = sizes(classes)
    return pd_op.unsqueeze(pd_op.check_label(x, count), -1) == pd_op.arange(count)


@rule()
def sequence_mask(lengths: Value, max_length: Value, *, out_dtype: DType) -> Tensor:
    (count,) = sizes(max_length)
    count = convert(lengths.max(), INT64) if is_exactly(count, -1) else count
    return convert(pd_op.arange(count) < pd_op.unsqueeze(lengths, -1), out_dtype)


@rule(exclusive=[False])
def cumprod(x: Value, *, dim: int, reverse: bool) -> Tensor:
    return pd_op.cumprod(x, dim, reverse=reverse) if x.ndim else x


@rule(result_count=2, ignoring="numeric_stable_mode", use_softmax=[True])
def cross_entropy_with_softmax(
    logits: Value, labels: Value, *, soft_label: bool, ignore_index: int, axis: int
) -> Any:
    if soft_label:
        loss = pd_op.unsqueeze(pd_op.cross_entropy(logits, labels, axis), axis)
    else:
        is_ignored = labels == ignore_index
        classes = pd_op.squeeze(pd_op.where(is_ignored, 0, labels), axis)
        losses = pd_op.unsqueeze(pd_op.cross_entropy(logits, classes, axis), axis)
        loss = pd_op.where(is_ignored, 0, losses)
    return pd_op.softmax(logits, axis), loss
