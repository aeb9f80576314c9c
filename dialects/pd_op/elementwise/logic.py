"""Comparisons, tests, logic and selection."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from pir.core.building.value import Tensor, Value
from pir.core.definition import Namespace, Operand
from pir.core.diagnostics.errors import Error, OutOfRangeError
from pir.core.ir.registry import lookup
from pir.core.ir.traits import Trait
from pir.core.ir.types import BOOL, INT64, UINT64, DType
from pir.core.operation import Op
from pir.dialects.pd_op.elementwise.base import (
    CheapBinary,
    CheapUnary,
    Check,
    Elementwise,
)
from pir.dialects.pd_op.support.promotion import common_dtype, kind_of, limits


class Comparison(CheapBinary):
    def dtypes(self, *operands: Tensor, **attrs: Any) -> Sequence[DType]:
        dtypes = super().dtypes(*operands)
        if dtypes[0].kind in "iu":
            # NumPy compares with a Python integer exactly, even one that the dtype cannot hold.
            lowest, highest = limits(dtypes[0])
            numbers = (x for x in operands if kind_of(x) is int)
            if any(isinstance(x, Value) or not lowest <= x <= highest for x in numbers):
                wide = (UINT64 if kind_of(x) is UINT64 else INT64 for x in operands)
                return *wide, BOOL
        return dtypes

    def scalar(self, m: Namespace, x: Operand, y: Operand) -> Operand:
        compare = getattr(m, self.ufunc.__name__)
        if x.dtype == y.dtype:
            return compare(x, y)
        signed, signs = (x, (-1, 1)) if x.dtype == INT64 else (y, (1, -1))  # the other is a uint64
        return m.where(signed < 0, compare(*signs), compare(x.astype(UINT64), y.astype(UINT64)))


class LessThan(Comparison):
    """`x < y`."""

    ufunc = np.less


class LessEqual(Comparison):
    """`x <= y`."""

    ufunc = np.less_equal


class GreaterThan(Comparison):
    """`x > y`."""

    ufunc = np.greater


class GreaterEqual(Comparison):
    """`x >= y`."""

    ufunc = np.greater_equal


class Equal(Comparison):
    """`x == y`."""

    ufunc = np.equal


class NotEqual(Comparison):
    """`x != y`."""

    ufunc = np.not_equal


class BitwiseAnd(CheapBinary):
    """`x & y`."""

    ufunc = np.bitwise_and


class BitwiseOr(CheapBinary):
    """`x | y`."""

    ufunc = np.bitwise_or


class BitwiseXor(CheapBinary):
    """`x ^ y`."""

    ufunc = np.bitwise_xor


class BitwiseNot(CheapUnary):
    """`~x`."""

    ufunc = np.invert


class LeftShift(CheapBinary):
    """`x << y`. A count that is negative or too large shifts every bit out."""

    ufunc = np.left_shift


class RightShift(CheapBinary):
    """`x >> y`, which keeps the sign."""

    ufunc = np.right_shift


class LogicalAnd(CheapBinary):
    """Whether both are nonzero."""

    ufunc = np.logical_and


class LogicalOr(CheapBinary):
    """Whether either is nonzero."""

    ufunc = np.logical_or


class LogicalXor(CheapBinary):
    """Whether exactly one is nonzero."""

    ufunc = np.logical_xor


class LogicalNot(CheapUnary):
    """Whether `x` is zero."""

    ufunc = np.logical_not


class IsNan(CheapUnary):
    """Whether `x` is NaN."""

    ufunc = np.isnan


class IsInf(CheapUnary):
    """Whether `x` is an infinity."""

    ufunc = np.isinf


class IsFinite(CheapUnary):
    """Whether `x` is neither NaN nor an infinity."""

    ufunc = np.isfinite


class SignBit(CheapUnary):
    """Whether `x` has a minus sign, as -0.0 does."""

    ufunc = np.signbit


class Where(Elementwise):
    """`x` where `condition` holds and `y` elsewhere. What is left out gets no gradient."""

    traits = {Trait.CHEAP, Trait.COMPLEX, Trait.SELECTS}

    def dtypes(self, *operands: Tensor, **attrs: Any) -> Sequence[DType]:
        return BOOL, *[common_dtype(*operands[1:])] * 3

    def scalar(self, m: Namespace, condition: Operand, x: Operand, y: Operand) -> Operand:
        return m.where(condition, x, y)

    def vjp(self, grad: Value, condition: Value, x: Value, y: Value) -> Any:
        reduce_as = lookup("pd_op.reduce_as")
        return None, reduce_as(self(condition, grad, 0), x), reduce_as(self(condition, 0, grad), y)

    def picked(self, op: Op) -> Sequence[Tensor | None]:
        condition = Value.of(op.operands[0])
        return None, condition, logical_not(condition)


class CheckCount(Check):
    """The int64 `count` if it `is_valid`, and otherwise the error `problem`."""

    def dtypes(self, *operands: Tensor, **attrs: Any) -> Sequence[DType]:
        return INT64, BOOL, INT64

    def scalar(self, m: Namespace, count: Operand, is_valid: Operand, *, problem: str) -> Operand:
        m.require(is_valid, lambda: Error(problem))
        return count


class CheckIndex(Check):
    """The int64 `index` counted from the front, or an `IndexError` if it lies outside `size`."""

    def dtypes(self, *operands: Tensor, **attrs: Any) -> Sequence[DType]:
        return INT64, INT64, INT64

    def scalar(self, m: Namespace, index: Operand, size: Operand) -> Operand:
        position = m.where(index < 0, index + size, index)
        m.require(
            (position >= 0) & (position < size), lambda: OutOfRangeError("index out of range")
        )
        return position


def require(holds: Tensor, problem: str) -> None:
    """Raise `problem` when the program runs, unless `holds` for all elements."""
    check_count(0, lookup("pd_op.all")(holds), problem=problem)


less_than = LessThan("pd_op.less_than")
less_equal = LessEqual("pd_op.less_equal")
greater_than = GreaterThan("pd_op.greater_than")
greater_equal = GreaterEqual("pd_op.greater_equal")
equal = Equal("pd_op.equal")
not_equal = NotEqual("pd_op.not_equal")
bitwise_and = BitwiseAnd("pd_op.bitwise_and")
bitwise_or = BitwiseOr("pd_op.bitwise_or")
bitwise_xor = BitwiseXor("pd_op.bitwise_xor")
bitwise_not = BitwiseNot("pd_op.bitwise_not")
bitwise_left_shift = LeftShift("pd_op.bitwise_left_shift")
bitwise_right_shift = RightShift("pd_op.bitwise_right_shift")
logical_and = LogicalAnd("pd_op.logical_and")
logical_or = LogicalOr("pd_op.logical_or")
logical_xor = LogicalXor("pd_op.logical_xor")
logical_not = LogicalNot("pd_op.logical_not")
isnan = IsNan("pd_op.isnan")
isinf = IsInf("pd_op.isinf")
isfinite = IsFinite("pd_op.isfinite")
signbit = SignBit("pd_op.signbit")
where = Where("pd_op.where")
check_count = CheckCount("pd_op.check_count")
check_index = CheckIndex("pd_op.check_index")

#: These are functions of `pir` too.
__all__ = [
    "bitwise_and", "bitwise_left_shift", "bitwise_or", "bitwise_right_shift", "bitwise_xor",
    "equal", "greater_equal", "isfinite", "isinf", "isnan", "less_equal", "logical_and",
    "logical_not", "logical_or", "logical_xor", "not_equal", "signbit",
]  # fmt: skip
