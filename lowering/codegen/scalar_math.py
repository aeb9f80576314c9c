"""The `m` of scalar formulas: NumPy's functions, on lanes."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from pir.core.errors import Error
from pir.core.types import BOOL
from pir.lowering.codegen.lanes import Lanes, Operand, Variable, any_lane, intrinsic, select, unify

where = select
sqrt = partial(intrinsic, "sqrt")
floor = partial(intrinsic, "floor")
copysign = partial(intrinsic, "copysign")
exp = partial(intrinsic, "exp")
log = partial(intrinsic, "log")
sin = partial(intrinsic, "sin")
cos = partial(intrinsic, "cos")
tanh = partial(intrinsic, "tanh")


def require(cond: Lanes, error: Callable[[], Error]) -> None:
    """Raise unless `cond` holds. An op that calls this must say that it `can_raise`."""
    cond.fn.raise_if(any_lane(~cond).name, lambda number: error())


def abs(x: Lanes) -> Lanes:
    if x.dtype.kind == "f":
        return intrinsic("fabs", x)
    return where(x < 0, -x, x) if x.dtype.kind == "i" else x


def maximum(x: Operand, y: Operand) -> Lanes:
    x, y = unify(x, y)
    return where((x > y) | (x != x) if x.dtype.kind == "f" else x > y, x, y)


def minimum(x: Operand, y: Operand) -> Lanes:
    x, y = unify(x, y)
    return where((x < y) | (x != x) if x.dtype.kind == "f" else x < y, x, y)


def _safe_divisor(x: Lanes, y: Lanes) -> Lanes:
    """1 where the processor would trap: at zero, and for the lowest integer over -1."""
    traps = y == 0
    if x.dtype.kind == "i":
        traps |= (x == np.iinfo(x.dtype).min) & (y == -1)
    return where(traps, 1, y)


def fmod(x: Operand, y: Operand) -> Lanes:
    x, y = unify(x, y)
    instruction = {"f": "frem", "i": "srem", "u": "urem"}[x.dtype.kind]
    divisor = y if x.dtype.kind == "f" else _safe_divisor(x, y)
    rest: Lanes = x.like(f"{instruction} {x}, {divisor.name}")
    return rest


def truncated_divide(x: Operand, y: Operand) -> Lanes:
    """Integer division towards zero; zero for a divisor of zero."""
    x, y = unify(x, y)
    instruction = "sdiv" if x.dtype.kind == "i" else "udiv"
    return where(y == 0, 0, x.like(f"{instruction} {x}, {_safe_divisor(x, y).name}"))


def power(x: Operand, y: Operand) -> Lanes:
    x, y = unify(x, y)
    if x.dtype.kind == "f":
        return intrinsic("pow", x, y)
    result, square, exponent = map(Variable, (unify(1, x)[0], x, maximum(y, 0)))

    def next_bit() -> str:
        bits = exponent.get()
        result.set(where((bits & 1).astype(BOOL), result.get() * square.get(), result.get()))
        square.set(square.get() * square.get())
        exponent.set(bits >> 1)
        return any_lane(bits > 1).name

    x.fn.repeat("true", next_bit, most_trips=64)
    return result.get()
