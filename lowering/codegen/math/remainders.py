"""Division with a remainder, rounding towards zero as the processor does."""

from __future__ import annotations

import math

import numpy as np

from pir.lowering.codegen.llvm.vector import Operand, Vector, intrinsic, select, unify
from pir.lowering.codegen.math.floats import copysign, fabs, fma, mantissa_bits
from pir.lowering.codegen.math.rare_cases import c_library, rarely


def _safe_divisor(x: Vector, y: Vector) -> Vector:
    """1 where the processor would trap: at zero, and for the lowest integer over -1."""
    traps = y == 0
    if x.dtype.kind == "i":
        traps |= (x == np.iinfo(x.dtype).min) & (y == -1)
    return select(traps, 1, y)


def truncated_divide(x: Operand, y: Operand) -> Operand:
    """Integer division towards zero; zero for a divisor of zero."""
    x, y = unify(x, y)
    instruction = "sdiv" if x.dtype.kind == "i" else "udiv"
    return select(y == 0, 0, x.like(f"{instruction} {x}, {_safe_divisor(x, y).name}"))


def fmod(x: Operand, y: Operand) -> Operand:
    x, y = unify(x, y)
    if x.dtype.kind != "f":
        instruction = "srem" if x.dtype.kind == "i" else "urem"
        return x.like(f"{instruction} {x}, {_safe_divisor(x, y).name}")
    size, step = fabs(x), fabs(y)
    quotient: Operand = intrinsic("trunc", size / step)
    rest = fma(-quotient, step, size)  # exact, and below zero if the division rounded up
    usual = copysign(select(rest < 0, rest + step, rest), x)
    is_hard = (quotient >= 2.0 ** mantissa_bits(x)) | (step == math.inf)
    return rarely(is_hard, lambda: c_library("fmod", x, y), usual)
