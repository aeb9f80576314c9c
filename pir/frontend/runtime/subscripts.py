"""Reading and writing arrays by NumPy's rules on views, casts and overlap."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from pir.core.building.operands import as_tensor
from pir.core.building.value import Value, is_weak
from pir.core.diagnostics.errors import Error
from pir.core.diagnostics.location import describe, user_location
from pir.core.ir.types import DYNAMIC, DType
from pir.core.support.interception import on_values
from pir.dialects import pd_op
from pir.dialects.pd_op.indexing.fixed_size_slices import as_window
from pir.dialects.pd_op.support.promotion import convert
from pir.frontend.heap.regions import Storage, Unknown, clock
from pir.frontend.heap.views import (
    Key,
    Subscript,
    absorbed,
    applied,
    is_basic,
    is_traced,
    model_of,
    steps_to,
    without_traced_indices,
)
from pir.frontend.runtime.boundary import lift, lower, map_leaves, present, seen, tracers_in
from pir.frontend.runtime.session import current
from pir.frontend.runtime.tracers import Array, Tracer

OVERLAP = Unknown(
    "this array may share memory with one that was written since, in a way that pir cannot follow",
    "take a .copy() where the second array is made",
)


def _key(subscript: Any, array: Tracer) -> Key:
    """With values for its tracers. A mask that Python knows stays NumPy's, for a static shape."""
    entries = subscript if type(subscript) is tuple else (subscript,)
    is_known = array.is_constant and all(x.is_constant for x in tracers_in(entries))
    key = (
        lower(x, is_known or getattr(x, "dtype", None) == np.bool) for x in map(present, entries)
    )
    return tuple(_sized(x) if type(x) is slice and is_traced((x,)) else x for x in key)


def _sized(part: slice) -> slice:
    """A slice with traced bounds, whose length is static if it can be."""
    session = current()
    if as_window(part) is None:
        bounds = (part.start, part.stop, part.step)
        session.sources.prefer_static_sizes(x for x in bounds if isinstance(x, Value))
    elif any(region.is_loop for region in session.region.chain()):
        # A run has shown that it reaches past the end of the axis, where NumPy cuts it short.
        if describe(user_location()) in session.plan.unlike_python:
            return slice(part.start, pd_op.stop_gradient(part.stop), part.step)
    return part


def _holds_values(key: Key) -> bool:
    return is_traced(key) or any(type(x) is list and _holds_values(tuple(x)) for x in key)


def new_constant(array: Any) -> Array:
    return Array(Storage(next(clock), array=array))


@on_values
def get_item(array: Tracer, subscript: Any) -> Any:
    key = _key(subscript, array)
    if not isinstance(array, Array):
        return lift(array.read()[key])
    is_view = is_basic(key)
    if array.is_constant and not _holds_values(key):
        if is_view and isinstance(_probe(array)[key], np.ndarray):
            steps, key = absorbed(array.steps, key)
            return Array(
                array.storage, (*steps, Subscript(key, _source(array, steps).static_shape))
            )
        part = array.constant()[key]
        return part if isinstance(part, np.generic) else new_constant(part)
    steps, key = absorbed(array.steps, key)
    source = _source(array, steps)
    value = source.read()[key]
    if is_view and (value.ndim or any(x is ... for x in key)):
        return Array(array.storage, (*steps, Subscript(key, source.static_shape)), value)
    # NumPy lays the axes of index arrays out first, wherever they stand in the shape.
    return lift(value, array.is_row_major and not isinstance(key[0] if key else None, slice))


def _probe(array: Array) -> Any:
    return np.broadcast_to(0, array.static_shape)


def _source(array: Array, steps: Any) -> Array:
    if len(steps) == len(array.steps):
        return array
    is_constant = array.storage.is_constant and without_traced_indices(steps) is not None
    is_constant = is_constant and not any(is_traced(getattr(x, "key", ())) for x in steps)
    value = None if is_constant or not steps else applied(steps, Array(array.storage).read())
    return Array(array.storage, steps, value)


def _cast(value: Any, dtype: DType) -> Any:
    """As by assignment, which truncates."""
    if is_weak(value) and not isinstance(value, Value):
        return pd_op.full((), np.array(value, dtype)[()], dtype)
    return convert(value if isinstance(value, Value) else as_tensor(value), dtype)


def _without_leading_ones(value: Value, ndim: int) -> Any:
    extra = range(value.ndim - ndim)
    return (
        pd_op.squeeze(value, extra) if extra and {value.shape[k] for k in extra} == {1} else value
    )


