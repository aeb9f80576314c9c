"""Relatives of the error function and of the normal distribution."""

from __future__ import annotations

import math
from functools import reduce
from typing import Any

import numpy as np

from pir.core.building.value import Tensor, Value
from pir.dialects.pd_op.elementwise.logic import where
from pir.dialects.pd_op.elementwise.transcendental import erfc
from pir.dialects.pd_op.special.base import OfOne

_ROOT_PI = math.sqrt(math.pi)
_FAR = 12  # from here, 13 terms of an asymptotic series are exact in float64


def _slope_of_log(x: Tensor) -> Tensor:
    """The normal density over its integral. Far to the left, both would underflow."""
    z = -x / math.sqrt(2)
    return math.sqrt(2 / math.pi) * where(x < 0, 1 / erfcx(z), np.exp(-z * z) / erfc(z))


def _far_slope(x: Tensor, sign: int) -> Tensor:
    """The asymptotic series that is left when the terms of the plain formula cancel."""
    step = sign / (2 * x * x)
    return reduce(lambda total, k: k * step * (1 + total), range(25, 0, -2), 0 * step)


class Erfcx(OfOne):
    """`exp(x * x) * erfc(x)`."""

    def partials(self, x: Value, out: Value) -> Any:
        return where(x > _FAR, 2 / _ROOT_PI * _far_slope(x, -1), 2 * x * out - 2 / _ROOT_PI)


class Erfi(OfOne):
    """The imaginary error function."""

    def partials(self, x: Value) -> Any:
        return 2 / _ROOT_PI * np.exp(x * x)


class Dawsn(OfOne):
    """Dawson's integral."""

    def partials(self, x: Value, out: Value) -> Any:
        return where(abs(x) > _FAR, -_far_slope(x, 1), 1 - 2 * x * out)


class Erfinv(OfOne):
    """The inverse of `erf`."""

    def partials(self, out: Value) -> Any:
        return _ROOT_PI / 2 * np.exp(out * out)


class Erfcinv(OfOne):
    """The inverse of `erfc`."""

    def partials(self, out: Value) -> Any:
        return -_ROOT_PI / 2 * np.exp(out * out)


class LogNdtr(OfOne):
    """The logarithm of the normal distribution function, accurate in both tails."""

    def partials(self, x: Value) -> Any:
        return _slope_of_log(x)


class Ndtri(OfOne):
    """The quantile of the normal distribution."""

    def partials(self, out: Value) -> Any:
        return math.sqrt(2 * math.pi) * np.exp(out * out / 2)


class NdtriExp(OfOne):
    """The inverse of `log_ndtr`."""

    def partials(self, out: Value) -> Any:
        return 1 / _slope_of_log(out)


erfcx = Erfcx("pd_op.erfcx")
erfi = Erfi("pd_op.erfi")
dawsn = Dawsn("pd_op.dawsn")
erfinv = Erfinv("pd_op.erfinv")
erfcinv = Erfcinv("pd_op.erfcinv")
log_ndtr = LogNdtr("pd_op.log_ndtr")
ndtri = Ndtri("pd_op.ndtri")
ndtri_exp = NdtriExp("pd_op.ndtri_exp")
