"""NumPy's functions, methods and operators on tracers, and those of libraries built on NumPy.

If Python knows every argument, the function itself is called. Otherwise pir's counterpart is.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from pir.core.building.operands import as_tensor
from pir.core.building.value import NUMPY_FUNCTIONS, Value
from pir.core.diagnostics.errors import TracedValueError
from pir.core.ir.types import BOOL, FLOAT64
from pir.dialects import pd_op
from pir.frontend.runtime.boundary import (
    call_on_values,
    is_plain_array,
    lower,
    map_leaves,
    present,
    tracers_in,
)
from pir.frontend.runtime.library_calls import call_library, receiver_of
from pir.frontend.runtime.session import current
from pir.frontend.runtime.subscripts import (
    get_item,
    new_constant,
    overlapping,
    set_item,
    store,
    view_or,
)
from pir.frontend.runtime.tracers import Array, Proxy, Scalar, Tracer

Function = Callable[..., Any]

#: They give a view if they can. pir's functions of these names do too.
VIEWS = {
    "atleast_1d", "atleast_2d", "atleast_3d", "array_split", "broadcast_to", "diag", "diagonal",
    "expand_dims", "flip", "fliplr", "flipud", "hsplit", "matrix_transpose", "moveaxis",
    "permute_dims", "ravel", "real", "reshape", "rollaxis", "rot90", "split", "squeeze", "swapaxes",
    "transpose", "unstack", "vsplit",
}  # fmt: skip
_JOINING = {"concat", "concatenate", "hstack", "vstack", "column_stack"}


def call_numpy(function: Function, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    name, args = getattr(function, "__name__", ""), list(map(present, args))
    kwargs = {key: present(x) for key, x in kwargs.items()}
    if isinstance(function, np.ufunc) and len(args) == function.nin + 1 and function.nout == 1:
        kwargs["out"] = args.pop()
    if kwargs.get("out") is not None:
        return _into(function, args, **kwargs)
    special = _METHODS.get(name) if isinstance(getattr(function, "__self__", 0), np.ufunc) else None
    special = partial(special, function.__self__) if special else _SPECIAL.get(function)  # type: ignore
    if special and (result := special(*args, **kwargs)) is not NotImplemented:
        return result
    is_numpys = any(function is getattr(owner, name, None) for owner in (np, np.ndarray))
    if name in VIEWS and is_numpys and args and isinstance(args[0], Array):
        return view_or(
            partial(_compute, function, args, kwargs), function, args[0], args[1:], kwargs
        )
    result = _compute(function, args, kwargs)
    is_view = function is np.einsum and len(args) == 2 and isinstance(args[1], Array)
    return overlapping(result, args[1]) if is_view else result


def _compute(function: Function, args: Any, kwargs: Any) -> Any:
    tracers = tracers_in((args, kwargs))
    if all(x.is_constant for x in tracers):
        return _call_on_constants(function, args, kwargs)
    return _call_on_traced(function, args, kwargs, tracers)


def _into(function: Function, args: Any, out: Any, where: Any = True, **options: Any) -> Any:
    out, casting = (
        present(out[0] if type(out) is tuple else out),
        options.pop("casting", "same_kind"),
    )
    if not isinstance(out, Tracer) and all(x.is_constant for x in tracers_in(args)):
        return _call_on_constants(function, args, {"out": out, "where": where, **options})
    result = call_numpy(function, args, options)
    return store(out, result if where is True else np.where(where, result, out), casting)


def _call_on_constants(function: Function, args: Any, kwargs: Any) -> Any:
    """It gets a copy of each array that it must not change unnoticed."""
    given: dict[int, tuple[Array, Any]] = {}

    def unwrapped(x: Any) -> Any:
        if not isinstance(x := present(x), Array):
            return x
        if id(x) not in given:
            given[id(x)] = x, x.constant().copy("K")
            current().born(given[id(x)][1])
        return given[id(x)][1]

    def wrapped(x: Any) -> Any:
        if not is_plain_array(x) or current().birth(x) < 0 and current().is_known(x):
            return x
        if same := [array for array, copy in given.values() if copy is x]:
            return same[0]
        result = new_constant(x)
        for array, copy in given.values():
            if type(x) is np.ndarray and np.may_share_memory(x, copy):
                overlapping(result, array)
        return result

    args, kwargs = map_leaves(unwrapped, (args, kwargs))
    result = call_library(function, args, kwargs, [copy for _, copy in given.values()])
    for array, copy in given.values():
        if copy.tobytes() != array.constant().tobytes():
            set_item(array, ..., new_constant(copy))
    return map_leaves(wrapped, result)


def _counterpart(function: Function) -> Function | None:
    name = getattr(function, "__name__", "")
    if getattr(function, "__module__", None) == "_operator" and "item" not in name:
        return lambda *operands: function(*_with_a_value(operands))
    if isinstance(function, np.ufunc):
        return lambda *x, **options: Value.__array_ufunc__(
            x[0], function, "__call__", *x, **options
        )
    if function is getattr(np.ndarray, name, None) and hasattr(Value, name):
        return lambda x, *rest, **options: getattr(as_tensor(x), name)(*rest, **options)
    if function in NUMPY_FUNCTIONS:
        return lambda *args, **kwargs: NUMPY_FUNCTIONS[function](args, kwargs)
    return None


def _with_a_value(operands: Sequence[Any]) -> list[Any]:
    return [as_tensor(x) if type(x) in (list, tuple) else x for x in operands]


def _call_on_traced(function: Function, args: Any, kwargs: Any, tracers: Sequence[Any]) -> Any:
    name = getattr(function, "__name__", "")
    if name in _JOINING and args and isinstance(args[0], Proxy):
        rows = args[0].as_array()
        is_plain = len(args) == 1 and not kwargs and name != "column_stack"
        if not is_plain or (name == "hstack" and rows.ndim > 2):
            args = [args[0].as_list(), *args[1:]]
        elif name == "vstack" and rows.ndim < 3:
            return rows.copy() if rows.ndim == 2 else rows[:, None].copy()
        else:
            return call_on_values(pd_op.reshape, [rows, (-1, *rows.static_shape[2:])], {})
    if name == "stack" and args and isinstance(args[0], Proxy):
        return np.moveaxis(args[0].as_array(), 0, [*args[1:], kwargs.get("axis", 0)][0]).copy()
    if counterpart := _counterpart(function):
        return call_on_values(counterpart, args, kwargs)
    is_method = hasattr(function, "__objclass__") or type(receiver_of(function)) is np.ufunc
    if not (is_method or hasattr(function, "_implementation")):  # it may not need the elements
        constants = map_leaves(lambda x: lower(x, True) if x.is_constant else x, tracers)
        known = {id(x): y for x, y in zip(tracers, constants)}
        args, kwargs = map_leaves(lambda x: known.get(id(present(x)), x), (args, kwargs))
        return call_library(function, args, kwargs)
    owner = getattr(getattr(function, "__self__", None), "__name__", None)
    owner = owner or getattr(function, "__module__", "numpy.ndarray")
    error = TracedValueError(
        f"pir has no counterpart of {owner}.{name}",
        hint="write it with other functions, or make it an op with pir.define_op",
    )
    current().sources.require_static(lower([x for x in tracers if not x.is_constant]), error)


# Those that write, or that NumPy does not pass on to other types of arrays.


def _as_array(x: Any, dtype: Any = None, order: Any = None, *, copy: Any = None) -> Any:
    if not isinstance(x, Array) or copy or (dtype is not None and np.dtype(dtype) != x.dtype):
        return NotImplemented
    return x if order in (None, "K", "A") else NotImplemented


def _as_contiguous(x: Any, dtype: Any = None) -> Any:
    if not isinstance(x, Array) or x.is_constant:
        return NotImplemented
    if not x.steps and x.is_row_major and _as_array(x, dtype) is x:
        current().reshaped.append(x.storage)
        return x
    return overlapping(np.array(x.copy(), dtype), x)


def _copy(x: Any, order: str = "C") -> Any:
    if x.is_constant:
        return NotImplemented
    copy = call_on_values(pd_op.assign, [x], {})
    if isinstance(copy, Array) and order == "C":
        copy.storage.is_row_major = True
    return copy


def _astype(x: Any, dtype: Any, *, copy: bool = True) -> Any:
    return NotImplemented if copy else _as_array(x, dtype)


def _filled(value: Any) -> Function:
    def create(shape: Any, dtype: Any = None, order: str = "C") -> Any:
        return _full(shape, value, FLOAT64 if dtype is None else dtype, order)

    return create


def _full(shape: Any, fill_value: Any, dtype: Any = None, order: str = "C") -> Any:
    sizes = list(shape) if type(shape) in (tuple, list) else [shape]
    traced = [x.value for x in sizes if isinstance(x, Scalar)]
    for size in traced:
        current().sources.prefer_static([size])
    if traced:
        like = call_on_values(pd_op.full_with_tensor, [sizes, False, BOOL], {})
        return np.full_like(
            like, fill_value, dtype or getattr(fill_value, "dtype", type(fill_value))
        )
    if any(not x.is_constant for x in tracers_in(fill_value)):
        return NotImplemented
    shape, fill_value = lower((shape, fill_value), True)
    return new_constant(np.full(shape, fill_value, dtype, order))  # type: ignore[call-overload]


def _arange(*bounds: Any, **options: Any) -> Any:
    current().sources.prefer_static_sizes(x.value for x in bounds if isinstance(x, Scalar))
    return NotImplemented


def _copy_to(x: Any, value: Any, casting: str = "same_kind", where: Any = True) -> None:
    store(x, value if where is True else np.where(where, value, x), casting)


def _fill_diagonal(x: Any, value: Any) -> None:
    x[(np.arange(min(x.shape)),) * x.ndim] = value


def _scatter(ufunc: np.ufunc, x: Any, key: Any, value: Any = None) -> Any:
    if ufunc not in (np.add, np.subtract) or not isinstance(x, Array):
        return NotImplemented
    return set_item(x, key, value if ufunc is np.add else np.negative(value), pd_op.index_add)


def _outer(ufunc: np.ufunc, x: Any, y: Any) -> Any:
    if not any(isinstance(z, Tracer) and not z.is_constant for z in (x, y)):
        return NotImplemented
    x, y = (call_numpy(np.asarray, [z], {}) for z in (x, y))
    return ufunc(x[(..., *[None] * y.ndim)], y)


def _in_place(apply: Function) -> Function:
    return lambda x, y: store(x, call_numpy(apply, [x, y], {}))


def _item(x: Tracer, *position: Any) -> Any:
    if x.is_constant:
        return NotImplemented
    number = x.ravel()[position[0]] if len(position) == 1 else x[position] if position else x
    return python_number(
        number if not number.ndim else call_on_values(pd_op.reshape, [number, ()], {})
    )


def python_number(x: Any, dtype: Any = None) -> Any:
    """The traced `x` of rank 0 as a Python number of its own kind, or that of `dtype`."""

    def weakened(value: Value) -> Value:
        kind = np.result_type(type(np.dtype(dtype or value.dtype).type().item()))
        if not (value.weak and value.dtype == kind):
            value = pd_op.assign(value) if value.dtype == kind else pd_op.cast(value, kind)
            value.weak = True
        return value

    return call_on_values(weakened, [x], {})


def _size(x: Any, axis: int | None = None) -> Any:
    if not isinstance(x, Tracer) or not isinstance(axis, int | None):
        return NotImplemented
    return x.size if axis is None else x.shape[axis]


def _of_tracer(read: Function) -> Function:
    return lambda x, *rest, **options: (
        read(x, *rest, **options) if isinstance(x, Tracer) else NotImplemented
    )


def _like(value: float) -> Function:
    """They need no element of their operand, so it gets no guard."""

    def create(x: Any, dtype: Any = None, **options: Any) -> Any:
        if options or not (isinstance(x, Array) and x.is_constant):
            return NotImplemented
        return new_constant(np.full_like(x.view_of_constant(), value, dtype))

    return create


_METHODS: dict[str, Function] = {"at": _scatter, "outer": _outer}
_SPECIAL: dict[Any, Function] = {
    operator.getitem: _of_tracer(get_item),
    operator.setitem: _of_tracer(set_item),
    np.asarray: _as_array,
    np.asanyarray: _as_array,
    np.ascontiguousarray: _as_contiguous,
    np.ndarray.astype: _astype,
    np.ndarray.copy: _copy,
    np.ndarray.item: _item,
    np.ndarray.tolist: lambda x: (
        NotImplemented if x.is_constant else [y.tolist() for y in x] if x.ndim else x.item()
    ),
    np.ndarray.fill: lambda x, value: set_item(x, ..., value),
    np.ndarray.sort: lambda x, *args, **options: set_item(x, ..., np.sort(x, *args, **options)),
    np.copyto: _of_tracer(_copy_to),
    np.fill_diagonal: _of_tracer(_fill_diagonal),
    np.zeros: _filled(0),
    np.empty: _filled(0),
    np.ndarray: _filled(0),
    np.ones: _filled(1),
    np.full: _full,
    np.zeros_like: _like(0),
    np.empty_like: _like(0),
    np.ones_like: _like(1),
    np.arange: _arange,
    np.shape: _of_tracer(lambda x: x.shape),
    np.ndim: _of_tracer(lambda x: x.ndim),
    np.size: _size,
}
for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul"):
    _SPECIAL[getattr(operator, f"i{_name}")] = _in_place(getattr(operator, _name))
for _name in ("lshift", "rshift", "and", "or", "xor"):
    _SPECIAL[getattr(operator, f"i{_name}")] = _in_place(getattr(operator, f"__{_name}__"))
