"""Comparisons, tests, logic and selection."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np

from pir.core.definition import Namespace, Operand
from pir.core.registry import lookup
from pir.core.types import BOOL, INT64, DType
from pir.core.value import Tensor, Value
from pir.dialects.pd_op.elementwise import Binary, Elementwise, Unary
from pir.dialects.pd_op.promotion import common_dtype, kind_of


class Operator(Elementwise):
    """A ufunc of two operands that Python has an operator for."""

    function: ClassVar[Callable[..., Any]]
    is_cheap = True

    def scalar(self, m: Namespace, x: Operand, y: Operand) -> Operand:
        return type(self).function(x, y)


class Comparison(Operator):
    def dtypes(self, *operands: Tensor, **attrs: Any) -> Sequence[DType]:
        dtypes = super().dtypes(*operands)
        if dtypes[0].kind in "iu":
            # NumPy compares with a Python integer exactly, even one that the dtype cannot hold.
            limits = np.iinfo(dtypes[0])
            numbers = (x for x in operands if kind_of(x) is int)
            if any(isinstance(x, Value) or not limits.min <= x <= limits.max for x in numbers):
                return INT64, INT64, BOOL
        return dtypes


class LessThan(Comparison):
    """`x < y`."""

    ufunc, function = np.less, operator.lt


class LessEqual(Comparison):
    """`x <= y`."""

    ufunc, function = np.less_equal, operator.le


class GreaterThan(Comparison):
    """`x > y`."""

    ufunc, function = np.greater, operator.gt


class GreaterEqual(Comparison):
    """`x >= y`."""

    ufunc, function = np.greater_equal, operator.ge


class Equal(Comparison):
    """`x == y`."""

    ufunc, function = np.equal, operator.eq


class NotEqual(Comparison):
    """`x != y`."""

    ufunc, function = np.not_equal, operator.ne


class BitwiseAnd(Operator):
    """`x & y`."""

    ufunc, function = np.bitwise_and, operator.and_


class BitwiseOr(Operator):
    """`x | y`."""

    ufunc, function = np.bitwise_or, operator.or_


class BitwiseXor(Operator):
    """`x ^ y`."""

    ufunc, function = np.bitwise_xor, operator.xor


class BitwiseNot(Elementwise):
    """`~x`."""

    ufunc, is_cheap = np.invert, True

    def scalar(self, m: Namespace, x: Operand) -> Operand:
        return ~x


class LeftShift(Binary):
    """`x << y`. A count that is negative or too large shifts every bit out."""

    ufunc, is_cheap = np.left_shift, True


class RightShift(Binary):
    """`x >> y`, which keeps the sign."""

    ufunc, is_cheap = np.right_shift, True


class LogicalAnd(Binary):
    """Whether both are nonzero."""

    ufunc, is_cheap = np.logical_and, True


class LogicalOr(Binary):
    """Whether either is nonzero."""

    ufunc, is_cheap = np.logical_or, True


class LogicalXor(Binary):
    """Whether exactly one is nonzero."""

    ufunc, is_cheap = np.logical_xor, True


class LogicalNot(Unary):
    """Whether `x` is zero."""

    ufunc, is_cheap = np.logical_not, True


class IsNan(Unary):
    """Whether `x` is NaN."""

    ufunc, is_cheap = np.isnan, True


class IsInf(Unary):
    """Whether `x` is an infinity."""

    ufunc, is_cheap = np.isinf, True


class IsFinite(Unary):
    """Whether `x` is neither NaN nor an infinity."""

    ufunc, is_cheap = np.isfinite, True


class SignBit(Unary):
    """Whether `x` has a minus sign, as -0.0 does."""

    ufunc, is_cheap = np.signbit, True


class Where(Elementwise):
    """`x` where `condition` holds and `y` elsewhere. Lanes left out get no gradient."""

    keeps_nan = True
    is_cheap = True

    def dtypes(self, *operands: Tensor, **attrs: Any) -> Sequence[DType]:
        return BOOL, *[common_dtype(*operands[1:])] * 3

    def scalar(self, m: Namespace, condition: Operand, x: Operand, y: Operand) -> Operand:
        return m.where(condition, x, y)

    def vjp(self, grad: Tensor, condition: Tensor, x: Tensor, y: Tensor) -> Any:
        reduce_as = lookup("pd_op.reduce_as")
        return None, reduce_as(self(condition, grad, 0), x), reduce_as(self(condition, 0, grad), y)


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
