"""`x ** y` and `hypot` for floats, with C's special cases."""

from __future__ import annotations

import math
import operator

from pir.lowering.codegen.llvm.vector import Operand, intrinsic, mul_add, select
from pir.lowering.codegen.math.exponential import exp_of_sum
from pir.lowering.codegen.math.floats import (
    bits_of,
    copysign,
    exponent_bias,
    fabs,
    fma,
    sqrt,
)
from pir.lowering.codegen.math.logarithm import long_log
from pir.lowering.codegen.math.rare_cases import rarely

#: Exponents that take at most four roundings as products, quotients and a square root.
SHORT_EXPONENTS = frozenset(halves / 2 for halves in range(-6, 9))


def power(x: Operand, y: Operand) -> Operand:
    high, low = long_log(fabs(x))
    product = y * high
    tail = mul_add(y, low, fma(y, high, -product))
    size = exp_of_sum(product, tail)
    is_special = (bits_of(x) < 0) | (tail != tail)  # NaN if a factor of the product is not finite
    return rarely(is_special, lambda: _special_power(x, y, size), size)


def _special_power(x: Operand, y: Operand, size: Operand) -> Operand:
    size = select((y == 0) | (fabs(x) == 1), 1, size)
    is_whole = intrinsic("trunc", y) == y
    is_odd = is_whole & (intrinsic("trunc", y * 0.5) != y * 0.5)
    is_complex = (x < 0) & (x > -math.inf) & ~is_whole
    return select(is_complex, math.nan, select(is_odd, copysign(size, x), size))


def short_power(x: Operand, exponent: float) -> Operand:
    if exponent == 0.5:  # NumPy too takes the root, though C's `pow` differs at -0 and -inf
        return sqrt(x)
    factors = [x] * int(abs(exponent))
    if exponent % 1:
        factors = [*map(fabs, factors), fabs(select(x == -math.inf, x, sqrt(x)))]
    step = operator.mul if exponent > 0 else operator.truediv
    result = x.constant(x.fn, 1, x.dtype)
    for factor in factors:
        result = step(result, factor)
    return result


def hypot(x: Operand, y: Operand) -> Operand:
    x, y = fabs(x), fabs(y)
    larger, bias = select(x > y, x, y), exponent_bias(x)
    is_large, is_small = larger > 2.0 ** (bias // 3), larger < 2.0 ** -(bias // 3)

    def rescaled(value: Operand, factor: float) -> Operand:
        return select(is_large, value / factor, select(is_small, value * factor, value))

    factor = 2.0 ** (3 * bias // 4)  # brings the squares into range
    a, b = rescaled(x, factor), rescaled(y, factor)
    length = rescaled(sqrt(mul_add(a, a, b * b)), 1 / factor)
    return select((x == math.inf) | (y == math.inf), math.inf, length)
