"""Roots, powers, exponentials, logarithms and the error function."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from pir.core.building.value import Tensor, Value
from pir.core.definition import Namespace, Operand
from pir.core.definition.op_def import SafeOperands
from pir.core.diagnostics.errors import UnlikePythonError
from pir.core.ir.traits import Trait
from pir.core.ir.types import tensor_type
from pir.core.operation import Op
from pir.dialects.pd_op.elementwise.arithmetic import absorbing_multiply
from pir.dialects.pd_op.elementwise.base import Binary, Elementwise, FloatFormula, Unary
from pir.dialects.pd_op.elementwise.logic import isinf, where


def saturated(x: Tensor) -> Tensor:
    """`x` within ±1000, for a slope that is flat beyond that. This avoids `0 * inf`."""
    return where(abs(x) > 1000, 1000 * np.sign(x), x)


class Sqrt(Unary):
    """The square root."""

    ufunc = np.sqrt

    def partials(self, out: Value) -> Any:
        return 0.5 / out


class Rsqrt(FloatFormula):
    """`1 / sqrt(x)`."""

    traits = {Trait.COMPLEX}

    def scalar(self, m: Namespace, x: Operand) -> Operand:
        return 1 / m.sqrt(x)

    def partials(self, out: Value) -> Any:
        return -0.5 * out * out * out


class Cbrt(Elementwise):
    """The cube root."""

    ufunc = np.cbrt

    def scalar(self, m: Namespace, x: Operand) -> Operand:
        """A step of Newton's method makes up for the rounding of one third."""
        near = m.copysign(m.power(m.abs(x), 1 / 3), x)
        return m.where((x == 0) | m.isinf(x), x, near - (near - x / (near * near)) / 3)

    def partials(self, out: Value) -> Any:
        return 1 / (3 * out * out)


class Hypot(Binary):
    """`sqrt(x * x + y * y)`, without overflow. Its slopes at the origin are zero."""

    ufunc = np.hypot

    def partials(self, x: Value, y: Value, out: Value) -> Any:
        # The slope is discontinuous at the origin, which higher derivatives must see.
        return [where(out == 0, absorbing_multiply(side, math.inf), side / out) for side in (x, y)]


class Pow(Elementwise):
    """`x ** y`. For integers, a negative `y` is an error."""

    ufunc = np.power

    def can_raise(self, op: Op) -> bool:
        return tensor_type(op.results[0]).dtype.kind == "i"

    def safe_operands(self, op: Op) -> SafeOperands:
        return {0: lambda: False, 1: lambda: True}  # bools take on the dtype of the operand

    def scalar(self, m: Namespace, x: Operand, y: Operand) -> Operand:
        if y.dtype.kind == "i":
            problem = "Integers to negative integer powers are not allowed."
            hint = "make the base a float, as in 2.0**n"
            m.require(y >= 0, lambda: UnlikePythonError(problem, hint=hint))
        return m.power(x, y)

    def partials(self, x: Value, y: Value, out: Value) -> Any:
        return absorbing_multiply(y, x ** (y - 1)), absorbing_multiply(out, log(x))


class Exp(Unary):
    """`e ** x`."""

    ufunc = np.exp

    def partials(self, out: Value) -> Any:
        return out


class Exp2(Unary):
    """`2 ** x`."""

    ufunc = np.exp2

    def partials(self, out: Value) -> Any:
        return out * math.log(2)


class Expm1(Unary):
    """`exp(x) - 1`, accurate near zero."""

    ufunc = np.expm1

    def partials(self, x: Value) -> Any:
        return exp(x)


class Sigmoid(FloatFormula):
    """`1 / (1 + exp(-x))`."""

    def scalar(self, m: Namespace, x: Operand) -> Operand:
        return m.expit(x)

    def partials(self, x: Value, out: Value) -> Any:
        # `out` is named so that saved text tells this gradient op from one that read only `out`.
        return sigmoid_slope(x)


class SigmoidSlope(FloatFormula):
    """`sigmoid(x) * sigmoid(-x)`, the derivative of the sigmoid, accurate in both tails."""

    def scalar(self, m: Namespace, x: Operand) -> Operand:
        small = m.exp(-m.abs(x))
        return small / ((1 + small) * (1 + small))

    def partials(self, x: Value, out: Value) -> Any:
        return -out * np.tanh(0.5 * x)


class Log(Unary):
    """The natural logarithm."""

    ufunc = np.log

    def partials(self, x: Value) -> Any:
        return 1 / x


class Log2(Unary):
    """The logarithm to base 2."""

    ufunc = np.log2

    def partials(self, x: Value) -> Any:
        return math.log2(math.e) / x


class Log10(Unary):
    """The logarithm to base 10."""

    ufunc = np.log10

    def partials(self, x: Value) -> Any:
        return math.log10(math.e) / x


class Log1p(Unary):
    """`log(1 + x)`, accurate near zero."""

    ufunc = np.log1p

    def partials(self, x: Value) -> Any:
        return 1 / (1 + x)


class LogAddExp(Binary):
    """`log(exp(x) + exp(y))`, without overflow."""

    ufunc = np.logaddexp

    def partials(self, x: Value, y: Value) -> Any:
        lead = where(isinf(x) & (x == y), 0, x - y)
        return sigmoid(lead), sigmoid(-lead)


class Erf(FloatFormula):
    """The error function."""

    def scalar(self, m: Namespace, x: Operand) -> Operand:
        return m.erf(x)

    def partials(self, x: Value) -> Any:
        return 2 / math.sqrt(math.pi) * exp(-np.square(saturated(x)))


class Erfc(FloatFormula):
    """`1 - erf(x)`, accurate for large `x`."""

    def scalar(self, m: Namespace, x: Operand) -> Operand:
        return m.erfc(x)

    def partials(self, x: Value) -> Any:
        return -2 / math.sqrt(math.pi) * exp(-np.square(saturated(x)))


sqrt = Sqrt("pd_op.sqrt")
rsqrt = Rsqrt("pd_op.rsqrt")
cbrt = Cbrt("pd_op.cbrt")
hypot = Hypot("pd_op.hypot")
pow = Pow("pd_op.pow")
exp = Exp("pd_op.exp")
exp2 = Exp2("pd_op.exp2")
expm1 = Expm1("pd_op.expm1")
sigmoid = Sigmoid("pd_op.sigmoid")
sigmoid_slope = SigmoidSlope("pd_op.sigmoid_slope")
log = Log("pd_op.log")
log2 = Log2("pd_op.log2")
log10 = Log10("pd_op.log10")
log1p = Log1p("pd_op.log1p")
logaddexp = LogAddExp("pd_op.logaddexp")
erf = Erf("pd_op.erf")
erfc = Erfc("pd_op.erfc")

#: These are functions of `pir` too.
__all__ = [
    "erf", "erfc", "exp", "exp2", "expm1", "hypot", "log", "log1p", "log2", "log10", "logaddexp",
    "pow", "rsqrt", "sigmoid", "sqrt",
]  # fmt: skip
