"""Bessel functions. Those of any order `a` have no derivative by that order."""

from __future__ import annotations

from typing import Any

import numpy as np

from pir.core.building.value import Value
from pir.dialects.pd_op.special.base import OfOne, OfTwo


class J0(OfOne):
    """The Bessel function of the first kind, of order 0."""

    def partials(self, x: Value) -> Any:
        return -j1(x)


class J1(OfOne):
    """The Bessel function of the first kind, of order 1."""

    def partials(self, x: Value) -> Any:
        return (j0(x) - jv(2, x)) / 2


class Jv(OfTwo):
    """The Bessel function of the first kind."""

    needs_host = True  # CuPy has none

    def partials(self, a: Value, x: Value) -> Any:
        return None, (jv(a - 1, x) - jv(a + 1, x)) / 2


class Y0(OfOne):
    """The Bessel function of the second kind, of order 0."""

    def partials(self, x: Value) -> Any:
        return -y1(x)


class Y1(OfOne):
    """The Bessel function of the second kind, of order 1."""

    def partials(self, x: Value, out: Value) -> Any:
        return y0(x) - out / x


class Yv(OfTwo):
    """The Bessel function of the second kind."""

    needs_host = True  # CuPy has none

    def partials(self, a: Value, x: Value) -> Any:
        return None, (yv(a - 1, x) - yv(a + 1, x)) / 2


class I0(OfOne):
    """The modified Bessel function of the first kind, of order 0."""

    def partials(self, x: Value) -> Any:
        return i1(x)


class I1(OfOne):
    """The modified Bessel function of the first kind, of order 1."""

    def partials(self, x: Value) -> Any:
        return (i0(x) + iv(2, x)) / 2


class Iv(OfTwo):
    """The modified Bessel function of the first kind."""

    needs_host = True  # CuPy has none

    def partials(self, a: Value, x: Value) -> Any:
        return None, (iv(a - 1, x) + iv(a + 1, x)) / 2


class I0e(OfOne):
    """`exp(-abs(x)) * i0(x)`."""

    def partials(self, x: Value, out: Value) -> Any:
        return i1e(x) - np.sign(x) * out


class I1e(OfOne):
    """`exp(-abs(x)) * i1(x)`."""

    def partials(self, x: Value, out: Value) -> Any:
        return (i0e(x) + ive(2, x)) / 2 - np.sign(x) * out


class Ive(OfTwo):
    """`exp(-abs(x)) * iv(a, x)`."""

    needs_host = True  # CuPy has none

    def partials(self, a: Value, x: Value, out: Value) -> Any:
        return None, (ive(a - 1, x) + ive(a + 1, x)) / 2 - np.sign(x) * out


class K0(OfOne):
    """The modified Bessel function of the second kind, of order 0."""

    def partials(self, x: Value) -> Any:
        return -k1(x)


class K1(OfOne):
    """The modified Bessel function of the second kind, of order 1."""

    def partials(self, x: Value, out: Value) -> Any:
        return -k0(x) - out / x


class Kv(OfTwo):
    """The modified Bessel function of the second kind."""

    needs_host = True  # CuPy has none

    def partials(self, a: Value, x: Value) -> Any:
        return None, -(kv(a - 1, x) + kv(a + 1, x)) / 2


class K0e(OfOne):
    """`exp(x) * k0(x)`."""

    def partials(self, x: Value, out: Value) -> Any:
        return out - k1e(x)


class K1e(OfOne):
    """`exp(x) * k1(x)`."""

    def partials(self, x: Value, out: Value) -> Any:
        return out - k0e(x) - out / x


class Kve(OfTwo):
    """`exp(x) * kv(a, x)`."""

    needs_host = True  # CuPy has none

    def partials(self, a: Value, x: Value, out: Value) -> Any:
        return None, out - (kve(a - 1, x) + kve(a + 1, x)) / 2


j0 = J0("pd_op.j0")
j1 = J1("pd_op.j1")
jv = Jv("pd_op.jv")
y0 = Y0("pd_op.y0")
y1 = Y1("pd_op.y1")
yv = Yv("pd_op.yv")
i0 = I0("pd_op.i0")
i1 = I1("pd_op.i1")
iv = Iv("pd_op.iv")
i0e = I0e("pd_op.i0e")
i1e = I1e("pd_op.i1e")
ive = Ive("pd_op.ive")
k0 = K0("pd_op.k0")
k1 = K1("pd_op.k1")
kv = Kv("pd_op.kv")
k0e = K0e("pd_op.k0e")
k1e = K1e("pd_op.k1e")
kve = Kve("pd_op.kve")
