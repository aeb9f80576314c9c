"""`erf` and `erfc`, each by one formula over its whole range, so that no lane's work is wasted."""

from __future__ import annotations

import math

from pir.core.ir.types import FLOAT32, FLOAT64
from pir.lowering.codegen.llvm.vector import Operand, mul_add, select
from pir.lowering.codegen.math.coefficients import ERF, ERFC
from pir.lowering.codegen.math.exponential import (
    exp_limit,
    exp_of_sum,
    one_minus_exp_of_negated,
)
from pir.lowering.codegen.math.floats import at_most, copysign, fabs, fma, polynomial

_ERF_IS_ONE_FROM = {FLOAT32: 4, FLOAT64: 6}


def erf(x: Operand) -> Operand:
    size = at_most(fabs(x), _ERF_IS_ONE_FROM[x.dtype])
    exponent = mul_add(size, polynomial(size, ERF[x.dtype]), size)
    return copysign(one_minus_exp_of_negated(exponent), x)


def erfc(x: Operand) -> Operand:
    size = at_most(fabs(x), math.sqrt(exp_limit(x)))
    square, inverse = size * size, 1 / (size + 2)
    # Both quotients by `size + 2` are refined, so that the rounding of that sum does not count.
    u = mul_add(inverse, -4, 1)
    u = mul_add(fma(-size, u, fma(u + 1, -2, size)), inverse, u)
    fitted = polynomial(u, ERFC[x.dtype])
    scaled = mul_add(fitted, inverse, inverse)
    scaled_low = (fma(-scaled, size, 1) + fma(scaled, -2, fitted)) * inverse
    decay = exp_of_sum(-square, fma(-size, size, square))
    tail = mul_add(decay, scaled, decay * scaled_low)
    return select(x < 0, 2 - tail, tail)
