"""Elementwise functions, and products."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from pir.core.building.operands import as_strong, as_tensor
from pir.core.building.value import Tensor
from pir.core.diagnostics.errors import Error
from pir.core.ir.types import INT64
from pir.dialects import pd_op
from pir.dialects.pd_op.control.loops import repeat
from pir.dialects.pd_op.elementwise.complex_numbers import conjugate, real_part
from pir.dialects.pd_op.shape.dynamic_shapes import (
    reshape_to,
    sizes_of,
)
from pir.dialects.pd_op.support.promotion import (
    as_operand,
    convert,
    floating,
    promote,
)
from pir.dialects.pd_op.support.shape_rules import (
    static_size,
)

__all__ = [
    "angle", "array_equal", "cross", "deg2rad", "degrees", "divmod", "fabs", "fix",
    "float_power", "fmax", "fmin", "gcd", "heaviside", "i0", "inner", "iscomplex", "iscomplexobj",
    "isneginf", "isposinf", "isreal", "isrealobj", "kron", "lcm", "ldexp", "logaddexp2", "matvec",
    "modf", "nan_to_num", "rad2deg", "radians", "sinc", "vdot", "vecmat",
]  # fmt: skip


def _float(x: Tensor) -> Tensor:
    """In the dtype that a ufunc such as `exp` would give."""
    x = as_strong(x)
    return convert(x, np.exp.resolve_dtypes((x.dtype, None))[1])


def angle(z: Tensor, deg: bool = False) -> Tensor:
    turn = pd_op.atan2(np.imag(z := as_strong(z)), real_part(z))
    return turn * (180 / math.pi) if deg else turn


def deg2rad(x: Tensor) -> Tensor:
    return _float(x) * (math.pi / 180)


def rad2deg(x: Tensor) -> Tensor:
    return _float(x) * (180 / math.pi)


def divmod(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    return pd_op.floor_divide(x, y), pd_op.remainder(x, y)


def modf(x: Tensor) -> tuple[Tensor, Tensor]:
    whole = pd_op.trunc(x := _float(x))
    rest = pd_op.where(np.isinf(x), 0, x - whole)
    return pd_op.where(np.signbit(x), -(0 - rest), rest), whole


def fabs(x: Tensor) -> Tensor:
    return abs(_float(x))


def fix(x: Tensor) -> Tensor:
    return pd_op.trunc(x)


def float_power(x: Tensor, y: Tensor) -> Tensor:
    return pd_op.pow(*promote(x, y, np.float64(0))[:2])


def _ignoring_nan(pick: Callable[..., Tensor], x: Tensor, y: Tensor) -> Tensor:
    x, y = promote(x, y)
    return pd_op.where(x != x, y, pd_op.where(y != y, x, pick(x, y)))


def fmax(x: Tensor, y: Tensor) -> Tensor:
    return _ignoring_nan(pd_op.maximum, x, y)


def fmin(x: Tensor, y: Tensor) -> Tensor:
    return _ignoring_nan(pd_op.minimum, x, y)


def heaviside(x: Tensor, at_zero: Tensor) -> Tensor:
    x, at_zero = map(_float, promote(x, at_zero))
    return pd_op.where(x == 0, at_zero, np.maximum(np.sign(x), 0))


def ldexp(x: Tensor, exponent: Tensor) -> Tensor:
    """In three steps, since the power alone may overflow where the product does not."""
    limit = 3 * (np.finfo((x := _float(x)).dtype).maxexp - 2)
    exponent = np.clip(convert(as_strong(exponent), INT64), -limit, limit)
    return math.prod((np.exp2(convert((exponent + k) // 3, x.dtype)) for k in range(3)), start=x)


def logaddexp2(x: Tensor, y: Tensor) -> Tensor:
    x, y = map(_float, promote(x, y))
    return np.logaddexp(x * math.log(2), y * math.log(2)) / math.log(2)


def sinc(x: Tensor) -> Tensor:
    """Near zero by its series, whose derivatives do not cancel."""
    y = math.pi * floating(as_strong(x))
    terms = [(-1) ** k / math.factorial(2 * k + 1) for k in range(7, -1, -1)]
    series = reduce(lambda total, term: total * (y * y) + term, terms)
    return pd_op.where(abs(y) < 0.5, series, np.sin(y) / y)


def i0(x: Tensor) -> Tensor:
    return pd_op.i0(x)


def gcd(x: Tensor, y: Tensor) -> Tensor:
    pair = [abs(z) for z in np.broadcast_arrays(*promote(x, y))]
    if pair[0].dtype.kind not in "iu":
        raise Error(f"it takes integers, not {pair[0].dtype}")

    def step(a: Tensor, b: Tensor) -> list[Tensor]:
        return [pd_op.where(b == 0, a, b), a % b]

    return repeat(lambda a, b: pd_op.any(b), step, pair)[0]


def lcm(x: Tensor, y: Tensor) -> Tensor:
    x, y = promote(x, y)
    return abs(x // gcd(x, y) * y)


def nan_to_num(
    x: Tensor, nan: Tensor = 0.0, posinf: Tensor = None, neginf: Tensor = None
) -> Tensor:
    if (x := as_strong(x)).dtype.kind == "c":
        return pd_op.complex(*(nan_to_num(y, nan, posinf, neginf) for y in (x.real, x.imag)))
    if x.dtype.kind != "f":
        return x.copy()
    largest = np.finfo(x.dtype).max
    nan, high, low = (
        convert(as_operand(default if given is None else given), x.dtype)
        for given, default in ((nan, 0), (posinf, largest), (neginf, -largest))
    )
    return pd_op.where(x != x, nan, pd_op.where(np.isinf(x), pd_op.where(x > 0, high, low), x))


def isposinf(x: Tensor) -> Tensor:
    return pd_op.equal(x, np.inf)


def isneginf(x: Tensor) -> Tensor:
    return pd_op.equal(x, -np.inf)


def iscomplex(x: Tensor) -> Tensor:
    return np.imag(as_tensor(x)) != 0


def isreal(x: Tensor) -> Tensor:
    return ~iscomplex(x)


def iscomplexobj(x: Tensor) -> bool:
    return bool(as_tensor(x).dtype.kind == "c")


def isrealobj(x: Tensor) -> bool:
    return not iscomplexobj(x)


def array_equal(a1: Tensor, a2: Tensor, /, equal_nan: bool = False) -> Tensor:
    a1, a2 = as_tensor(a1), as_tensor(a2)
    shapes = ([static_size(x, axis) for axis in range(x.ndim)] for x in (a1, a2))
    if operator.ne(*shapes):
        return False
    is_equal = pd_op.all((a1 == a2) | ((a1 != a1) & (a2 != a2) & bool(equal_nan)))
    is_equal.weak = True
    return is_equal


def inner(a: Tensor, b: Tensor, /) -> Tensor:
    a, b = as_strong(a), as_strong(b)
    return np.tensordot(a, b, (-1, -1)) if a.ndim and b.ndim else a * b


def vdot(a: Tensor, b: Tensor, /) -> Tensor:
    return np.vecdot(as_strong(a).ravel(), as_strong(b).ravel())


def matvec(x1: Tensor, x2: Tensor) -> Tensor:
    return pd_op.matmul(x1, as_tensor(x2)[..., None])[..., 0]


def vecmat(x1: Tensor, x2: Tensor) -> Tensor:
    return pd_op.matmul(conjugate(as_tensor(x1))[..., None, :], x2)[..., 0, :]


def kron(a: Tensor, b: Tensor, /) -> Tensor:
    ndim = max((a := as_strong(a)).ndim, (b := as_strong(b)).ndim)
    a, b = (pd_op.unsqueeze(x, range(ndim - x.ndim)) for x in (a, b))
    blocks = pd_op.unsqueeze(a, range(1, 2 * ndim, 2)) * pd_op.unsqueeze(b, range(0, 2 * ndim, 2))
    return reshape_to(blocks, map(operator.mul, sizes_of(a), sizes_of(b)))


def cross(
    a: Tensor, b: Tensor, /, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: Any = None
) -> Tensor:
    axisa, axisb, axisc = (axisa, axisb, axisc) if axis is None else (axis, axis, axis)
    a, b = np.moveaxis(as_tensor(a), axisa, -1), np.moveaxis(as_tensor(b), axisb, -1)
    if a.shape[-1] == b.shape[-1] == 2:
        return a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0]
    a, b = (np.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, int(x.shape[-1] == 2))]) for x in (a, b))
    return np.moveaxis(np.linalg.cross(a, b), -1, axisc)


radians = deg2rad
degrees = rad2deg
