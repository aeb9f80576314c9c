"""Functions that work element by element on broadcast operands."""

from __future__ import annotations

import builtins
from collections.abc import Callable
from typing import TypeVar

from pir.core.definition import OpDef, atomic
from pir.core.operands import as_tensor
from pir.core.value import Tensor
from pir.dialects import pd_op
from pir.dialects.pd_op.promotion import floating, promote

__all__ = [
    "abs",
    "acos",
    "acosh",
    "add",
    "allclose",
    "asin",
    "asinh",
    "atan",
    "atan2",
    "atanh",
    "bitwise_and",
    "bitwise_invert",
    "bitwise_left_shift",
    "bitwise_or",
    "bitwise_right_shift",
    "bitwise_xor",
    "ceil",
    "clip",
    "conj",
    "copysign",
    "cos",
    "cosh",
    "divide",
    "equal",
    "erf",
    "erfc",
    "exp",
    "exp2",
    "expm1",
    "floor",
    "floor_divide",
    "fmod",
    "greater",
    "greater_equal",
    "hypot",
    "imag",
    "isclose",
    "isfinite",
    "isinf",
    "isnan",
    "less",
    "less_equal",
    "log",
    "log1p",
    "log2",
    "log10",
    "logaddexp",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "maximum",
    "minimum",
    "multiply",
    "negative",
    "nextafter",
    "not_equal",
    "positive",
    "pow",
    "power",
    "real",
    "reciprocal",
    "relu",
    "remainder",
    "round",
    "rsqrt",
    "sigmoid",
    "sign",
    "signbit",
    "silu",
    "sin",
    "sinh",
    "sqrt",
    "square",
    "subtract",
    "tan",
    "tanh",
    "trunc",
]  # fmt: skip

Function = TypeVar("Function", bound=Callable[..., Tensor])


def _named(function: Function, op: OpDef, name: str | None) -> Function:
    function.__name__ = function.__qualname__ = name or op.name.removeprefix("pd_op.")
    function.__doc__ = op.description
    return function


def _unary(op: OpDef, name: str | None = None) -> Callable[[Tensor], Tensor]:
    return _named(lambda x, /: op(x), op, name)


def _binary(op: OpDef, name: str | None = None) -> Callable[[Tensor, Tensor], Tensor]:
    return _named(lambda x, y, /: op(x, y), op, name)


abs = _unary(pd_op.abs)
acos = _unary(pd_op.acos)
acosh = _unary(pd_op.acosh)
asin = _unary(pd_op.asin)
asinh = _unary(pd_op.asinh)
atan = _unary(pd_op.atan)
atanh = _unary(pd_op.atanh)
bitwise_invert = _unary(pd_op.bitwise_not, "bitwise_invert")
ceil = _unary(pd_op.ceil)
cos = _unary(pd_op.cos)
cosh = _unary(pd_op.cosh)
erf = _unary(pd_op.erf)
erfc = _unary(pd_op.erfc)
exp = _unary(pd_op.exp)
exp2 = _unary(pd_op.exp2)
expm1 = _unary(pd_op.expm1)
floor = _unary(pd_op.floor)
isfinite = _unary(pd_op.isfinite)
isinf = _unary(pd_op.isinf)
isnan = _unary(pd_op.isnan)
log = _unary(pd_op.log)
log1p = _unary(pd_op.log1p)
log2 = _unary(pd_op.log2)
log10 = _unary(pd_op.log10)
logical_not = _unary(pd_op.logical_not)
negative = _unary(pd_op.negative)
positive = _unary(pd_op.positive)
reciprocal = _unary(pd_op.reciprocal)
relu = _unary(pd_op.relu)
rsqrt = _unary(pd_op.rsqrt)
sigmoid = _unary(pd_op.sigmoid)
sign = _unary(pd_op.sign)
signbit = _unary(pd_op.signbit)
silu = _unary(pd_op.silu)
sin = _unary(pd_op.sin)
sinh = _unary(pd_op.sinh)
sqrt = _unary(pd_op.sqrt)
square = _unary(pd_op.square)
tan = _unary(pd_op.tan)
tanh = _unary(pd_op.tanh)
trunc = _unary(pd_op.trunc)

add = _binary(pd_op.add)
atan2 = _binary(pd_op.atan2)
bitwise_and = _binary(pd_op.bitwise_and)
bitwise_left_shift = _binary(pd_op.bitwise_left_shift)
bitwise_or = _binary(pd_op.bitwise_or)
bitwise_right_shift = _binary(pd_op.bitwise_right_shift)
bitwise_xor = _binary(pd_op.bitwise_xor)
copysign = _binary(pd_op.copysign)
divide = _binary(pd_op.divide)
equal = _binary(pd_op.equal)
floor_divide = _binary(pd_op.floor_divide)
fmod = _binary(pd_op.fmod)
greater = _binary(pd_op.greater_than, "greater")
greater_equal = _binary(pd_op.greater_equal)
hypot = _binary(pd_op.hypot)
less = _binary(pd_op.less_than, "less")
less_equal = _binary(pd_op.less_equal)
logaddexp = _binary(pd_op.logaddexp)
logical_and = _binary(pd_op.logical_and)
logical_or = _binary(pd_op.logical_or)
logical_xor = _binary(pd_op.logical_xor)
maximum = _binary(pd_op.maximum)
minimum = _binary(pd_op.minimum)
multiply = _binary(pd_op.multiply)
nextafter = _binary(pd_op.nextafter)
not_equal = _binary(pd_op.not_equal)
pow = _binary(pd_op.pow)
remainder = _binary(pd_op.remainder)
subtract = _binary(pd_op.subtract)
power = pow


def clip(x: Tensor, /, min: Tensor = None, max: Tensor = None) -> Tensor:
    """`x`, but no less than `min` and no more than `max`."""
    return pd_op.clip(x, min, max)


@atomic
def round(x: Tensor, /, decimals: int = 0) -> Tensor:
    """The nearest number with so many decimals. A tie goes to the even one."""
    x, scale = as_tensor(x), 10.0 ** builtins.abs(decimals)
    if decimals == 0 or (decimals > 0 and x.dtype.kind != "f"):
        return pd_op.round(x)
    there, back = (multiply, divide) if decimals > 0 else (divide, multiply)
    return pd_op.cast(back(pd_op.round(there(x, scale)), scale), x.dtype)


def real(x: Tensor, /) -> Tensor:
    """`x`, since all dtypes are real."""
    return pd_op.assign(x)


def imag(x: Tensor, /) -> Tensor:
    """Zeros, since all dtypes are real."""
    return pd_op.zeros_like(x)


conj = real


@atomic
def isclose(x: Tensor, y: Tensor, /, rtol: Tensor = 1e-5, atol: Tensor = 1e-8) -> Tensor:
    """Whether `abs(x - y) <= atol + rtol * abs(y)`. An infinity is close only to itself."""
    x, y = map(floating, promote(x, y))
    return (abs(subtract(x, y)) <= add(atol, multiply(rtol, abs(y)))) & isfinite(y) | (x == y)


@atomic
def allclose(x: Tensor, y: Tensor, /, rtol: Tensor = 1e-5, atol: Tensor = 1e-8) -> Tensor:
    """Whether `isclose` holds for all elements."""
    return pd_op.all(isclose(x, y, rtol, atol))
