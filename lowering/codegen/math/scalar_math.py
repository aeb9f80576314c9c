"""The `m` of scalar formulas: NumPy's functions, on vector values."""

from __future__ import annotations

import math
import operator
import struct
from collections.abc import Callable
from functools import partial
from typing import NoReturn

import numpy as np

from pir.core.diagnostics.errors import Error
from pir.core.ir.types import BOOL, FLOAT32, FLOAT64
from pir.lowering.codegen.llvm import vector
from pir.lowering.codegen.llvm.vector import (
    Operand,
    Variable,
    Vector,
    any_lane,
    intrinsic,
    select,
    unify,
)
from pir.lowering.codegen.math import (
    error_function,
    exponential,
    floats,
    logarithm,
    powers,
    remainders,
    trigonometry,
)
from pir.lowering.codegen.math import special as special

e, inf, nan, pi = math.e, math.inf, math.nan, math.pi
where, accumulate = select, vector.accumulate


def __getattr__(name: str) -> NoReturn:
    if name.startswith("_"):
        raise AttributeError(name)
    raise Error(
        f"a scalar formula uses m.{name}, which native code does not have",
        hint="use other functions of `m`, or set `native = None` to keep the op on arrays",
    )


def require(cond: Vector, error: Callable[[], Error]) -> None:
    """Raise unless `cond` holds. An op that calls this must say that it `can_raise`."""
    cond.fn.raise_if(any_lane(~cond).name, lambda number: error())


# Functions of floats.


def _of_floats(function: Callable[..., Operand], of_numbers: Callable[..., Operand]) -> Operand:
    """`function` for vectors of any dtype, and for Python numbers too, as in `m.sqrt(2)`."""

    def apply(*operands: Operand) -> Operand:
        if not any(isinstance(x, Vector) for x in operands):
            return float(of_numbers(*operands))
        return function(*(x.astype(np.promote_types(x.dtype, FLOAT32)) for x in unify(*operands)))

    return apply


def _logaddexp(x: Operand, y: Operand) -> Operand:
    return maximum(x, y) + log1p(exp(where(x == y, 0, -abs(x - y))))  # equal infinities too


sqrt = _of_floats(floats.sqrt, np.sqrt)
copysign = _of_floats(floats.copysign, np.copysign)
rint = _of_floats(partial(intrinsic, "roundeven"), np.rint)
hypot = _of_floats(powers.hypot, np.hypot)
exp = _of_floats(exponential.exp, np.exp)
exp2 = _of_floats(exponential.exp2, np.exp2)
expm1 = _of_floats(exponential.expm1, np.expm1)
sinh = _of_floats(exponential.sinh, np.sinh)
cosh = _of_floats(exponential.cosh, np.cosh)
tanh = _of_floats(exponential.tanh, np.tanh)
log = _of_floats(logarithm.log, np.log)
log2 = _of_floats(logarithm.log2, np.log2)
log10 = _of_floats(logarithm.log10, np.log10)
log1p = _of_floats(logarithm.log1p, np.log1p)
logaddexp = _of_floats(_logaddexp, np.logaddexp)
asinh = arcsinh = _of_floats(logarithm.arcsinh, np.arcsinh)
acosh = arccosh = _of_floats(logarithm.arccosh, np.arccosh)
atanh = arctanh = _of_floats(logarithm.arctanh, np.arctanh)
sin = _of_floats(trigonometry.sin, np.sin)
cos = _of_floats(trigonometry.cos, np.cos)
tan = _of_floats(trigonometry.tan, np.tan)
asin = arcsin = _of_floats(trigonometry.arcsin, np.arcsin)
acos = arccos = _of_floats(trigonometry.arccos, np.arccos)
atan = arctan = _of_floats(trigonometry.arctan, np.arctan)
atan2 = arctan2 = _of_floats(trigonometry.arctan2, np.arctan2)
# These have their names from scipy.special.
erf, erfc, expit = error_function.erf, error_function.erfc, exponential.sigmoid


def _rounding(name: str) -> Callable[[Vector], Vector]:
    return lambda x: intrinsic(name, x) if x.dtype.kind == "f" else x


floor, ceil, trunc, round = map(_rounding, ("floor", "ceil", "trunc", "roundeven"))


def isnan(x: Operand) -> Operand:
    return x != x


def isinf(x: Operand) -> Operand:
    return abs(x) == inf if x.dtype.kind == "f" else x != x


