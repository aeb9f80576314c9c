"""The functions of NumPy that write, that may return their argument, or that take a traced shape.

An overload returns `NotImplemented` to leave a call to NumPy, or to pir's function of that name.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

import numpy as np

from pir.core.building.counterparts import COUNTERPARTS
from pir.core.diagnostics.errors import TracedValueError
from pir.core.ir.types import BOOL, DYNAMIC, FLOAT64
from pir.dialects import pd_op
from pir.dialects.pd_op.shape.dynamic_shapes import reshape_to
from pir.frontend.tracers.boundary import call_on_values, lower, python_number, tracers_in
from pir.frontend.tracers.session import current
from pir.frontend.tracers.subscripts import get_item, new_constant, overlapping, set_item, store
from pir.frontend.tracers.tracer import ARITHMETIC, Array, Proxy, Scalar, Tracer, is_traced

Function = Callable[..., Any]


def overload_of(function: Any) -> Function | None:
    if isinstance(ufunc := getattr(function, "__self__", None), np.ufunc):
        return partial(_scatter, ufunc) if function.__name__ == "at" else None
    return _OVERLOADS.get(function) if isinstance(function, Hashable) else None


def _if_first(applies: Callable[[Any], bool], overload: Function) -> Function:
    def call(*args: Any, **kwargs: Any) -> Any:
        return overload(*args, **kwargs) if args and applies(args[0]) else NotImplemented

    return call


_of_tracer = partial(_if_first, lambda x: isinstance(x, Tracer))
_of_traced = partial(_if_first, lambda x: isinstance(x, Tracer) and not x.is_constant)
_of_constant = partial(_if_first, lambda x: isinstance(x, Array) and x.is_constant)
_of_growing_list = partial(_if_first, lambda x: isinstance(x, Proxy))


# Conversions.


def _as_array(x: Any, dtype: Any = None, order: Any = None, *, copy: Any = None) -> Any:
    if type(x) is Scalar:  # an array of rank 0 can be written
        value = lower(call_on_values(pd_op.cast, [x, dtype or x.dtype], {}))
        return Array(current().region.new_storage(value))
    if not isinstance(x, Array) or copy or (dtype is not None and np.dtype(dtype) != x.dtype):
        return NotImplemented
    return x if order in (None, "K", "A") else NotImplemented


def _array(x: Any, dtype: Any = None, *, copy: Any = True, ndmin: int = 0, **options: Any) -> Any:
    if ndmin and any(map(is_traced, tracers_in(x))):
        array = current().call(np.array, x, dtype, copy=copy, **options)
        return array[(None,) * (ndmin - array.ndim)]
    return NotImplemented if ndmin or options else _as_array(x, dtype, copy=copy)


def _reshape(x: Any, *shape: Any, **options: Any) -> Any:
    """For sizes that are known only at run time."""
    sizes = shape[0] if len(shape) == 1 and type(shape[0]) in (tuple, list) else shape
    traced = [size.value for size in sizes if isinstance(size, Scalar)]
    if options or not traced or current().sources.of(traced) is not None:
        return NotImplemented
    return overlapping(call_on_values(_reshaped_to, [x, sizes], {}), x)


def _reshaped_to(x: Any, sizes: Any) -> Any:
    """`reshape_to` takes a lone traced size on trust."""
    if any(type(size) is int and size == -1 for size in sizes):
        return reshape_to(x, sizes)
    return pd_op.reshape_as(x, pd_op.full_with_tensor(sizes, False, bool))


def _broadcast_arrays(*arrays: Any) -> Any:
    shapes = [x.static_shape if isinstance(x, Tracer) else np.shape(x) for x in arrays]
    if not all(isinstance(x, Array) for x in arrays) or any(DYNAMIC in x for x in shapes):
        return NotImplemented
    return tuple(np.broadcast_to(x, np.broadcast_shapes(*shapes)) for x in arrays)


def _each(function: Function, *arrays: Any) -> Any:
    return tuple(current().call(function, x) for x in arrays) if len(arrays) > 1 else NotImplemented


def _as_contiguous(x: Any, dtype: Any = None) -> Any:
    if _as_array(x, dtype) is x and x.ndim and x.ravel().storage is x.storage:
        return x
    copy = np.atleast_1d(current().call(np.asarray, x.copy(), dtype))
    is_sure = not isinstance(x, Array) or (x.storage.is_row_major and DYNAMIC not in x.static_shape)
    return copy if is_sure else overlapping(copy, x)


def _copy(x: Any, order: str = "C") -> Any:
    copy = call_on_values(pd_op.assign, [x], {})
    if isinstance(copy, Array):
        copy.storage.is_row_major = order == "C" or (order != "F" and x.is_row_major)
    return copy


def _astype(x: Any, dtype: Any, *, copy: bool = True) -> Any:
    return NotImplemented if copy else _as_array(x, dtype)


def _conjugate(x: Any) -> Any:
    return x if isinstance(x, Array) and x.dtype.kind in "iuf" else NotImplemented


def _item(x: Any, *position: Any) -> Any:
    if position:
        return python_number(x.ravel()[position[0]] if len(position) == 1 else x[position])
    return python_number(call_on_values(pd_op.reshape, [x, ()], {}) if x.ndim else x)


def _to_list(x: Any) -> Any:
    if not x.ndim:
        return python_number(x)
    current().births.add(rows := [_to_list(row) for row in x])
    return rows


def _by_shape(function: Function, x: Any, *args: Any, **options: Any) -> Any:
    model = np.broadcast_to(False, tuple(map(operator.index, x.shape)))
    return current().call(function, model, *args, **options)


def _size(x: Any, axis: Any = None) -> Any:
    if axis is None:
        return x.size
    return x.shape[axis] if type(axis) is int else NotImplemented


# New arrays. Those of `empty` hold zeros.


def _full(shape: Any, fill_value: Any, dtype: Any = None, order: Any = "C") -> Any:
    sizes = list(shape) if type(shape) in (tuple, list) else [shape]
    traced = [x.value for x in sizes if isinstance(x, Scalar)]
    for size in traced:
        current().sources.prefer_static([size])
    if traced:
        like = call_on_values(pd_op.full_with_tensor, [sizes, False, BOOL], {})
        return np.full_like(
            like, fill_value, dtype or getattr(fill_value, "dtype", type(fill_value))
        )
    if any(map(is_traced, tracers_in(fill_value))):
        return NotImplemented
    shape, fill_value = lower((shape, fill_value), as_constants=True)
    return new_constant(np.full(shape, fill_value, dtype, order))


def _filled(value: int, shape: Any, dtype: Any = None, order: str = "C") -> Any:
    return _full(shape, value, FLOAT64 if dtype is None else dtype, order)


def _filled_like(value: int, x: Array, dtype: Any = None, **options: Any) -> Any:
    """It needs no element of `x`, so those get no guard."""
    return new_constant(np.full_like(x.view_of_constant(), value, dtype, **options))


def _arange(*bounds: Any, **options: Any) -> Any:
    current().sources.prefer_static_sizes(x.value for x in bounds if isinstance(x, Scalar))
    return NotImplemented


# A growing list is joined already.


def _stack(items: Proxy, axis: int = 0) -> Any:
    return np.moveaxis(items.as_array(), 0, axis).copy() if axis else items.as_array()


def _concatenate(items: Proxy, axis: Any = 0) -> Any:
    rows = items.as_array()
    if axis != 0 or rows.ndim < 2:
        return np.concatenate(items.as_list(), axis)
    return call_on_values(pd_op.reshape, [rows, (-1, *rows.static_shape[2:])], {})


def _vstack(items: Proxy) -> Any:
    rows = items.as_array()
    return (
        rows[:, None].copy() if rows.ndim == 1 else rows if rows.ndim == 2 else _concatenate(items)
    )


def _hstack(items: Proxy) -> Any:
    rows = items.as_array()
    return rows if rows.ndim == 1 else _concatenate(items, int(rows.ndim > 2))


# Writes.


def _copy_to(x: Any, value: Any, casting: str = "same_kind", where: Any = True) -> None:
    store(x, value if where is True else np.where(where, value, x), casting)


def _fill_diagonal(x: Any, value: Any) -> None:
    x[(np.arange(min(x.shape)),) * x.ndim] = value


def _in_place(apply: Function, x: Any, y: Any) -> Any:
    return store(x, apply(x, y))


def _scatter(ufunc: np.ufunc, x: Any, key: Any, value: Any = None) -> Any:
    if value is None or not isinstance(x, Array):
        return NotImplemented
    set_item(x, key, value, ufunc)
    return None


def _put(x: Any, indices: Any, values: Any, mode: str = "raise") -> None:
    indices = np.ravel(indices)
    indices = indices % x.size if mode == "wrap" else indices
    indices = np.clip(indices, 0, x.size - 1) if mode == "clip" else indices
    x.flat[indices] = np.resize(values, indices.shape)


def _put_along_axis(x: Any, indices: Any, values: Any, axis: int) -> None:
    others = list(np.indices(x.shape, sparse=True))
    others[axis] = indices
    x[tuple(others)] = values


def _put_mask(x: Any, mask: Any, values: Any) -> None:
    x[...] = np.where(np.reshape(mask, x.shape), np.resize(values, x.shape), x)


def _without_nan(x: Any, copy: bool = True, *args: Any, **options: Any) -> Any:
    return NotImplemented if copy else store(x, np.nan_to_num(x, True, *args, **options))


def _first_power(a: Any, n: int) -> Any:
    if n != 1:
        return NotImplemented
    np.linalg.matrix_power(a, 0)  # raises unless it is square
    return a


def _subscript(x: Any, key: Any) -> Any:
    """Of an array, or of `np.mgrid` or one of its relatives."""
    if isinstance(x, Tracer):
        return get_item(x, key)
    name = next((name for name in ("mgrid", "ogrid", "r_", "c_") if x is getattr(np, name)), None)
    if name is None or not any(map(is_traced, tracers_in(key))):
        return NotImplemented
    bounds = tracers_in(*(x for x in (key if type(key) is tuple else [key]) if type(x) is slice))
    current().sources.prefer_static_sizes(
        x.value for x in bounds if isinstance(x, Scalar) and x.dtype.kind == "i"
    )
    return call_on_values(COUNTERPARTS[f"numpy.{name}"], [x.__getitem__, [key], {}], {})


def _iterator(*args: Any, **options: Any) -> Any:
    if "write" in repr((args[1:], options)):
        raise TracedValueError("np.nditer cannot write under pir", hint="loop over np.ndindex")
    return NotImplemented


_OVERLOADS: dict[Any, Function] = {
    operator.getitem: _subscript,
    operator.setitem: _of_tracer(set_item),
    np.asarray: _if_first(lambda x: True, _as_array),
    np.asanyarray: _if_first(lambda x: True, _as_array),
    np.array: _array,
    np.reshape: _of_tracer(_reshape),
    np.ndarray.reshape: _reshape,
    np.broadcast_arrays: _broadcast_arrays,
    np.atleast_1d: partial(_each, np.atleast_1d),
    np.atleast_2d: partial(_each, np.atleast_2d),
    np.diff: _of_tracer(lambda x, n=1, *rest, **options: x if n == 0 else NotImplemented),
    np.polyder: _of_tracer(lambda p, m=1: p if m == 0 else NotImplemented),
    np.linalg.matrix_power: _of_tracer(_first_power),
    np.ndarray.conj: _conjugate,
    np.ndarray.conjugate: _conjugate,
    np.ascontiguousarray: _of_traced(_as_contiguous),
    np.ndarray.astype: _astype,
    np.ndarray.copy: _of_traced(_copy),
    np.ndarray.item: _of_traced(_item),
    np.ndarray.tolist: _of_traced(_to_list),
    np.shape: _of_tracer(lambda x: x.shape),
    np.ndim: _of_tracer(lambda x: x.ndim),
    np.size: _of_tracer(_size),
    np.full: _full,
    np.zeros: partial(_filled, 0),
    np.empty: partial(_filled, 0),
    np.ndarray: partial(_filled, 0),
    np.ones: partial(_filled, 1),
    np.zeros_like: _of_constant(partial(_filled_like, 0)),
    np.empty_like: _of_constant(partial(_filled_like, 0)),
    np.ones_like: _of_constant(partial(_filled_like, 1)),
    np.arange: _arange,
    np.stack: _of_growing_list(_stack),
    np.concatenate: _of_growing_list(_concatenate),
    np.vstack: _of_growing_list(_vstack),
    np.hstack: _of_growing_list(_hstack),
    np.ndarray.fill: lambda x, value: set_item(x, ..., value),
    np.ndarray.sort: lambda x, *args, **options: set_item(x, ..., np.sort(x, *args, **options)),
    np.copyto: _of_tracer(_copy_to),
    np.fill_diagonal: _of_tracer(_fill_diagonal),
    np.put: _of_tracer(_put),
    np.ndarray.put: _of_tracer(_put),
    np.put_along_axis: _of_tracer(_put_along_axis),
    np.putmask: _of_tracer(_put_mask),
    np.ndarray.partition: _of_traced(
        lambda x, *args, **options: set_item(x, ..., np.partition(x, *args, **options))
    ),
    np.nan_to_num: _of_traced(_without_nan),
    np.nditer: _iterator,
}
_OVERLOADS |= {
    function: _of_traced(partial(_by_shape, function))
    for function in (np.diag_indices_from, np.tril_indices_from, np.triu_indices_from)
}
_OVERLOADS |= {
    getattr(operator, f"__i{name}__"): _of_tracer(
        partial(_in_place, getattr(operator, f"__{name}__"))
    )
    for name in ARITHMETIC
}
