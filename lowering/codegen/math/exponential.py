"""`exp` and related functions, by range reduction to `x = n ln 2 + r` with a small `r`."""

from __future__ import annotations

import math

from pir.lowering.codegen.llvm.vector import Operand, mul_add, select
from pir.lowering.codegen.math.coefficients import COTH, EXP, EXPM1, LN2
from pir.lowering.codegen.math.floats import (
    at_least,
    at_most,
    copysign,
    exponent_bias,
    fabs,
    fma,
    ldexp,
    mantissa_bits,
    nearest,
    polynomial,
    with_exponent,
)

_LN2 = math.log(2)


def exp_limit(x: Operand) -> float:
    """Beyond this, either way, `exp` is zero or infinite."""
    return (exponent_bias(x) + mantissa_bits(x) + 2) * _LN2


def _saturation(x: Operand) -> float:
    """Beyond this, 1 is lost beside `exp(x)`."""
    return (mantissa_bits(x) + 4) * _LN2


def _clamped(x: Operand) -> Operand:
    return at_least(at_most(x, exp_limit(x)), -exp_limit(x))


def _reduced(x: Operand, scale: float = 1) -> tuple[Operand, Operand]:
    """`n` and `r`, with `x = n ln 2 * scale + r`."""
    n, _ = nearest(x, 1 / (_LN2 * scale))
    high, low = LN2[x.dtype]
    return n, mul_add(n, -low * scale, fma(n, -high * scale, x))


def _small_expm1(r: Operand) -> Operand:
    return mul_add(r * r, polynomial(r, EXPM1[r.dtype]), r)


def _small_exp_as_ratio(r: Operand) -> tuple[Operand, Operand]:
    """A numerator and a denominator of `exp(2 r)`, which differ by `2 r`.

    For functions that divide anyway, this halves the length of the polynomial.
    """
    square = r * r
    excess = polynomial(square, COTH[r.dtype])
    return mul_add(square, excess, 1 + r), mul_add(square, excess, 1 - r)


def exp(x: Operand) -> Operand:
    n, r = _reduced(_clamped(x))
    return ldexp(polynomial(r, (1, *EXP[x.dtype])), n)


def exp_of_sum(x: Operand, tail: Operand) -> Operand:
    """`exp(x + tail)` for a tiny `tail`, so closely that a result which is a float is exact."""
    tail = select(fabs(x) < exp_limit(x), tail, 0)
    x = _clamped(x)
    n, _ = nearest(x, 1 / _LN2)
    high, low = LN2[x.dtype]
    r, tail = fma(n, -high, x), mul_add(n, -low, tail)
    head = 1 + r
    rest = mul_add(r * r, polynomial(r, EXPM1[x.dtype]), (1 - head) + r)
    return ldexp(head + mul_add(tail, head + rest, rest), n)


def exp2(x: Operand) -> Operand:
    limit = exp_limit(x) / _LN2
    x = at_least(at_most(x, limit), -limit)
    n, _ = nearest(x, 1)
    return ldexp(polynomial((x - n) * _LN2, (1, *EXP[x.dtype])), n)


def _scaled_expm1(n: Operand, small: Operand) -> Operand:
    """`2 ** n * (1 + small) - 1`."""
    return ldexp(small + (1 - ldexp(1, -n)), n)


def expm1(x: Operand) -> Operand:
    n, r = _reduced(at_least(at_most(x, exp_limit(x)), -_saturation(x)))
    return copysign(_scaled_expm1(n, _small_expm1(r)), x)


def one_minus_exp_of_negated(x: Operand) -> Operand:
    """`1 - exp(-x)`, for `x` from 0 to about a hundred."""
    n, biased = nearest(x, -1 / _LN2, exponent_bias(x))
    power = with_exponent(biased, x)  # as it shrinks, so does the error of a rounded ln 2
    return mul_add(-power, _small_expm1(fma(n, -_LN2, -x)), 1 - power)


def sinh(x: Operand) -> Operand:
    size = at_most(fabs(x), exp_limit(x))
    n, r = _reduced(size)
    small = _small_expm1(r)
    grown = _scaled_expm1(n, small)
    moderate = 0.5 * (grown + grown / (grown + 1))
    return copysign(select(size < _saturation(x), moderate, ldexp(1 + small, n - 1)), x)


def cosh(x: Operand) -> Operand:
    n, r = _reduced(at_most(fabs(x), exp_limit(x)))
    half = ldexp(1 + _small_expm1(r), n - 1)
    return half + 0.25 / half


def tanh(x: Operand) -> Operand:
    size = at_most(fabs(x), _saturation(x) / 2)
    n, biased = nearest(size, 2 / _LN2, exponent_bias(x) - 1)
    r = fma(n, -_LN2 / 2, size)  # the error of a rounded ln 2 fades as tanh flattens
    above, below = _small_exp_as_ratio(r)
    rise = mul_add(with_exponent(biased, x) - 0.5, above, r)  # expm1(2 size) * below / 2
    return copysign(rise / (rise + below), x)


def sigmoid(x: Operand) -> Operand:
    n, r = _reduced(at_least(at_most(x, _saturation(x)), -exp_limit(x)) * 0.5, 0.5)
    above, below = _small_exp_as_ratio(r)
    above = ldexp(above, n)
    return above / (above + below)
