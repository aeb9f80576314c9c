"""Building blocks of the elementary functions: polynomials, rounding, exponents and mantissas."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from pir.core.ir.types import INT32
from pir.lowering.codegen.llvm.vector import Operand, intrinsic, mul_add, select, unify
from pir.lowering.codegen.math import avx512

fabs = partial(intrinsic, "fabs")
sqrt = partial(intrinsic, "sqrt")
copysign = partial(intrinsic, "copysign")
#: `x * y + z` with one rounding, where accuracy depends on that.
fma = partial(intrinsic, "fma")

_BETWEEN_THREE_QUARTERS_AND_THREE_HALVES_OR_NAN = 0b1111  # how `vgetmant` normalises


def mantissa_bits(x: Operand) -> int:
    return int(np.finfo(x.dtype).nmant)


def exponent_bias(x: Operand) -> int:
    return int(np.finfo(x.dtype).maxexp) - 1


def bits_of(x: Operand) -> Operand:
    return x.view(f"i{x.dtype.itemsize}")


def at_most(x: Operand, limit: float) -> Operand:
    """One instruction, which keeps NaN."""
    return select(x > limit, limit, x)


def at_least(x: Operand, limit: float) -> Operand:
    return select(x < limit, limit, x)


def polynomial(x: Operand, coefficients: Sequence[Operand]) -> Operand:
    """Estrin's scheme for the small terms, which is quick, and Horner's for the first, which
    keeps the sum to about one rounding."""
    first, *terms = coefficients
    power = x
    while len(terms) > 3:
        pairs = [mul_add(power, high, low) for low, high in zip(terms[::2], terms[1::2])]
        terms, power = pairs + terms[2 * len(pairs) :], power * power
    total = terms.pop()
    while terms:
        total = mul_add(power, total, terms.pop())
    return mul_add(x, total, first)


def nearest(x: Operand, factor: float, offset: int = 0) -> tuple[Operand, Operand]:
    """The integer nearest `x * factor`, and integer lanes whose low bits are it plus `offset`."""
    shifter = 1.5 * 2 ** mantissa_bits(x) + offset  # so large that no fraction survives beside it
    shifted = mul_add(x, factor, shifter)
    return shifted - shifter, bits_of(shifted)


def with_exponent(biased: Operand, like: Operand) -> Operand:
    """The power of two whose exponent field is the low bits of `biased`."""
    return (biased << mantissa_bits(like)).view(like.dtype)


def ldexp(x: Operand, n: Operand) -> Operand:
    """`x * 2 ** n`, for a whole float `n` of up to twice the largest exponent."""
    x, n = unify(x, n)
    if avx512.is_available(x):
        return avx512.instruction("scalef", x, n)
    _, twice_biased = nearest(n, 1, 2 * exponent_bias(x))
    half = twice_biased >> 1
    return x * with_exponent(half, x) * with_exponent(twice_biased - half, x)


def frexp(x: Operand) -> tuple[Operand, Operand]:
    """`m` in [0.75, 1.5) and a whole float `e`, with `x = m * 2 ** e`.

    Where the logarithm of `x` is not finite, `m + e` is that logarithm.
    """
    if avx512.is_available(x):
        form = _BETWEEN_THREE_QUARTERS_AND_THREE_HALVES_OR_NAN
        m: Operand = avx512.instruction("getmant", x, immediate=form)
        of_x, of_m = (avx512.instruction("getexp", each) for each in (x, m))
        return m, of_x - of_m
    places = mantissa_bits(x)
    is_subnormal = x < float(np.finfo(x.dtype).smallest_normal)
    lowest = (2 * exponent_bias(x) - 1) << (places - 1)  # the bits of 0.75
    above = bits_of(select(is_subnormal, x * 2.0**places, x)) - lowest
    m = ((above & (2**places - 1)) + lowest).view(x.dtype)
    e = (above >> places).astype(INT32).astype(x.dtype)
    e = select(is_subnormal, e - places, e)
    special = select(x == 0, -math.inf, select(x < 0, math.nan, x))
    return m, select((x > 0) & (x < math.inf), e, special)
