"""Circular and hyperbolic functions, and their inverses. Angles are in radians."""

from __future__ import annotations

from typing import Any

import numpy as np

from pir.core.building.value import Value
from pir.dialects.pd_op.elementwise.base import Binary, Unary
from pir.dialects.pd_op.elementwise.transcendental import hypot, rsqrt, sigmoid_slope


class Sin(Unary):
    """The sine."""

    ufunc = np.sin

    def partials(self, x: Value) -> Any:
        return cos(x)


class Cos(Unary):
    """The cosine."""

    ufunc = np.cos

    def partials(self, x: Value) -> Any:
        return -sin(x)


class Tan(Unary):
    """The tangent."""

    ufunc = np.tan

    def partials(self, out: Value) -> Any:
        return 1 + out * out


class Asin(Unary):
    """The inverse sine."""

    ufunc = np.arcsin

    def partials(self, x: Value) -> Any:
        return rsqrt((1 - x) * (1 + x))


class Acos(Unary):
    """The inverse cosine."""

    ufunc = np.arccos

    def partials(self, x: Value) -> Any:
        return -rsqrt((1 - x) * (1 + x))


class Atan(Unary):
    """The inverse tangent."""

    ufunc = np.arctan

    def partials(self, x: Value) -> Any:
        return 1 / (1 + x * x)


class Atan2(Binary):
    """The angle whose tangent is `x / y`, in the quadrant that their signs give."""

    ufunc = np.arctan2

    def partials(self, x: Value, y: Value) -> Any:
        length = hypot(x, y)
        return y / length / length, -x / length / length


class Sinh(Unary):
    """The hyperbolic sine."""

    ufunc = np.sinh

    def partials(self, x: Value) -> Any:
        return cosh(x)


class Cosh(Unary):
    """The hyperbolic cosine."""

    ufunc = np.cosh

    def partials(self, x: Value) -> Any:
        return sinh(x)


class Tanh(Unary):
    """The hyperbolic tangent."""

    ufunc = np.tanh

    def partials(self, x: Value, out: Value) -> Any:
        if x.dtype.kind == "c":
            return 1 - out * out
        return 4 * sigmoid_slope(x + x)  # `out` is named for the same reason as in `sigmoid`


class Asinh(Unary):
    """The inverse hyperbolic sine."""

    ufunc = np.arcsinh

    def partials(self, x: Value) -> Any:
        return rsqrt(1 + x * x) if x.dtype.kind == "c" else 1 / hypot(x, 1)


class Acosh(Unary):
    """The inverse hyperbolic cosine."""

    ufunc = np.arccosh

    def partials(self, x: Value) -> Any:
        return rsqrt(x - 1) * rsqrt(x + 1)


class Atanh(Unary):
    """The inverse hyperbolic tangent."""

    ufunc = np.arctanh

    def partials(self, x: Value) -> Any:
        return 1 / ((1 - x) * (1 + x))


sin = Sin("pd_op.sin")
cos = Cos("pd_op.cos")
tan = Tan("pd_op.tan")
asin = Asin("pd_op.asin")
acos = Acos("pd_op.acos")
atan = Atan("pd_op.atan")
atan2 = Atan2("pd_op.atan2")
sinh = Sinh("pd_op.sinh")
cosh = Cosh("pd_op.cosh")
tanh = Tanh("pd_op.tanh")
asinh = Asinh("pd_op.asinh")
acosh = Acosh("pd_op.acosh")
atanh = Atanh("pd_op.atanh")

#: These are functions of `pir` too.
__all__ = [
    "acos", "acosh", "asin", "asinh", "atan", "atan2", "atanh", "cos", "cosh", "sin", "sinh", "tan",
    "tanh",
]  # fmt: skip
