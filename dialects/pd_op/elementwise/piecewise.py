"""Signs and bounds: elementwise ops that are made of straight pieces."""

from __future__ import annotations

from typing import Any

import numpy as np

from pir.core.building.value import Tensor, Value
from pir.core.definition import Namespace, Operand
from pir.core.ir.traits import Trait
from pir.dialects.pd_op.elementwise.base import CheapBinary, CheapUnary, Elementwise
from pir.dialects.pd_op.elementwise.complex_numbers import complex, conjugate, imag, real
from pir.dialects.pd_op.elementwise.logic import where
from pir.dialects.pd_op.support.promotion import as_operand, common_dtype, is_complex, limits


class Abs(CheapUnary):
    """`|x|`. Its slope at zero is zero."""

    ufunc = np.absolute

    def partials(self, x: Value) -> Any:
        return conjugate(sign(x))


class Sign(CheapUnary):
    """-1, 0 or 1; NaN for NaN. For a complex number, it builds `x / abs(x)`."""

    ufunc = np.sign
    differentiable = False

    def __call__(self, x: Tensor) -> Tensor:
        if not is_complex(x := as_operand(x)):
            return super().__call__(x)
        length = abs(x)
        return where(length == 0, 0, complex(real(x) / length, imag(x) / length))

    @property
    def takes_complex(self) -> bool:
        return False


class CopySign(CheapBinary):
    """The size of `x` with the sign of `y`."""

    ufunc = np.copysign

    def partials(self, x: Value, out: Value) -> Any:
        return sign(x) * sign(out), 0


class Clip(Elementwise):
    """`minimum(maximum(x, min), max)`. Exactly on a bound, `x` gets all of the gradient."""

    traits = {Trait.CHEAP, Trait.SELECTS}

    def __call__(self, x: Tensor, min: Tensor = None, max: Tensor = None) -> Tensor:
        x = as_operand(x)
        dtype = common_dtype(x, *(as_operand(bound) for bound in (min, max) if bound is not None))
        lowest, highest = limits(dtype)
        # As in NumPy, a Python integer beyond the dtype's range is no bound.
        if min is None or (type(min) is int and min < lowest):
            min = lowest
        if max is None or (type(max) is int and max > highest):
            max = highest
        return super().__call__(x, min, max)

    def scalar(self, m: Namespace, x: Operand, min: Operand, max: Operand) -> Operand:
        return m.clip(x, min, max)

    def partials(self, x: Value, min: Value, max: Value) -> Any:
        return (x >= min) & (x <= max), (x < min) & (min <= max), (x > max) | (min > max)


abs = Abs("pd_op.abs")
sign = Sign("pd_op.sign")
copysign = CopySign("pd_op.copysign")
clip = Clip("pd_op.clip")

#: These are functions of `pir` too.
__all__ = ["abs", "clip", "copysign", "sign"]
