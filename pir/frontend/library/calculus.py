"""Interpolation, differences, integrals and convolution of sampled functions."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from pir.core.building.operands import as_strong, as_tensor
from pir.core.building.value import Tensor
from pir.core.diagnostics.errors import Error
from pir.core.ir.types import (
    FLOAT64,
    real_dtype,
)
from pir.dialects import pd_op
from pir.dialects.pd_op.control.loops import count_up
from pir.dialects.pd_op.elementwise.complex_numbers import conjugate
from pir.dialects.pd_op.elementwise.logic import require
from pir.dialects.pd_op.indexing.take_and_tile import with_axis
from pir.dialects.pd_op.shape.dynamic_shapes import (
    size_of,
)
from pir.dialects.pd_op.shape.joining import along
from pir.dialects.pd_op.support.promotion import (
    convert,
    floating,
    promote,
)
from pir.dialects.pd_op.support.shape_rules import (
    normalise_axes,
    static_size,
)

__all__ = [
    "convolve", "correlate", "ediff1d", "gradient", "interp", "trapezoid", "unwrap",
]  # fmt: skip

_MAX_NARROW_TERMS = 64  # a longer running sum needs float64 to be as accurate as NumPy's


def interp(
    x: Tensor,
    xp: Tensor,
    fp: Tensor,
    left: Tensor = None,
    right: Tensor = None,
    period: Tensor = None,
) -> Tensor:
    x, xp, fp = pd_op.cast(x, FLOAT64), pd_op.cast(xp, FLOAT64), as_tensor(fp)
    if xp.ndim != 1 or fp.ndim != 1:
        raise Error("the table must be two vectors")
    fp = pd_op.check_sizes(promote(fp, xp)[0], xp, 0, "the table's two vectors differ in size")
    if period is not None:
        period = abs(period)
        order = pd_op.argsort(xp := xp % period)
        x, xp, fp, left, right = x % period, xp[order], fp[order], None, None
        xp = pd_op.concat([xp[-1:] - period, xp, xp[:1] + period])
        fp = pd_op.concat([fp[-1:], fp, fp[:1]])
    after = np.clip(pd_op.searchsorted(xp, x, "right"), 1, size_of(xp, 0) - 1)
    x0, x1, f0, f1 = xp[after - 1], xp[after], fp[after - 1], fp[after]
    line = (f1 - f0) / (x1 - x0) * (x - x0) + f0
    # Beside an infinity, or where two points coincide, the line is NaN.
    nearest = pd_op.where(x == x1, f1, pd_op.where((x == x0) | (f0 == f1), f0, f0 + f1))
    inside = pd_op.where(np.isnan(line) & (x == x), nearest, line)
    left, right = (fp[end] if given is None else given for given, end in ((left, 0), (right, -1)))
    return pd_op.where(x < xp[0], left, pd_op.where(x > xp[-1], right, inside))


def _along(vector: Tensor, axis: int, ndim: int) -> Tensor:
    return vector.reshape([-1 if k == axis else 1 for k in range(ndim)])


def _slope(f: Tensor, spacing: Tensor, axis: int, edge_order: int) -> Tensor:
    def part(x: Tensor, start: int | None, stop: int | None) -> Tensor:
        return x[along(axis, slice(start, stop))]

    require(size_of(f, axis) > edge_order, f"it needs more than {edge_order} points on each axis")
    steps = None
    if np.ndim(spacing):
        points = _along(floating(as_tensor(spacing)), axis, f.ndim)
        points = pd_op.check_sizes(points, f, axis, "there must be a coordinate for each point")
        steps = np.diff(points, axis=axis)
    slopes = np.diff(f, axis=axis) / (spacing if steps is None else steps)
    if steps is None:
        share, inner = 0.5, (part(f, 2, None) - part(f, None, -2)) / (2 * spacing)
    else:  # the parabola through three points
        share = part(steps, None, -1) / (part(steps, None, -1) + part(steps, 1, None))
        inner = part(slopes, None, -1) + share * np.diff(slopes, axis=axis)
    first, last = part(slopes, None, 1), part(slopes, -1, None)
    if edge_order == 2:  # the slope of that parabola is linear
        first, last = 2 * first - part(inner, None, 1), 2 * last - part(inner, -1, None)
    return convert(pd_op.concat([first, inner, last], axis), f.dtype)


def gradient(f: Tensor, *varargs: Tensor, axis: Any = None, edge_order: int = 1) -> Any:
    axes = normalise_axes(axis, (f := floating(as_tensor(f))).ndim)
    is_shared = not varargs or (len(varargs) == 1 and not np.ndim(varargs[0]))
    spacings = (varargs or (1.0,)) * len(axes) if is_shared else varargs
    if len(spacings) != len(axes) or edge_order not in (1, 2):
        raise Error("it takes a spacing for each axis, and an edge_order of 1 or 2")
    slopes = tuple(_slope(f, spacing, k, edge_order) for spacing, k in zip(spacings, axes))
    return slopes[0] if len(slopes) == 1 else slopes


def trapezoid(y: Tensor, x: Tensor = None, dx: Tensor = 1.0, axis: int = -1) -> Tensor:
    y, axis = with_axis(y, axis)
    if x is not None:
        x = as_tensor(x)
        dx = np.diff(_along(x, axis, y.ndim) if x.ndim == 1 else x, axis=axis - y.ndim)
    sums = y[along(axis, slice(1, None))] + y[along(axis, slice(-1))]
    return pd_op.sum(dx * sums / 2.0, axis - y.ndim)


def ediff1d(ary: Tensor, to_end: Tensor = None, to_begin: Tensor = None) -> Tensor:
    steps = np.diff(as_tensor(ary).reshape(-1))
    parts = [x for x in (to_begin, steps, to_end) if x is not None]
    return pd_op.concat([pd_op.cast(x, steps.dtype) for x in parts], None)


def unwrap(
    p: Tensor, discont: Tensor = None, axis: int = -1, period: Tensor = 2 * math.pi
) -> Tensor:
    p, axis = with_axis(p, axis)
    steps = np.diff(p := promote(p, period)[0], axis=axis, prepend=p[along(axis, slice(1))])
    turns = np.sign(steps) * np.ceil(abs(steps) / period - 0.5)
    turns = turns if discont is None else pd_op.where(abs(steps) < discont, 0, turns)
    return p - convert(pd_op.cumsum(turns, axis) * period, p.dtype)


def convolve(a: Tensor, v: Tensor, mode: str = "full") -> Tensor:
    """A loop over the shorter operand, each step of which adds a multiple of the longer."""
    a, v = (np.atleast_1d(x) for x in promote(as_strong(a), as_strong(v)))
    if a.ndim != 1 or v.ndim != 1 or mode not in ("full", "same", "valid"):
        raise Error('it takes two vectors, and a mode of "full", "same" or "valid"')
    a, v = (v, a) if static_size(v, 0) > static_size(a, 0) else (a, v)
    if not (n := len(a)) * (k := len(v)):
        raise Error("its operands cannot be empty")
    is_narrow = a.dtype.kind in "fc" and real_dtype(a.dtype) != FLOAT64
    if is_narrow and k > _MAX_NARROW_TERMS:
        return convert(convolve(promote(a, np.float64(0))[0], v, mode), a.dtype)

    def gather(j: Tensor, total: Tensor) -> list[Tensor]:
        return [total + v[k - 1 - j] * a[j : j + (n - k + 1)]]

    def spread(j: Tensor, total: Tensor) -> list[Tensor]:
        return [pd_op.index_add(total, slice(j, j + n), v[j] * a)]

    if mode == "valid":
        return count_up(k, gather, [pd_op.full(n - k + 1, 0, a.dtype)])[0]
    (full,) = count_up(k, spread, [pd_op.full(n + k - 1, 0, a.dtype)])
    return full if mode == "full" else full[(k - 1) // 2 :][:n]


def correlate(a: Tensor, v: Tensor, mode: str = "valid") -> Tensor:
    a, v = as_tensor(a), conjugate(as_tensor(v))
    if static_size(v, 0) > static_size(a, 0):  # which moves the centre for "same"
        return convolve(v, a[::-1], mode)[::-1]
    return convolve(a, v[::-1], mode)
