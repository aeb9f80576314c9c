"""The family of ops that are functions of `scipy.special`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from pir.core.building.value import Tensor
from pir.core.definition import Namespace, Operand
from pir.core.ir.traits import Trait
from pir.core.ir.types import FLOAT16, FLOAT32, FLOAT64, DType
from pir.dialects.pd_op.elementwise.base import Elementwise
from pir.dialects.pd_op.support.promotion import common_dtype


def special_dtype(*operands: Tensor) -> DType:
    """SciPy computes in float32 or float64. A complex dtype stays, and the op refuses it."""
    dtype = common_dtype(*operands)
    return FLOAT32 if dtype == FLOAT16 else dtype if dtype.kind in "fc" else FLOAT64


class Special(Elementwise):
    def dtypes(self, *operands: Tensor, **attrs: Any) -> Sequence[DType]:
        return [special_dtype(*operands)] * (len(operands) + 1)


class FromScipy(Special):
    """SciPy computes it, by the function that has the op's name."""

    traits = {Trait.CALLS_LIBRARY}

    def call(self, m: Namespace, *operands: Operand) -> Operand:
        return getattr(m.special, self.__name__)(*operands)


class OfOne(FromScipy):
    def scalar(self, m: Namespace, x: Operand) -> Operand:
        return self.call(m, x)


class OfTwo(FromScipy):
    def scalar(self, m: Namespace, a: Operand, x: Operand) -> Operand:
        return self.call(m, a, x)
