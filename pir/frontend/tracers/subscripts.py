"""Reading and writing arrays by NumPy's rules on views, casts and overlap."""

from __future__ import annotations

import operator
from collections.abc import Callable
from itertools import takewhile
from typing import Any

import numpy as np

from pir.core.building.counterparts import COUNTERPARTS
from pir.core.building.operands import as_tensor
from pir.core.building.value import Value, is_weak
from pir.core.diagnostics.errors import Error
from pir.core.diagnostics.location import describe, user_location
from pir.core.ir.types import DYNAMIC, DType
from pir.core.support.interception import on_values
from pir.dialects import pd_op
from pir.dialects.pd_op.indexing.fixed_size_slices import as_window
from pir.dialects.pd_op.support.promotion import convert
from pir.frontend.heap.regions import ARGUMENT, Storage, clock, overlap
from pir.frontend.heap.views import (
    Key,
    Steps,
    Subscript,
    absorbed,
    applied,
    holds_values,
    is_basic,
    is_scalar,
    is_whole,
    model_of,
    steps_to,
    without_traced_indices,
)
from pir.frontend.tracers.boundary import lift, lower, map_arguments, present, seen, tracers_in
from pir.frontend.tracers.session import current
from pir.frontend.tracers.tracer import Array, Tracer
from pir.interpreter.cache.versions import MAX_ALWAYS_STATIC


def _key(subscript: Any, array: Tracer) -> Key:
    """With values for its tracers. A mask that Python knows stays NumPy's, for a static shape."""
    entries = subscript if type(subscript) is tuple else (subscript,)
    is_known = array.is_constant and all(x.is_constant for x in tracers_in(entries))
    lowered = (
        lower(x, is_known or getattr(x, "dtype", None) == np.bool) for x in map(present, entries)
    )
    key = [_sized(x) if type(x) is slice else x for x in lowered]
    if current().plan.is_dynamic and isinstance(array, Array) and array.storage.birth == ARGUMENT:
        axes = takewhile(
            lambda axis: is_scalar(key[axis]) or type(key[axis]) is slice,
            range(min(len(key), array.ndim)),
        )
        for axis in (axis for axis in axes if array.static_shape[axis] == DYNAMIC):
            key[axis] = _as_few(key[axis], array, axis)
    return tuple(key)


def _as_few(part: Any, array: Array, axis: int) -> Any:
    """`x[:3]` and `x[-3:]` keep a static size. On a shorter axis, exact code takes over."""
    if type(part) is not slice or holds_values(part) or part.step is not None:
        return part
    start, stop = part.start or 0, 0 if part.stop is None else part.stop
    is_from_one_end = start >= 0 or part.stop is None or stop < 0
    if not (is_from_one_end and start < stop and max(-start, stop) <= MAX_ALWAYS_STATIC):
        return part
    size = pd_op.numel(array.read(), axis)
    first = pd_op.maximum(size + start, 0) if start < 0 else pd_op.minimum(size, start)
    pd_op.check_count(size, size >= max(-start, stop), problem="the axis is shorter than the slice")
    return slice(first, first + (stop - start))


def _sized(part: slice) -> slice:
    """The slice, with a static length if it can have one."""
    session = current()
    part = slice(
        *(x[()] if type(x) is np.ndarray else x for x in (part.start, part.stop, part.step))
    )
    if not holds_values(part):
        return part
    if as_window(part) is None:
        bounds = (part.start, part.stop, part.step)
        session.sources.prefer_static_sizes(x for x in bounds if isinstance(x, Value))
    elif describe(user_location()) in session.plan.unlike_python:
        # A run has shown that it reaches past the end of the axis, where NumPy cuts it short. So it
        # must not be recognised as a window.
        return slice(part.start, pd_op.stop_gradient(part.stop), part.step)
    return part


def new_constant(array: Any) -> Array:
    return Array(Storage(next(clock), array=array))


@on_values
def get_item(array: Tracer, subscript: Any) -> Any:
    key = _key(subscript, array)
    if not isinstance(array, Array):
        return lift(array.read()[key])
    is_known = array.is_constant and not holds_values(key)
    is_view = is_basic(key) and (len(key) < array.ndim or not all(map(is_scalar, key)))
    if is_known and not is_view:
        part = array.constant()[key]
        return part if isinstance(part, np.generic) else new_constant(part.copy("K"))
    source, simplest = _simplest(array, key)
    # With `...`, NumPy gives a view even of one element.
    lost_dots = any(x is ... for x in key) and not any(x is ... for x in simplest)
    key = (*simplest, ...) if lost_dots else simplest
    value = None if is_known else source.read()[key]
    if is_view:
        return Array(array.storage, (*source.steps, Subscript(key, source.static_shape)), value)
    # NumPy lays the axes of index arrays out first, wherever they stand in the shape.
    return lift(value, array.is_row_major and not (key and isinstance(key[0], slice)))


