"""Circular functions, from `x = n pi / 2 + r`, and their inverses."""

from __future__ import annotations

import math
from typing import NamedTuple

from pir.core.ir.types import FLOAT32, FLOAT64
from pir.lowering.codegen.llvm.vector import Operand, mul_add, select, unify
from pir.lowering.codegen.math.coefficients import ASIN, ATAN, COS, COT, HALF_PI, SIN
from pir.lowering.codegen.math.floats import (
    bits_of,
    copysign,
    fabs,
    fma,
    nearest,
    polynomial,
    sqrt,
)
from pir.lowering.codegen.math.rare_cases import c_library, rarely

# Up to here, three pieces of pi / 2 leave `r` accurate. The C library takes over beyond.
_LARGEST_ANGLE = {FLOAT32: 2.0**18, FLOAT64: 2.0**44}


class _Angle(NamedTuple):
    quadrant: Operand  # `n`, in the low bits
    r: Operand
    square: Operand
    sin: Operand  # of `r`
    cos: Operand


def _reduced(x: Operand) -> _Angle:
    """Shared by the functions of one argument. LLVM drops what none of them uses."""
    fn = x.fn
    if (key := (_Angle, x.name, x.dtype)) not in fn.known:
        n, quadrant = nearest(x, 2 / math.pi)
        r = x
        for piece in HALF_PI[x.dtype]:
            r = fma(n, -piece, r)
        square = r * r
        sin = r * mul_add(square, polynomial(square, SIN[x.dtype]), 1)
        cos = polynomial(square, (1, *COS[x.dtype]))
        fn.known[key] = _Angle(quadrant, r, square, sin, cos)
    angle: _Angle = fn.known[key]
    return angle


def _unless_huge(name: str, x: Operand, usual: Operand) -> Operand:
    return rarely(fabs(x) > _LARGEST_ANGLE[x.dtype], lambda: c_library(name, x), usual)


def _sine(angle: _Angle, quarter_turns: int) -> Operand:
    is_even = (angle.quadrant & 1) == 0
    size = select(is_even, *((angle.cos, angle.sin) if quarter_turns else (angle.sin, angle.cos)))
    top = 8 * size.dtype.itemsize - 1
    sign = ((angle.quadrant + quarter_turns) << (top - 1)) & (-1 << top)
    return (bits_of(size) ^ sign).view(size.dtype)


def sin(x: Operand) -> Operand:
    return _unless_huge("sin", x, _sine(_reduced(x), 0))


def cos(x: Operand) -> Operand:
    return _unless_huge("cos", x, _sine(_reduced(x), 1))


def tan(x: Operand) -> Operand:
    angle = _reduced(x)
    is_even, r = (angle.quadrant & 1) == 0, angle.r
    r_cot = polynomial(angle.square, (1, *COT[x.dtype]))
    return _unless_huge("tan", x, select(is_even, r, -r_cot) / select(is_even, r_cot, r))


def _first_quadrant(rise: Operand, run: Operand) -> tuple[Operand, Operand]:
    """Whether the point is nearer the vertical axis, and its angle from the nearer axis."""
    is_steep = rise > run
    t = select(is_steep, run, rise) / select(is_steep, rise, run)
    t = select(rise == run, (rise != 0).astype(t.dtype), t)  # two zeros, or two infinities
    square = t * t
    return is_steep, mul_add(t * square, polynomial(square, ATAN[t.dtype]), t)


def arctan2(y: Operand, x: Operand) -> Operand:
    y, x = unify(y, x)
    is_steep, angle = _first_quadrant(fabs(y), fabs(x))
    angle = select(is_steep, math.pi / 2 - angle, angle)
    return copysign(select(bits_of(x) < 0, math.pi - angle, angle), y)


def arctan(x: Operand) -> Operand:
    return arctan2(x, 1)


def _small_arcsin(size: Operand) -> tuple[Operand, Operand]:
    """Whether `size` is above a half; and there `acos(size) / 2`, elsewhere `asin(size)`."""
    is_large = size > 0.5
    square = select(is_large, mul_add(size, -0.5, 0.5), size * size)
    t = select(is_large, sqrt(square), size)
    return is_large, mul_add(t * square, polynomial(square, ASIN[t.dtype]), t)


def arcsin(x: Operand) -> Operand:
    is_large, angle = _small_arcsin(fabs(x))
    return copysign(select(is_large, mul_add(angle, -2, math.pi / 2), angle), x)


def arccos(x: Operand) -> Operand:
    is_large, angle = _small_arcsin(fabs(x))
    near_an_end = select(x < 0, mul_add(angle, -2, math.pi), angle + angle)
    return select(is_large, near_an_end, math.pi / 2 - copysign(angle, x))
