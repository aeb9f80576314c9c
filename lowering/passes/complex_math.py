"""The `m` of scalar formulas for complex numbers: it builds real ops on their two parts."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from pir.core.building.value import Tensor
from pir.core.ir.types import DType, complex_dtype, real_dtype
from pir.dialects import pd_op
from pir.dialects.pd_op.support.promotion import convert


@dataclass(eq=False)
class Parts:
    """A complex tensor. The other operand of an operator may be a Python number."""

    real: Tensor
    imag: Tensor

    @property
    def dtype(self) -> DType:
        return complex_dtype(self.real.dtype)

    def astype(self, dtype: DType) -> Any:
        if dtype.kind == "b":
            return self != 0
        return Parts(*(convert(part, real_dtype(dtype)) for part in (self.real, self.imag)))

    def __neg__(self) -> Parts:
        return Parts(-self.real, -self.imag)

    def __add__(self, other: Any) -> Parts:
        return Parts(self.real + other.real, self.imag + other.imag)

    def __sub__(self, other: Any) -> Parts:
        return Parts(self.real - other.real, self.imag - other.imag)

    def __rsub__(self, other: Any) -> Parts:
        return Parts(other.real - self.real, other.imag - self.imag)

    def __mul__(self, other: Any) -> Parts:
        a, b, c, d = self.real, self.imag, other.real, other.imag
        return Parts(a * c - b * d, a * d + b * c)

    def __rtruediv__(self, other: Any) -> Parts:
        """Smith's method, which squares neither part of the divisor."""
        is_wide = abs(self.real) >= abs(self.imag)
        large, small = where(is_wide, self.real, self.imag), where(is_wide, self.imag, self.real)
        parts = [convert(part, large.dtype) for part in (other.real, other.imag)]
        a, b = where(is_wide, *parts), where(is_wide, *parts[::-1])
        ratio = where(large == 0, 0, small / large)
        scale = 1 / where(large == 0, 0, large + small * ratio)
        turned = where(is_wide, b - a * ratio, a * ratio - b)
        return Parts((a + b * ratio) * scale, turned * scale)

    def __truediv__(self, other: Parts) -> Parts:
        return other.__rtruediv__(self)

    def __eq__(self, other: Any) -> Tensor:
        return (self.real == other.real) & (self.imag == other.imag)

    def __ne__(self, other: Any) -> Tensor:
        return (self.real != other.real) | (self.imag != other.imag)

    __radd__, __rmul__ = __add__, __mul__


complex, accumulate, equal, not_equal = Parts, Parts.__add__, Parts.__eq__, Parts.__ne__


def where(condition: Tensor, x: Any, y: Any) -> Any:
    if not isinstance(x, Parts) and not isinstance(y, Parts):
        return pd_op.where(condition, x, y)
    return Parts(where(condition, x.real, y.real), where(condition, x.imag, y.imag))


def positive(z: Parts) -> Parts:
    return z


def conjugate(z: Parts) -> Parts:
    return Parts(z.real, -z.imag)


def square(z: Parts) -> Parts:
    return z * z


def absolute(z: Parts) -> Tensor:
    return np.hypot(z.real, z.imag)


def isnan(z: Parts) -> Tensor:
    return np.isnan(z.real) | np.isnan(z.imag)


def isinf(z: Parts) -> Tensor:
    return np.isinf(z.real) | np.isinf(z.imag)


def isfinite(z: Parts) -> Tensor:
    return np.isfinite(z.real) & np.isfinite(z.imag)


def _turned(z: Parts, width: Tensor, height: Tensor) -> Parts:
    """`width * cos(z.imag) + 1j * height * sin(z.imag)`, with the limits that C gives."""
    cosine, sine = np.cos(z.imag), np.sin(z.imag)
    is_limit = np.isnan(cosine) & (np.isinf(z.real) | (z.real == 0))
    real = where(is_limit & ((width == 0) | np.isinf(width)), width, width * cosine)
    imag = where(sine == 0, sine * np.copysign(1, height), height * sine)
    return Parts(real, where(is_limit & (height == 0), height, imag))


def exp(z: Parts) -> Parts:
    return _turned(z, size := np.exp(z.real), size)


def log(z: Parts) -> Parts:
    """Near the unit circle, `log1p` keeps the digits that the length would round away."""
    length, a, b = absolute(z), abs(z.real), abs(z.imag)
    large, small = np.maximum(a, b), np.minimum(a, b)
    near = np.log1p((large - 1) * (large + 1) + small * small) / 2
    return Parts(where(abs(length - 1) < 0.5, near, np.log(length)), np.arctan2(z.imag, z.real))


def sqrt(z: Parts) -> Parts:
    large = np.sqrt(abs(z.real) / 2 + np.hypot(z.real / 2, z.imag / 2))
    small = where((large == 0) | np.isinf(z.imag), large, abs(z.imag) / 2 / large)
    is_left = z.real < 0
    return Parts(where(is_left, small, large), np.copysign(where(is_left, large, small), z.imag))


def sinh(z: Parts) -> Parts:
    return _turned(z, np.sinh(z.real), np.cosh(z.real))


def cosh(z: Parts) -> Parts:
    return _turned(z, np.cosh(z.real), np.sinh(z.real))


def sin(z: Parts) -> Parts:
    turned = sinh(Parts(-z.imag, z.real))
    return Parts(turned.imag, -turned.real)


def cos(z: Parts) -> Parts:
    return cosh(Parts(-z.imag, z.real))
