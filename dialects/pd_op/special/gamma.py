"""The gamma and beta functions, their logarithms, and their incomplete forms."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from pir.core.building.value import Tensor, Value
from pir.core.definition import Namespace, Operand
from pir.core.diagnostics.errors import Error
from pir.core.ir.types import FLOAT64, TensorType
from pir.dialects.pd_op.elementwise.conversion import stop_gradient
from pir.dialects.pd_op.elementwise.logic import where
from pir.dialects.pd_op.special.base import FromScipy, OfOne, OfTwo, Special
from pir.dialects.pd_op.special.entropy import xlog1py, xlogy
from pir.dialects.pd_op.support.promotion import convert

# Double exponential quadrature from 0 to infinity.
_STEPS = np.arange(-4, 8, 1 / 10)
_NODES = np.exp(_STEPS - np.exp(-_STEPS))
_WEIGHTS = _NODES * (1 + np.exp(-_STEPS)) / 10


def _integral_up_to(
    y: Tensor, slope: Tensor, curvature: Tensor, integrand: Callable[[Tensor], Tensor]
) -> Tensor:
    """Of a log-concave density times a score, so that its integral over all numbers is zero.

    `slope` and `curvature` are those of the density's logarithm at `y`. They say which tail to
    integrate, and how wide it is. All operands have a last axis of size 1.
    """
    side = where(slope > 0, -1.0, 1.0)
    width = stop_gradient(1 / np.maximum(abs(slope) + np.sqrt(curvature), 1))
    tail = (integrand(y + side * width * _NODES) * _WEIGHTS).sum(-1, keepdims=True) * width
    return where(np.isinf(y), 0, -side * tail)[..., 0]


def _for_quadrature(*values: Tensor) -> list[Tensor]:
    return [convert(x, FLOAT64)[..., None] for x in values]


def gamma_slopes(a: Tensor, x: Tensor) -> list[Tensor]:
    """Those of `gammainc`. That by `a` has no closed form, and is an integral over `log(x)`."""
    shape, end = _for_quadrature(a, x)

    def integrand(y: Tensor) -> Tensor:
        log_density = shape * y - np.exp(np.minimum(y, 700)) - gammaln(shape)
        return np.exp(log_density) * (y - psi(shape))

    by_shape = _integral_up_to(np.log(end), shape - end, end, integrand)
    density = where(np.isinf(x), 0, np.exp(xlogy(a - 1, x) - x - gammaln(a)))
    return [convert(by_shape, x.dtype), density]


def _beta_slopes(a: Tensor, b: Tensor, x: Tensor) -> list[Tensor]:
    """Those of `betainc`. Those by `a` and `b` are integrals over `logit(x)`."""

    def by_first(a: Tensor, b: Tensor, x: Tensor, y: Tensor) -> Tensor:
        def integrand(y: Tensor) -> Tensor:
            log_x = -np.logaddexp(0, -y)
            density = np.exp(a * log_x - b * np.logaddexp(0, y) - betaln(a, b))
            return density * (log_x - psi(a) + psi(a + b))

        return _integral_up_to(y, a - (a + b) * x, (a + b) * x * (1 - x), integrand)

    first, second, end = _for_quadrature(a, b, x)
    y = np.log(end) - np.log1p(-end)
    by_shapes = by_first(first, second, end, y), -by_first(second, first, 1 - end, -y)
    density = np.exp(xlogy(a - 1, x) + xlog1py(b - 1, -x) - betaln(a, b))
    return [*(convert(slope, x.dtype) for slope in by_shapes), density]


def _of_inverse(slopes: list[Tensor], sign: int) -> list[Tensor]:
    """From those of a distribution function, the slopes of its quantile."""
    *by_shapes, density = slopes
    return [*(-slope / density for slope in by_shapes), sign / density]


class OfThree(FromScipy):
    def scalar(self, m: Namespace, a: Operand, b: Operand, x: Operand) -> Operand:
        return self.call(m, a, b, x)


class Gamma(OfOne):
    """The gamma function."""

    def partials(self, x: Value, out: Value) -> Any:
        return out * psi(x)


class Rgamma(OfOne):
    """`1 / gamma(x)`."""

    def partials(self, x: Value, out: Value) -> Any:
        """By the reflection formula on the left, where `psi` has poles."""
        reflected = gamma(1 - x) * np.cos(math.pi * x) - out * psi(1 - x)
        return where(x < 0.5, reflected, -out * psi(x))


class Gammaln(OfOne):
    """`log(abs(gamma(x)))`."""

    def partials(self, x: Value) -> Any:
        return psi(x)


class Gammasgn(OfOne):
    """The sign of `gamma(x)`."""

    differentiable = False


class Psi(OfOne):
    """The digamma function: the derivative of `gammaln`."""

    def partials(self, x: Value) -> Any:
        return polygamma(x, n=1)


class Polygamma(Special):
    """The `n`-th derivative of `psi`, for `n` from 1 up."""

    native = None  # type: ignore[assignment]  # SciPy exports no C pointer for it

    def infer(self, *operands: TensorType, **attrs: Any) -> TensorType:
        if not 0 < attrs["n"] <= 170:
            raise Error(f"the order must be from 1 to 170, not {attrs['n']}")
        return super().infer(*operands, **attrs)

    def scalar(self, m: Namespace, x: Operand, *, n: int = 1) -> Operand:
        return (-1.0) ** (n + 1) * math.factorial(n) * m.special.zeta(n + 1.0, x)

    def partials(self, x: Value, *, n: int) -> Any:
        return self(x, n=n + 1)


class Beta(OfTwo):
    """The beta function."""

    def partials(self, a: Value, x: Value, out: Value) -> Any:
        return [out * slope for slope in betaln.partials(a, x)]


class Betaln(OfTwo):
    """`log(abs(beta(a, x)))`."""

    def partials(self, a: Value, x: Value) -> Any:
        both = psi(a + x)
        return psi(a) - both, psi(x) - both


class Binom(OfTwo):
    """The binomial coefficient, `a` over `x`, of real numbers."""

    def partials(self, a: Value, x: Value, out: Value) -> Any:
        rest = psi(a - x + 1)
        return out * (psi(a + 1) - rest), out * (rest - psi(x + 1))


class Poch(OfTwo):
    """The rising factorial, `gamma(a + x) / gamma(a)`."""

    def partials(self, a: Value, x: Value, out: Value) -> Any:
        both = psi(a + x)
        return out * (both - psi(a)), out * both


class Gammainc(OfTwo):
    """The distribution function of the gamma distribution of shape `a`."""

    def partials(self, a: Value, x: Value) -> Any:
        return gamma_slopes(a, x)


class Gammaincc(OfTwo):
    """`1 - gammainc(a, x)`, accurate for large `x`."""

    def partials(self, a: Value, x: Value) -> Any:
        return [-slope for slope in gamma_slopes(a, x)]


class Gammaincinv(OfTwo):
    """The inverse of `gammainc` in `x`."""

    def partials(self, a: Value, out: Value) -> Any:
        return _of_inverse(gamma_slopes(a, out), 1)


class Gammainccinv(OfTwo):
    """The inverse of `gammaincc` in `x`."""

    def partials(self, a: Value, out: Value) -> Any:
        return _of_inverse(gamma_slopes(a, out), -1)


class Betainc(OfThree):
    """The distribution function of the beta distribution."""

    def partials(self, a: Value, b: Value, x: Value) -> Any:
        return _beta_slopes(a, b, x)


class Betaincc(OfThree):
    """`1 - betainc(a, b, x)`, accurate near 1."""

    needs_host = True  # CuPy has none

    def partials(self, a: Value, b: Value, x: Value) -> Any:
        return [-slope for slope in _beta_slopes(a, b, x)]


class Betaincinv(OfThree):
    """The inverse of `betainc` in `x`."""

    def partials(self, a: Value, b: Value, out: Value) -> Any:
        return _of_inverse(_beta_slopes(a, b, out), 1)


gamma = Gamma("pd_op.gamma")
rgamma = Rgamma("pd_op.rgamma")
gammaln = Gammaln("pd_op.gammaln")
gammasgn = Gammasgn("pd_op.gammasgn")
psi = Psi("pd_op.psi")
polygamma = Polygamma("pd_op.polygamma")
beta = Beta("pd_op.beta")
betaln = Betaln("pd_op.betaln")
binom = Binom("pd_op.binom")
poch = Poch("pd_op.poch")
gammainc = Gammainc("pd_op.gammainc")
gammaincc = Gammaincc("pd_op.gammaincc")
gammaincinv = Gammaincinv("pd_op.gammaincinv")
gammainccinv = Gammainccinv("pd_op.gammainccinv")
betainc = Betainc("pd_op.betainc")
betaincc = Betaincc("pd_op.betaincc")
betaincinv = Betaincinv("pd_op.betaincinv")
