"""Roots, exponentials and trigonometry."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np

from pir.core.definition import Namespace, Operand
from pir.core.value import Tensor
from pir.dialects.pd_op.elementwise import Elementwise


class Elementary(Elementwise):
    """A ufunc of one operand that scalar formulas have under the same name."""

    ufunc: ClassVar[np.ufunc]

    def scalar(self, m: Namespace, x: Operand) -> Operand:
        return getattr(m, self.ufunc.__name__)(x)


class Sqrt(Elementary):
    """The square root."""

    ufunc = np.sqrt

    def partials(self, out: Tensor) -> Any:
        return 0.5 / out


class Exp(Elementary):
    """`e ** x`."""

    ufunc = np.exp

    def partials(self, out: Tensor) -> Any:
        return out


class Log(Elementary):
    """The natural logarithm."""

    ufunc = np.log

    def partials(self, x: Tensor) -> Any:
        return 1 / x


class Sin(Elementary):
    """The sine of an angle in radians."""

    ufunc = np.sin

    def partials(self, x: Tensor) -> Any:
        return cos(x)


class Cos(Elementary):
    """The cosine of an angle in radians."""

    ufunc = np.cos

    def partials(self, x: Tensor) -> Any:
        return -sin(x)


class Tanh(Elementary):
    """The hyperbolic tangent."""

    ufunc = np.tanh

    def partials(self, out: Tensor) -> Any:
        return 1 - out * out


sqrt = Sqrt("pd_op.sqrt")
exp = Exp("pd_op.exp")
log = Log("pd_op.log")
sin = Sin("pd_op.sin")
cos = Cos("pd_op.cos")
tanh = Tanh("pd_op.tanh")
