"""Checking what a run is given against what its program declares."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any, cast

import numpy as np

from pir.core.building.operands import as_array
from pir.core.building.weak_scalar import unwrapped
from pir.core.diagnostics.errors import Error
from pir.core.diagnostics.location import describe
from pir.core.ir.types import Array, DType, TensorType, as_dtype, tensor_type
from pir.core.operation import Op
from pir.core.support.dlpack import is_on_gpu
from pir.dialects import pd_op
from pir.interpreter.cuda.loading import import_cupy


def as_feed(x: Any) -> Array:
    """Like `as_array`, but an array on a GPU stays there, and is not copied."""
    if not is_on_gpu(x):
        return as_array(x)
    cupy = import_cupy()
    array: Array = x if type(x) is cupy.ndarray else cupy.from_dlpack(x)
    as_dtype(array.dtype)
    return array


def check_names(feed: Any, expected: Collection[str]) -> None:
    takes = f"the program takes {', '.join(map(repr, expected)) or 'no feeds'}"
    if not isinstance(feed, Mapping):
        raise Error(f"the feed must map names to arrays, not be a {type(feed).__name__}", takes)
    problems = [f"feed {name!r} is missing" for name in expected if name not in feed]
    problems += [f"feed {name!r} is unknown" for name in feed if name not in expected]
    if problems:
        raise Error(", and ".join(problems), takes)


def conform(given: Any, op: Op) -> Array:
    """`given` as an array of the type of the input `op`, unless that would lose information."""
    declared = tensor_type(op.results[0])
    if (
        type(given) is np.ndarray
        and given.shape == declared.shape
        and given.dtype == declared.dtype
    ):
        return given
    try:
        array = _in_dtype(unwrapped(given), declared.dtype)
        if not declared.accepts(TensorType(array.shape, array.dtype)):
            raise Error(f"shape {list(array.shape)} does not fit {declared}")
    except Error as error:
        error.message = f"{op.attrs['name']!r}: {error.message}"
        error.details.append(f"declared at {describe(op.location)}")
        error.op_name = op.name
        raise
    return array


def _in_dtype(given: Any, dtype: DType) -> Array:
    if is_on_gpu(given):
        found: Any = as_feed(given)
        if found.dtype.kind != dtype.kind or found.dtype > dtype:  # its values decide
            return _in_dtype(found.get(), dtype)
        with found.device:
            return cast(Array, found.astype(dtype, copy=False))
    is_typed = hasattr(given, "dtype") or hasattr(given, "__dlpack__")
    is_plain = type(given) is np.ndarray and given.dtype.kind in "biufc"
    array = given if is_plain else as_array(given)
    if array.dtype == dtype:
        return array
    with np.errstate(all="ignore"):
        converted: Array = pd_op.cast.kernel(np, array, dtype=dtype)
        again = pd_op.cast.kernel(np, converted, dtype=array.dtype)
        is_exact = np.array_equal(again, array, equal_nan=True)
    if not is_typed and array.dtype.kind in "fc" and np.can_cast(array.dtype, dtype, "same_kind"):
        # Python's floats have no set precision.
        keeps_all = np.array_equal(np.isfinite(converted), np.isfinite(array))
    elif array.dtype.kind in "fc":  # whether a run works must not depend on the values of floats
        keeps_all = np.can_cast(array.dtype, dtype)
    else:
        keeps_all = is_exact and np.array_equal(converted < 0, array < 0)
    if not keeps_all:
        raise Error(
            f"converting {array.dtype} to {dtype} would lose information",
            hint=f'if that is meant, pass array.astype("{dtype}")',
        )
    return converted
