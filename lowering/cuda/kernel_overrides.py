"""Kernels for the ops on which CuPy does not give what NumPy does. docs/cuda.md lists them.

Their `xp` is CuPy with `require` and `require_within`, which record deferred checks.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from pir.core.definition import Namespace, OpDef, Rule
from pir.core.ir.registry import lookup
from pir.core.ir.types import INT32, INT64, UINT64, Array, DType, working_dtype
from pir.dialects import pd_op
from pir.lowering.cuda import indexing, linear_systems


def _cast(xp: Namespace, x: Array, *, dtype: DType) -> Any:
    """A GPU saturates a float that does not fit. This gives what NumPy gives on x86-64."""
    x = x.real if x.dtype.kind == "c" and dtype.kind in "iuf" else x
    if x.dtype.kind != "f" or dtype.kind not in "iu":
        return x.astype(dtype)
    wide, x = INT32 if np.can_cast(dtype, INT32) else INT64, _working(x)
    lowest = np.iinfo(wide).min
    x = xp.where(x >= 2.0**63, x - 2.0**64, x) if dtype == UINT64 else x
    return xp.where(xp.abs(x) < -float(lowest), x.astype(wide), lowest).astype(dtype, copy=False)


def _working(x: Array) -> Array:
    return x.astype(working_dtype(x.dtype), copy=False)


def _by_formula(definition: Any, xp: Namespace, *arrays: Array) -> Any:
    """The op's scalar formula, which native code runs too, in place of CuPy's ufunc."""
    result, dtype = definition.scalar(xp, *map(_working, arrays)), arrays[0].dtype
    return result if result.dtype == dtype else _cast(xp, result, dtype=dtype)


def _for_floats(definition: Any, xp: Namespace, x: Array, y: Array) -> Any:
    """CuPy rounds `x / y` before it takes the floor, so that `1 // 0.1` is 10."""
    return _by_formula(definition, xp, x, y) if x.dtype.kind == "f" else definition.kernel(xp, x, y)


def _checking(definition: Any, xp: Namespace, *arrays: Array, **attrs: Any) -> Any:
    """The op's own kernel would synchronise to read the outcome of its check."""
    return definition.scalar(xp, *xp.broadcast_arrays(*arrays), **attrs).copy()


def _fmod(xp: Namespace, x: Array, y: Array) -> Any:
    """CuPy takes integers through float64."""
    if x.dtype not in (INT64, UINT64):
        return xp.fmod(x, y)
    rest = xp.remainder(x, y)
    return xp.where((rest != 0) & ((x < 0) != (y < 0)), rest - y, rest)


def _clip(xp: Namespace, x: Array, low: Array, high: Array) -> Any:
    """CuPy ignores a bound that is NaN."""
    return xp.minimum(xp.maximum(x, low), high)


def _is_shift_defined(count: Array) -> Any:
    return (count >= 0) & (count < 8 * count.dtype.itemsize)


def _left_shift(xp: Namespace, x: Array, count: Array) -> Any:
    return xp.where(_is_shift_defined(count), x << count, 0)


def _right_shift(xp: Namespace, x: Array, count: Array) -> Any:
    return xp.where(_is_shift_defined(count), x >> count, -(x < 0).astype(x.dtype))


def _extreme(name: str, xp: Namespace, x: Array, *, axis: Any, keepdims: bool) -> Any:
    """CuPy's `maximum` and `minimum` have no `reduce`."""
    return getattr(x, name)(axis, keepdims=keepdims) if axis else x.copy()


def _arg_extreme(definition: Any, xp: Namespace, x: Array, **attrs: Any) -> Any:
    """Of several NaNs, CuPy picks any."""
    found = definition.kernel(xp, x, **attrs)
    if x.dtype.kind != "f":
        return found
    is_nan = xp.isnan(x)
    return xp.where(is_nan.any(**attrs), is_nan.argmax(**attrs), found)


def _ordering(definition: Any, xp: Namespace, x: Array, **attrs: Any) -> Any:
    """CuPy sorts a vector by its bits, so that a NaN with a minus sign would come first."""
    plain = xp.where(xp.isnan(x), math.nan, x) if x.dtype.kind == "f" else x
    return definition.kernel(xp, plain, **attrs)


def _threefry(xp: Namespace, key: Array, counter: Array) -> Any:
    """Operator by operator, the cipher would take 150 launches."""
    return _fused_threefry(xp.fuse)(key, counter)


@cache
def _fused_threefry(fuse: Callable[..., Any]) -> Any:
    return fuse(kernel_name="threefry")(partial(pd_op.threefry.scalar, None))


def _each(kernel: Callable[..., Any], *names: str) -> dict[OpDef, Rule]:
    return {(op := lookup(f"pd_op.{name}")): partial(kernel, op) for name in names}


OVERRIDES: dict[OpDef, Rule] = {
    pd_op.cast: _cast,
    pd_op.clip: _clip,
    pd_op.fmod: _fmod,
    pd_op.bitwise_left_shift: _left_shift,
    pd_op.bitwise_right_shift: _right_shift,
    pd_op.max: partial(_extreme, "max"),
    pd_op.min: partial(_extreme, "min"),
    pd_op.index: indexing.index,
    pd_op.index_put: indexing.index_put,
    pd_op.index_add: indexing.index_add,
    pd_op.threefry: _threefry,
    **linear_systems.OVERRIDES,
    **_each(_checking, "check_count", "check_label", "check_pivots", "exact", "narrow"),
    **_each(_by_formula, "pow", "reciprocal"),
    **_each(_for_floats, "floor_divide", "remainder"),
    **_each(_arg_extreme, "argmax", "argmin"),
    **_each(_ordering, "sort", "argsort"),
}
