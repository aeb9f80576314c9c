"""Rounding, whole quotients and remainders."""

from __future__ import annotations

from typing import Any

import numpy as np

from pir.core.building.value import Value
from pir.core.definition import Emitter, Namespace, NativeTensor, Operand
from pir.core.ir.traits import Trait
from pir.core.ir.types import TensorType
from pir.dialects.pd_op.elementwise.base import Binary, CheapUnary, Elementwise


class Rounding(CheapUnary):
    differentiable = False


class Floor(Rounding):
    """The greatest whole number that is not above `x`."""

    ufunc = np.floor


class Ceil(Rounding):
    """The least whole number that is not below `x`."""

    ufunc = np.ceil


class Trunc(Rounding):
    """`x` without its fraction."""

    ufunc = np.trunc


class Rint(Rounding):
    """The nearest whole number, as a float. A tie goes to the even one."""

    ufunc = np.rint


class Round(Elementwise):
    """The nearest whole number, in the dtype of `x`. A tie goes to the even one."""

    traits = {Trait.CHEAP, Trait.COMPLEX}
    differentiable = False

    def scalar(self, m: Namespace, x: Operand) -> Operand:
        return m.rint(x) if x.dtype.kind in "fc" else x


class NextAfter(Binary):
    """The float next to `x` on the side of `y`."""

    ufunc = np.nextafter

    def native(
        self, g: Emitter, result: TensorType, *operands: NativeTensor, **attrs: Any
    ) -> NativeTensor:
        def step(m: Namespace, *lanes: Operand) -> Operand:
            return m.nextafter(*(x.astype(result.dtype) for x in lanes))  # float16 arrives widened

        return g.map(result, step, *operands)

    def partials(self) -> Any:
        return 1, 0


def _divmod(m: Namespace, x: Operand, y: Operand) -> tuple[Operand, Operand]:
    """NumPy's: the quotient rounds down, and the remainder has the sign of `y`."""
    rest = m.fmod(x, y)
    overshoots = (rest != 0) & ((rest < 0) != (y < 0))
    remainder = m.where(overshoots, rest + y, rest)
    if x.dtype.kind != "f":
        quotient = m.truncated_divide(x, y)
        return m.where(overshoots, quotient - 1, quotient), remainder
    near = (x - rest) / y
    near = m.where(overshoots, near - 1, near)
    whole = m.where(near - m.floor(near) > 0.5, m.floor(near) + 1, m.floor(near))
    quotient = m.where(y == 0, x / y, m.where(near == 0, m.copysign(0, x / y), whole))
    return quotient, m.where(rest == 0, m.copysign(0, y), remainder)


class FloorDivide(Elementwise):
    """`x // y`. An integer divided by zero is zero."""

    ufunc = np.floor_divide
    differentiable = False

    def scalar(self, m: Namespace, x: Operand, y: Operand) -> Operand:
        return _divmod(m, x, y)[0]


class Remainder(Elementwise):
    """`x % y`, with the sign of `y`."""

    ufunc = np.remainder

    def scalar(self, m: Namespace, x: Operand, y: Operand) -> Operand:
        return _divmod(m, x, y)[1]

    def partials(self, x: Value, y: Value) -> Any:
        return 1, -(x // y)


class Fmod(Binary):
    """What is left of `x` after dividing by `y`, with the sign of `x`."""

    ufunc = np.fmod

    def partials(self, x: Value, y: Value, out: Value) -> Any:
        return 1, rint((out - x) / y)


floor = Floor("pd_op.floor")
ceil = Ceil("pd_op.ceil")
trunc = Trunc("pd_op.trunc")
rint = Rint("pd_op.rint")
round = Round("pd_op.round")
nextafter = NextAfter("pd_op.nextafter")
floor_divide = FloorDivide("pd_op.floor_divide")
remainder = Remainder("pd_op.remainder")
fmod = Fmod("pd_op.fmod")

#: These are functions of `pir` too.
__all__ = ["ceil", "floor", "floor_divide", "fmod", "nextafter", "remainder", "trunc"]
