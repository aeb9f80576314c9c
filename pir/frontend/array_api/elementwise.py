"""Elementwise functions that are composed of several ops, or whose op has another name."""

from __future__ import annotations

import operator
import sys

from pir.core.building.operands import as_tensor
from pir.core.building.transactions import array_function
from pir.core.building.value import Tensor
from pir.dialects import pd_op
from pir.dialects.pd_op.elementwise.arithmetic import add, divide, multiply, subtract
from pir.dialects.pd_op.elementwise.logic import bitwise_not as bitwise_invert
from pir.dialects.pd_op.elementwise.logic import greater_than as greater
from pir.dialects.pd_op.elementwise.logic import isfinite
from pir.dialects.pd_op.elementwise.logic import less_than as less
from pir.dialects.pd_op.elementwise.transcendental import pow as power
from pir.dialects.pd_op.support.promotion import floating, promote

__all__ = [
    "allclose", "bitwise_invert", "conj", "greater", "imag", "isclose", "less", "power", "real",
    "round",
]  # fmt: skip


@array_function
def round(x: Tensor, /, decimals: int = 0) -> Tensor:
    """The nearest number with so many decimals. A tie goes to the even one."""
    x, scale = as_tensor(x), 10.0 ** min(abs(operator.index(decimals)), sys.float_info.max_10_exp)
    if decimals == 0 or (decimals > 0 and x.dtype.kind not in "fc"):
        return pd_op.round(x)
    if x.dtype.kind == "c":
        return pd_op.complex(round(real(x), decimals), round(imag(x), decimals))
    apply_scale, undo_scale = (multiply, divide) if decimals > 0 else (divide, multiply)
    return pd_op.cast(undo_scale(pd_op.round(apply_scale(x, scale)), scale), x.dtype)


@array_function
def real(x: Tensor, /) -> Tensor:
    """The real part."""
    x = as_tensor(x)
    return pd_op.real(x) if x.dtype.kind == "c" else pd_op.assign(x)


@array_function
def imag(x: Tensor, /) -> Tensor:
    """The imaginary part."""
    x = as_tensor(x)
    return pd_op.imag(x) if x.dtype.kind == "c" else pd_op.zeros_like(x)


def conj(x: Tensor, /) -> Tensor:
    """The complex conjugate."""
    return pd_op.conj(x)


@array_function
def isclose(x: Tensor, y: Tensor, /, rtol: Tensor = 1e-5, atol: Tensor = 1e-8) -> Tensor:
    """Whether `abs(x - y) <= atol + rtol * abs(y)`. An infinity is close only to itself."""
    x, y = map(floating, promote(x, y))
    return (abs(subtract(x, y)) <= add(atol, multiply(rtol, abs(y)))) & isfinite(y) | (x == y)


@array_function
def allclose(x: Tensor, y: Tensor, /, rtol: Tensor = 1e-5, atol: Tensor = 1e-8) -> Tensor:
    """Whether `isclose` holds for all elements."""
    return pd_op.all(isclose(x, y, rtol, atol))
