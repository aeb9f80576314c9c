"""The functions of `scipy.special` that are not ops of their own."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from pir.core.building.operands import as_strong, as_tensor
from pir.core.building.value import Tensor
from pir.core.ir.registry import DEFINITIONS
from pir.core.ir.types import (
    FLOAT64,
)
from pir.dialects import pd_op
from pir.dialects.pd_op.elementwise.logic import require
from pir.dialects.pd_op.reduction.statistics import constant_peak
from pir.dialects.pd_op.special.base import Special, special_dtype
from pir.dialects.pd_op.support.promotion import (
    as_operand,
    convert,
    floating,
    promote,
)
from pir.dialects.pd_op.support.shape_rules import (
    normalise_axes,
)

__all__ = [
    "cbrt", "comb", "erf", "erfc", "exp2", "expit", "expm1", "exprel", "factorial", "kl_div",
    "log1p", "log_expit", "log_softmax", "loggamma", "logsumexp", "multigammaln", "ndtr",
    "polygamma", "softmax",
]  # fmt: skip

#: The others.
OPS = {
    name.removeprefix("pd_op."): op for name, op in DEFINITIONS.items() if isinstance(op, Special)
}
del OPS["polygamma"]


def _float(x: Tensor) -> Tensor:
    return convert(x := as_operand(x), special_dtype(x))


def _of_float(op: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    return lambda x: op(_float(x))


erf = _of_float(pd_op.erf)
erfc = _of_float(pd_op.erfc)
expit = _of_float(pd_op.sigmoid)
expm1 = _of_float(pd_op.expm1)
log1p = _of_float(pd_op.log1p)
exp2 = _of_float(pd_op.exp2)
cbrt = _of_float(pd_op.cbrt)


def ndtr(x: Tensor) -> Tensor:
    return pd_op.erfc(_float(x) * -math.sqrt(0.5)) / 2


def exprel(x: Tensor) -> Tensor:
    """Near zero by its series, whose derivatives do not cancel."""
    x = _float(x)
    series = reduce(lambda total, k: 1 + total * x / k, range(16, 1, -1), 1)
    return pd_op.where(abs(x) < 0.5, series, pd_op.where(x == np.inf, x, np.expm1(x) / x))


def log_expit(x: Tensor) -> Tensor:
    return -pd_op.logaddexp(0, -_float(x))


def kl_div(x: Tensor, y: Tensor) -> Tensor:
    return pd_op.rel_entr(x, y) - x + y


def loggamma(x: Tensor) -> Tensor:
    return pd_op.where((x := _float(x)) < 0, np.nan, pd_op.gammaln(x))


def polygamma(n: int, x: Tensor, /) -> Tensor:
    x = pd_op.cast(x, FLOAT64)
    return pd_op.polygamma(x, n=n) if (n := operator.index(n)) else pd_op.psi(x)


def multigammaln(a: Tensor, d: int) -> Tensor:
    a, d = pd_op.cast(a, FLOAT64), operator.index(d)
    require(a > (d - 1) / 2, "`a` must be greater than (d - 1) / 2")
    terms = pd_op.gammaln(a[..., None] - np.arange(d) / 2)
    return d * (d - 1) / 4 * math.log(math.pi) + pd_op.sum(terms, -1)


def factorial(n: Tensor) -> Tensor:
    return pd_op.where((n := pd_op.cast(n, FLOAT64)) < 0, 0, pd_op.gamma(n + 1))


def comb(N: Tensor, k: Tensor) -> Tensor:
    N, k = as_strong(N), as_strong(k)
    return pd_op.where((k <= N) & (k >= 0), pd_op.binom(N, k), 0)


def softmax(x: Tensor, axis: Any = None) -> Tensor:
    return pd_op.softmax(x, normalise_axes(axis, np.ndim(x)))


def log_softmax(x: Tensor, axis: Any = None) -> Tensor:
    return pd_op.log_softmax(x, normalise_axes(axis, np.ndim(x)))


def logsumexp(
    a: Tensor, axis: Any = None, b: Tensor = None, keepdims: bool = False, return_sign: bool = False
) -> Any:
    if b is None and not return_sign:
        return pd_op.logsumexp(a, axis, keepdims)
    a, b = np.broadcast_arrays(*map(floating, promote(as_tensor(a), 1 if b is None else b)))
    peak = constant_peak(pd_op.where(b == 0, -np.inf, a), axes := normalise_axes(axis, a.ndim))
    peak = pd_op.where(np.isfinite(peak), peak, 0)
    total = pd_op.sum(pd_op.absorbing_multiply(b, np.exp(a - peak)), axes, keepdims)
    found = np.log(abs(total) if return_sign else total) + pd_op.reshape_as(peak, total)
    return (found, np.sign(total)) if return_sign else found