def _simplest(array: Array, key: Key) -> tuple[Array, Key]:
    """An array with as few steps as possible, and its key for the same part."""

    def size_of(steps: Steps, axis: int) -> Any:
        return pd_op.numel(Array(array.storage, steps).read(), axis)

    steps, key = absorbed(array.steps, key, size_of)
    return array if len(steps) == len(array.steps) else Array(array.storage, steps), key


def _cast(value: Any, dtype: DType) -> Any:
    """As by assignment, which truncates."""
    if is_weak(value) and not isinstance(value, Value):
        return pd_op.full((), np.array(value, dtype)[()], dtype)
    return convert(value if isinstance(value, Value) else as_tensor(value), dtype)


def _without_leading_ones(value: Any, key: Key, ndim: int) -> Any:
    """NumPy lets a value have more axes than the part that it is assigned to."""
    extra = range(value.ndim - (ndim - sum(map(is_scalar, key)) + sum(x is None for x in key)))
    is_needed = is_basic(key) and {value.shape[k] for k in extra if k < value.ndim} == {1}
    return pd_op.squeeze(value, extra) if is_needed else value


@on_values
def set_item(array: Any, subscript: Any, value: Any, ufunc: np.ufunc | None = None) -> None:
    """With a `ufunc`, this is its method `at`."""
    if not isinstance(array, Array):
        raise TypeError(f"{array.__class__.__name__!r} object does not support item assignment")
    key, is_put = _key(subscript, array), ufunc is None
    is_known = not holds_values(key) and all(x.is_constant for x in tracers_in(value))
    if is_known and array.is_mutable_constant:
        current().region.values.pop(array.storage, None)
        write: Any = operator.setitem if ufunc is None else ufunc.at
        write(array.constant(), key, lower(value, as_constants=True))
        return
    part = _cast(lower(value), array.dtype)
    target, key = _simplest(array, key)
    whole = target.read()
    part = _without_leading_ones(part, key, whole.ndim)
    is_all = len(key) <= max(whole.ndim, 1) and all(x is ... or is_whole(x) for x in key)
    if is_put and is_all and whole.type.is_static and part.type.is_static:
        target.write(pd_op.expand_as(part, whole))
    elif is_put:
        target.write(pd_op.index_put(whole, key, part))
    else:
        target.write(COUNTERPARTS["ufunc.at"](ufunc, whole, key, part))


def store(out: Any, result: Any, casting: Any = "same_kind") -> Array:
    """For `out=` and `+=`."""
    if not isinstance(out, Array):
        raise Error(
            f"a result cannot be written into a {type(out).__name__} that pir does not trace",
            hint="in a function without source, write `a = a + x` for `a += x`",
        )
    dtype = np.result_type(getattr(result, "dtype", result))
    if not np.can_cast(dtype, out.dtype, casting):
        raise CastingError(f"cannot cast the result from {dtype} to {out.dtype} in place")
    if np.ndim(result) > out.ndim:
        raise CastingError(f"a result of rank {np.ndim(result)} does not fit rank {out.ndim}")
    set_item(out, ..., result)
    return out


class CastingError(Error, TypeError, ValueError):
    """NumPy would refuse it too."""


def overlapping(result: Any, array: Array) -> Any:
    for x in tracers_in(result):
        if isinstance(x, Array) and x.storage is not array.storage:
            x.storage.link(array.storage, overlap())
    return result


def view_or(
    otherwise: Callable[[], Any], function: Callable[..., Any], array: Array, args: Any, kwargs: Any
) -> Any:
    """A view if NumPy's `function` gives one that steps can describe, and else `otherwise()`."""
    result = _view(function, array, args, kwargs)
    is_zeros = function is np.imag and array.dtype.kind != "c"
    if result is None or is_zeros or (function is np.diag and array.ndim == 1):
        return otherwise()
    return overlapping(otherwise(), array) if result is NotImplemented else result


@on_values
def _view(function: Callable[..., Any], array: Array, args: Any, kwargs: Any) -> Any:
    """What one of NumPy's view functions gives, as shown by calling it on a model of `array`.

    `NotImplemented` if that is no view that steps can describe, and None if it is a copy.
    """
    if (
        DYNAMIC in array.static_shape
        or not array.size
        or (function in (np.real, np.imag) and array.dtype.kind == "c")
    ):
        return NotImplemented
    args, kwargs = map_arguments(lambda x: _static(seen(x)), args, kwargs)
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
    results = [Array(storage, (*array.steps, *(steps or ()))) for steps in found]
    return results[0] if is_one else type(views)(results)


def _static(x: Any) -> Any:
    hint = "shapes and axes must not depend on the elements of arrays"
    return x.constant("NumPy needs a shape or an axis", hint) if isinstance(x, Tracer) else x
