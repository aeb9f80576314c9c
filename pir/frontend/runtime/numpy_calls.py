"""NumPy's functions, methods and operators on tracers, and those of libraries built on NumPy.

If Python knows every argument, the function itself is called. Otherwise pir's counterpart is.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from pir.core.building.counterparts import call_ufunc, counterpart_of
from pir.core.building.operands import as_tensor
from pir.core.building.value import Value
from pir.core.diagnostics.errors import TracedValueError
from pir.frontend.heap.locations import Contents
from pir.frontend.runtime.library_calls import call_library, receiver_of
from pir.frontend.runtime.numpy_overloads import overload_of
from pir.frontend.tracers.boundary import (
    call_on_values,
    is_plain_array,
    lower,
    map_arguments,
    map_leaves,
    present,
    tracers_in,
)
from pir.frontend.tracers.session import current
from pir.frontend.tracers.subscripts import new_constant, overlapping, set_item, store, view_or
from pir.frontend.tracers.tracer import Array, Tracer

Function = Callable[..., Any]

#: They give a view if they can. pir's functions of these names do too.
VIEWS = {
    "atleast_1d", "atleast_2d", "atleast_3d", "array_split", "broadcast_to", "diag", "diagonal",
    "dsplit", "expand_dims", "flip", "fliplr", "flipud", "hsplit", "imag", "matrix_transpose",
    "moveaxis", "permute_dims", "ravel", "real", "reshape", "rollaxis", "rot90",
    "sliding_window_view", "split", "squeeze", "swapaxes", "transpose", "unstack", "vsplit",
}  # fmt: skip
_OWNERS = np, np.ndarray, np.linalg, np.lib.stride_tricks


def call_numpy(function: Function, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    name, args = getattr(function, "__name__", ""), list(map(present, args))
    kwargs = {key: present(x) for key, x in kwargs.items()}
    if len(args) - 1 == _position_of_out(function):
        kwargs["out"] = args.pop()
    if kwargs.get("out") is not None:
        return _into(function, args, **kwargs)
    overload = overload_of(function)
    if overload and (result := overload(*args, **kwargs)) is not NotImplemented:
        return result
    compute = partial(_compute, function, args, kwargs)
    is_numpys = any(function is getattr(owner, name, None) for owner in _OWNERS)
    if name in VIEWS and is_numpys and args and isinstance(args[0], Array):
        return view_or(compute, function, args[0], args[1:], kwargs)
    viewed = args[1:] if function is np.einsum else args[:1] if function is np.trim_zeros else []
    may_be_view = len(viewed) == 1 and isinstance(viewed[0], Array)
    return overlapping(compute(), viewed[0]) if may_be_view else compute()


def _position_of_out(function: Function) -> int | None:
    if isinstance(function, np.ufunc):
        return function.nin if function.nout == 1 else None
    code = getattr(getattr(function, "_implementation", None), "__code__", None)
    names = code.co_varnames[: code.co_argcount] if code else ()
    return names.index("out") if "out" in names else None


def _compute(function: Function, args: Any, kwargs: Any) -> Any:
    tracers = tracers_in(*args, *kwargs.values())
    if all(x.is_constant for x in tracers):
        return _call_on_constants(function, args, kwargs)
    if counterpart := _counterpart(function):
        return call_on_values(counterpart, args, kwargs)
    is_method = hasattr(function, "__objclass__") or type(receiver_of(function)) is np.ufunc
    if not (is_method or hasattr(function, "_implementation")):  # NumPy's mark of one it dispatches
        return _call_on_constants(function, args, kwargs)  # operators may be all that it needs
    owner = getattr(receiver_of(function), "__name__", None)
    owner = owner or getattr(function, "__module__", "numpy.ndarray")
    error = TracedValueError(
        f"pir has no counterpart of {owner}.{function.__name__}",
        hint="write it with other functions, or make it an op with pir.define_op",
    )
    current().sources.require_static(lower([x for x in tracers if not x.is_constant]), error)


def _into(function: Function, args: Any, out: Any, where: Any = True, **options: Any) -> Any:
    out = present(out[0] if type(out) is tuple else out)
    if not isinstance(out, Tracer) and all(x.is_constant for x in tracers_in(args)):
        return _call_on_constants(function, args, {"out": out, "where": where, **options})
    casting = options.pop("casting", "same_kind")
    result = call_numpy(function, args, options)
    return store(out, result if where is True else np.where(where, result, out), casting)


def _call_on_constants(function: Function, args: Any, kwargs: Any) -> Any:
    """It gets copies of the constant arrays and of the lists, so that its writes can be seen."""
    session = current()
    arrays: dict[int, tuple[Array, Any]] = {}
    copies: dict[int, Array] = {}

    def unwrapped(x: Any) -> Any:
        if not (isinstance(x := present(x), Array) and x.is_constant):
            return x
        if id(x) not in arrays:
            session.births.add(copy := x.constant().copy("K"))
            arrays[id(x)], copies[id(copy)] = (x, copy), x
        return arrays[id(x)][1]

    def wrapped(x: Any) -> Any:
        if id(x) in copies or not is_plain_array(x) or session.births.of(x) < 0:
            return copies.get(id(x), x)
        result = new_constant(x)
        for array, copy in arrays.values():
            if type(x) is np.ndarray and np.may_share_memory(x, copy):
                overlapping(result, array)
        return result

    plain, options = map_arguments(unwrapped, args, kwargs)
    lists = [(x, copy, copy[:]) for x, copy in zip(args, plain) if type(x) is list]
    result = call_library(function, plain, options)
    for array, copy in arrays.values():
        if copy.tobytes() != array.constant().tobytes():
            set_item(array, ..., new_constant(copy))
    for original, copy, before in lists:
        if list(map(id, copy)) != list(map(id, before)):  # as after `shuffle`
            session.will_write(Contents(original))
            items = dict(zip(map(id, before), original))
            original[:] = [items.get(id(x), x) for x in copy]
    return map_leaves(wrapped, result)


def _counterpart(function: Function) -> Function | None:
    name = getattr(function, "__name__", "")
    if getattr(function, "__module__", None) == "_operator" and "item" not in name:
        return lambda *both: function(
            *(as_tensor(x) if type(x) in (list, tuple) else x for x in both)
        )
    if isinstance(function, np.ufunc):
        return partial(call_ufunc, function, "__call__")
    if function is getattr(np.ndarray, name, None) and hasattr(Value, name):
        return lambda x, *rest, **options: getattr(as_tensor(x), name)(*rest, **options)
    if isinstance(ufunc := receiver_of(function), np.ufunc) and name != "at":
        return partial(call_ufunc, ufunc, name)
    return counterpart_of(function)
