"""`sin`, `cos` and `tan` of huge arguments, and `fmod`, in LLVM IR.

Native code calls the C library for these, and a GPU has none.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

from pir.core.ir.types import FLOAT64, INT64
from pir.lowering.codegen.llvm.vector import Operand, Variable, Vector
from pir.lowering.codegen.math import scalar_math as m
from pir.lowering.codegen.math.floats import bits_of, fma

_PLACES = 1216
#: `floor(2 / pi * 2**_PLACES)`
_TWO_OVER_PI = int(
    "a2f9836e4e441529fc2757d1f534ddc0db6295993c439041fe5163abdebbc561b7246e3a424d"
    "d2e006492eea09d1921cfe1deb1cb129a73ee88235f52ebb4484e99c7026b45f7e413991d639"
    "835339f49c845f8bbdf9283b1ff897ffde05980fef2f118b5a0a6d1f6d367ecf27cb09b74f46"
    "3f669e5fea2d7527bac7ebe5f17b3d0739f78a5292ea6bfb5fb11f8d5d0856033046fc7b6bab",
    16,
)
_HALF_PI_REST = 6.123233995736766e-17  # what `math.pi / 2` lacks


def _quarter_turns(size: Vector) -> tuple[Operand, Operand]:
    """`n` and `r` with `size = n pi / 2 + r` modulo `2 pi`, by Payne and Hanek's method.

    `size` is an integer times a power of two, and only 192 bits of `2 / pi` matter to the product:
    those above add whole turns, and those below are lost in rounding.
    """
    fn, bits = size.fn, bits_of(size)
    whole, exponent = bits & (2**52 - 1) | 2**52, (bits >> 52) - 1075
    words = ", ".join(f"i64 {_TWO_OVER_PI >> 64 * k & (2**64 - 1)}" for k in range(21))
    fn.globals["two_over_pi"] = f"@two_over_pi = internal constant [21 x i64] [{words}]"
    shift = _PLACES - 190 - exponent
    address = fn.emit(f"getelementptr i64, ptr @two_over_pi, {shift >> 6}")
    window = fn.emit(f"load i256, ptr {address}, align 8")
    window = fn.emit(f"lshr i256 {window}, {fn.emit(f'zext {shift & 63} to i256')}")
    turns = fn.emit(f"mul i256 {window}, {fn.emit(f'zext {whole} to i256')}")  # times 2**192

    def word(lowest: int) -> Operand:
        shifted = fn.emit(f"lshr i256 {turns}, {lowest}")
        return Vector(fn, fn.emit(f"trunc i256 {shifted} to i64"), INT64)

    top = word(128)
    n = (top + 2**61) >> 62
    units = top - (n << 62)  # of 2**-62 quarter turns, and with a sign
    high = units.astype(FLOAT64)
    below = (word(75) & (2**53 - 1)).astype(FLOAT64) * 2.0**-53
    low = (units - high.astype(INT64)).astype(FLOAT64) + below
    low += (word(22) & (2**53 - 1)).astype(FLOAT64) * 2.0**-106
    high, low = high + low, low - ((high + low) - high)
    return n, fma(high, math.pi / 2, high * _HALF_PI_REST + low * (math.pi / 2)) * 2.0**-62


def _circular(name: str, x: Vector) -> Operand:
    fn, (n, r) = x.fn, _quarter_turns(m.abs(x))
    n, r = m.where(x < 0, -n, n) + int(name == "cos"), m.where(x < 0, -r, r)
    # `r` is too small to get here again, but the formulas do not know that.
    outer, fn.substitutes = fn.substitutes, dict.fromkeys(fn.substitutes, m.positive)
    sin, cos = m.sin(r), m.cos(r)
    fn.substitutes = outer
    if name == "tan":
        found = m.where(n & 1, -cos / sin, sin / cos)
    else:
        found = m.where(n & 1, cos, sin) * m.where(n & 2, -1.0, 1.0)
    return m.where(m.isfinite(x), found, math.nan)


def _fmod(x: Vector, y: Vector) -> Operand:
    """Long division in base 2, where every step is exact."""
    fn, is_defined = x.fn, m.isfinite(x) & (m.abs(y) > 0)
    rest, step = Variable(m.abs(x)), Variable(m.abs(y))

    def double() -> str:
        step.set(doubled := step.get() * 2)
        return str((doubled * 2 <= rest.get()).name)

    def subtract() -> str:
        rest.set(m.where(rest.get() >= step.get(), rest.get() - step.get(), rest.get()))
        is_more = step.get() > m.abs(y)
        step.set(step.get() / 2)
        return str(is_more.name)

    fn.repeat((is_defined & (m.abs(y) * 2 <= m.abs(x))).name, double)
    fn.repeat((is_defined & (m.abs(y) <= m.abs(x))).name, subtract)
    return m.where(is_defined, m.copysign(rest.get(), x), math.nan)


def _call(name: str, formula: Callable[..., Vector], *operands: Vector) -> Vector:
    """Each function is compiled once, for float64, and out of line."""
    fn, wide = operands[0].fn, [x.astype(FLOAT64) for x in operands]
    if name not in fn.globals:
        parameters = [Vector(fn, f"%{fn.name()}", FLOAT64) for _ in operands]
        body = fn.text_of(lambda: f"ret {formula(*parameters)}")
        head = f"define internal double @rare_{name}({', '.join(map(str, parameters))})"
        fn.globals[name] = f"{head} noinline cold nounwind {{\n{body}\n}}"
    found = wide[0].like(f"call double @rare_{name}({', '.join(map(str, wide))})")
    return found.astype(operands[0].dtype)


SUBSTITUTES: dict[str, Callable[..., Vector]] = {
    "fmod": partial(_call, "fmod", _fmod),
    **{name: partial(_call, name, partial(_circular, name)) for name in ("sin", "cos", "tan")},
}
