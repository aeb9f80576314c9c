"""Logarithms for probabilities."""

from __future__ import annotations

from typing import Any

import numpy as np

from pir.core.building.value import Value
from pir.core.definition import Namespace, Operand
from pir.dialects.pd_op.elementwise.arithmetic import absorbing_multiply
from pir.dialects.pd_op.special.base import OfOne, OfTwo, Special


class Xlogy(Special):
    """`x * log(y)`, which is zero where `x` is."""

    def scalar(self, m: Namespace, x: Operand, y: Operand) -> Operand:
        return m.where((x == 0) & (y == y), 0, x * m.log(y))

    def partials(self, x: Value, y: Value) -> Any:
        return np.log(y), absorbing_multiply(x, 1 / y)


class Xlog1py(Special):
    """`x * log1p(y)`, which is zero where `x` is."""

    def scalar(self, m: Namespace, x: Operand, y: Operand) -> Operand:
        return m.where((x == 0) & (y == y), 0, x * m.log1p(y))

    def partials(self, x: Value, y: Value) -> Any:
        return np.log1p(y), absorbing_multiply(x, 1 / (1 + y))


class Logit(OfOne):
    """`log(x / (1 - x))`, the inverse of the sigmoid."""

    def partials(self, x: Value) -> Any:
        return 1 / (x * (1 - x))


class Entr(OfOne):
    """`-x * log(x)`, which is zero at zero and -inf below."""

    def partials(self, x: Value) -> Any:
        return -1 - np.log(x)


class RelEntr(OfTwo):
    """`a * log(a / x)`, which is zero where `a` is."""

    def partials(self, a: Value, x: Value) -> Any:
        return 1 + np.log(a / x), -absorbing_multiply(a, 1 / x)


xlogy = Xlogy("pd_op.xlogy")
xlog1py = Xlog1py("pd_op.xlog1py")
logit = Logit("pd_op.logit")
entr = Entr("pd_op.entr")
rel_entr = RelEntr("pd_op.rel_entr")