def isfinite(x: Operand) -> Operand:
    return abs(x) < inf if x.dtype.kind == "f" else x == x


def signbit(x: Operand) -> Operand:
    return (floats.bits_of(x) if x.dtype.kind == "f" else x) < 0


def nextafter(x: Operand, y: Operand) -> Operand:
    x, y = unify(x, y)
    bits = floats.bits_of(x)
    stepped = where((x < y) == (x > 0), bits + 1, bits - 1)
    least = floats.bits_of(y) & np.iinfo(bits.dtype).min | 1
    moved = where(x == 0, least, stepped).view(x.dtype)
    return where(isnan(x), x, where((x == y) | isnan(y), y, moved))


# Functions of any number.


def abs(x: Operand) -> Operand:
    if x.dtype.kind == "f":
        return floats.fabs(x)
    return where(x < 0, -x, x) if x.dtype.kind == "i" else x


def sign(x: Operand) -> Operand:
    return where(x > 0, 1, where(x == 0, 0, where(x < 0, -1, x)))


def positive(x: Operand) -> Operand:
    return x


def square(x: Operand) -> Operand:
    return x * x


def maximum(x: Operand, y: Operand) -> Vector:
    x, y = unify(x, y)
    return _or_nan(x, where(x > y, x, y))


def minimum(x: Operand, y: Operand) -> Vector:
    x, y = unify(x, y)
    return _or_nan(x, where(x < y, x, y))


def _or_nan(x: Vector, picked: Vector) -> Vector:
    """In a reduction `x` is the new term, so the test for NaN does not wait for the total."""
    return where(x != x, math.nan, picked) if x.dtype.kind == "f" else picked


def clip(x: Operand, low: Operand, high: Operand) -> Operand:
    x = x if low is None else maximum(x, low)
    return x if high is None else minimum(x, high)


def power(x: Operand, y: Operand) -> Operand:
    exponent = _known_float(y)
    x, y = unify(x, y)
    if x.dtype.kind != "f":
        return _integer_power(x, y)
    if exponent in powers.SHORT_EXPONENTS:
        return powers.short_power(x, exponent)
    return powers.power(x, y)


def _known_float(x: Operand) -> Operand:
    """The value of `x` if it is a constant, and otherwise None."""
    if not isinstance(x, Vector):
        return x
    is_literal = x.dtype in (FLOAT32, FLOAT64) and x.name.startswith("0x")
    return struct.unpack(">d", bytes.fromhex(x.name[2:]))[0] if is_literal else None


def _integer_power(x: Vector, y: Vector) -> Vector:
    result, square, exponent = map(Variable, (unify(1, x)[0], x, maximum(y, 0)))

    def next_bit() -> str:
        bits = exponent.get()
        result.set(where((bits & 1).astype(BOOL), result.get() * square.get(), result.get()))
        square.set(square.get() * square.get())
        exponent.set(bits >> 1)
        return any_lane(bits > 1).name

    x.fn.repeat("true", next_bit, max_iterations=64)
    return result.get()


absolute = fabs = abs
conjugate = positive  # complex numbers never get here
pow = power
fmod, truncated_divide = remainders.fmod, remainders.truncated_divide
add, subtract, negative = operator.add, operator.sub, operator.neg
multiply, divide = operator.mul, operator.truediv


# Logic.


less, less_equal, equal = operator.lt, operator.le, operator.eq
greater, greater_equal, not_equal = operator.gt, operator.ge, operator.ne
bitwise_and, bitwise_or, bitwise_xor = operator.and_, operator.or_, operator.xor
invert = operator.invert


def logical_and(x: Operand, y: Operand) -> Operand:
    return (x != 0) & (y != 0)


def logical_or(x: Operand, y: Operand) -> Operand:
    return (x != 0) | (y != 0)


def logical_xor(x: Operand, y: Operand) -> Operand:
    return (x != 0) ^ (y != 0)


def logical_not(x: Operand) -> Operand:
    return x == 0


def _shifts_everything_out(count: Operand) -> Operand:
    return (count < 0) | (count >= 8 * count.dtype.itemsize)


def left_shift(x: Operand, count: Operand) -> Operand:
    x, count = unify(x, count)
    return where(_shifts_everything_out(count), 0, x << count)


def right_shift(x: Operand, count: Operand) -> Operand:
    x, count = unify(x, count)
    return where(_shifts_everything_out(count), -(x < 0).astype(x.dtype), x >> count)
