"""Logarithms, from `x = m * 2 ** e` and `log(m) = 2 atanh((m - 1) / (m + 1))`."""

from __future__ import annotations

import math

from pir.lowering.codegen.llvm.vector import Operand, mul_add, select
from pir.lowering.codegen.math.coefficients import LN2, LOG, LOG10_2, LONG_LOG, TWO_THIRDS
from pir.lowering.codegen.math.floats import (
    copysign,
    fabs,
    fma,
    frexp,
    mantissa_bits,
    polynomial,
    sqrt,
)

_LN2 = math.log(2)


def _parts(x: Operand) -> tuple[Operand, Operand]:
    """`e` and `log(m)`."""
    m, e = frexp(x)
    f = m - 1
    s = f / (m + 1)
    square = s * s
    # 2 s = f - s f, and `f` is exact, so the rounding of `s` touches only a small term.
    return e, mul_add(s, mul_add(square, polynomial(square, LOG[x.dtype]), -f), f)


def log(x: Operand) -> Operand:
    e, rest = _parts(x)
    return mul_add(e, _LN2, rest)


def log2(x: Operand) -> Operand:
    e, rest = _parts(x)
    return mul_add(rest, 1 / _LN2, e)


def log10(x: Operand) -> Operand:
    e, rest = _parts(x)
    high, low = LOG10_2[x.dtype]
    return fma(e, high, mul_add(e, low, rest * math.log10(math.e)))


def log1p(x: Operand) -> Operand:
    rounded = 1 + x
    lost = (x - (rounded - 1)) / rounded
    return copysign(log(rounded) + select(lost == lost, lost, 0), x)


def long_log(x: Operand) -> tuple[Operand, Operand]:
    """The logarithm as a sum of two floats, with the ten or so more bits that `pow` needs."""
    m, e = frexp(x)
    f = m - 1
    s = f / (m + 1)
    square = s * s
    cube = s * square
    cube_low = mul_add(s, fma(s, s, -square), fma(s, square, -cube))
    # What the rounding of `s` took from the logarithm: the division's remainder over 1 + s.
    low = fma(-s, f, fma(s, -2, f)) * (1 - s) * polynomial(square, (1, 1, 1))

    high_part, low_part = TWO_THIRDS[x.dtype]
    factor, factor_low = _long_fma(square, polynomial(square, LONG_LOG[x.dtype]), high_part)
    low = mul_add(cube, factor_low + low_part, mul_add(cube_low, factor, low))

    high_part, low_part = LN2[x.dtype]
    leading = fma(e, high_part, s + s)
    low = mul_add(e, low_part, low) + (fma(e, high_part, -leading) + (s + s))
    high, lost = _long_fma(cube, factor, leading)
    return high, low + lost


def _long_fma(x: Operand, y: Operand, larger: Operand) -> tuple[Operand, Operand]:
    """`x * y + larger`, and what its rounding lost."""
    total = fma(x, y, larger)
    return total, fma(x, y, larger - total)


def _log1p_or_log_of_twice(size: Operand, moderate: Operand) -> Operand:
    """`log1p(moderate)`, which is `log(2 size)` long before the square of `size` overflows."""
    is_huge = size > 2.0 ** mantissa_bits(size)
    result = log1p(select(is_huge, size, moderate))
    return select(is_huge, result + _LN2, result)


def arcsinh(x: Operand) -> Operand:
    size = fabs(x)
    moderate = mul_add(size, size / (1 + sqrt(mul_add(size, size, 1))), size)
    return copysign(_log1p_or_log_of_twice(size, moderate), x)


def arccosh(x: Operand) -> Operand:
    excess = select(x < 1, math.nan, x - 1)
    return _log1p_or_log_of_twice(x, excess + sqrt(mul_add(excess, excess, excess + excess)))


def arctanh(x: Operand) -> Operand:
    size = fabs(x)
    twice = size + size
    ratio = select(size < 0.5, mul_add(twice, size / (1 - size), twice), twice / (1 - size))
    return copysign(0.5 * log1p(ratio), x)