@on_values
def set_item(array: Array, subscript: Any, value: Any, update: Any = pd_op.index_put) -> None:
    if not isinstance(array, Array):
        raise TypeError(f"{array.__class__.__name__!r} object does not support item assignment")
    key, is_put = _key(subscript, array), update is pd_op.index_put
    is_known = not _holds_values(key) and all(x.is_constant for x in tracers_in(value))
    if is_known and array.is_mutable_constant:
        current().region.values.pop(array.storage, None)
        (np.ndarray.__setitem__ if is_put else np.add.at)(array.constant(), key, lower(value, True))
        return
    part = _cast(lower(value), array.dtype)
    steps, key = absorbed(array.steps, key)
    target = _source(array, steps)
    whole = target.read()
    if part.ndim and is_basic(key):
        dropped = sum(not (x is None or x is ... or type(x) is slice) for x in key)
        part = _without_leading_ones(part, whole.ndim - dropped + sum(x is None for x in key))
    covers = all(
        x is ... or (type(x) is slice and not is_traced((x,)) and x == slice(None)) for x in key
    )
    if is_put and covers and len(key) <= max(whole.ndim, 1) and whole.type.is_static:
        target.write(
            pd_op.expand_as(part, whole) if part.type.is_static else update(whole, key, part)
        )
    else:
        target.write(update(whole, key, part))


def store(out: Any, result: Any, casting: Any = "same_kind") -> Array:
    """For `out=` and `+=`."""
    if not isinstance(out, Array):
        raise Error(
            f"a result cannot be written into a {type(out).__name__} that pir does not trace",
            hint="write `a = a + x` for `a += x`; in a function without source, arrays stay NumPy's",
        )
    dtype = np.result_type(getattr(result, "dtype", result))
    if not np.can_cast(dtype, out.dtype, casting):
        raise CastingError(f"cannot cast the result from {dtype} to {out.dtype} in place")
    set_item(out, ..., result)
    return out


class CastingError(Error, TypeError):
    """NumPy would refuse it too."""


def overlapping(result: Any, array: Array) -> Any:
    for x in tracers_in(result):
        if isinstance(x, Array) and x.storage is not array.storage:
            x.storage.link(array.storage, OVERLAP)
    return result


def view_or(
    otherwise: Callable[[], Any], function: Callable[..., Any], array: Array, args: Any, kwargs: Any
) -> Any:
    """A view if NumPy's `function` gives one that steps can describe, and else `otherwise()`."""
    result = _view(function, array, args, kwargs)
    if result is None or (function is np.diag and array.ndim == 1):
        return otherwise()
    return overlapping(otherwise(), array) if result is NotImplemented else result


@on_values
def _view(function: Callable[..., Any], array: Array, args: Any, kwargs: Any) -> Any:
    """What one of NumPy's view functions gives, as shown by calling it on a model of `array`.

    `NotImplemented` if that is no view that steps can describe, and None if it is a copy.
    """
    if DYNAMIC in array.static_shape or not array.size:
        return NotImplemented
    args, kwargs = map_leaves(lambda x: _static(seen(x)), (args, kwargs))
    try:
        views = function(model := model_of(array.static_shape), *args, **kwargs)
    except (ValueError, TypeError, IndexError):
        return NotImplemented  # and pir's function reports it
    is_one = isinstance(views, np.ndarray)
    found = [steps_to(x, model) for x in ([views] if is_one else views)]
    if None in found:
        return NotImplemented
    storage = array.storage
    if function.__name__ in ("reshape", "ravel"):
        steps = without_traced_indices(array.steps)
        is_known = type(storage.array) is np.ndarray
        if steps is None or not (is_known or (storage.is_row_major and storage.type.is_static)):
            return NotImplemented
        real = applied(steps, storage.array if is_known else model_of(storage.type.shape))
        if not np.may_share_memory(function(real, *args, **kwargs), real):
            return None
        current().reshaped += [] if is_known else [storage]
    results = [_extended(array, steps or ()) for steps in found]
    return results[0] if is_one else type(views)(results)


def _static(x: Any) -> Any:
    hint = "shapes and axes must not depend on the elements of arrays"
    return x.constant("NumPy needs a shape or an axis", hint) if isinstance(x, Tracer) else x


def _extended(array: Array, more: Any) -> Array:
    value = None if array.is_constant else applied(more, array.read())
    return Array(array.storage, (*array.steps, *more), value)
