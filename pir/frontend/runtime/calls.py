"""Every call in converted code: the user's functions are converted, and others get their due."""

from __future__ import annotations

import inspect
import operator
import os
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from types import FunctionType, MethodType, MethodWrapperType
from typing import Any, cast

import numpy as np

from pir.core.building.counterparts import is_sparse
from pir.core.building.value import At
from pir.core.definition import OpDef
from pir.core.diagnostics.errors import TracedValueError
from pir.frontend.conversion.source import converted, is_converted
from pir.frontend.guards.guard import ABSENT
from pir.frontend.guards.libraries import is_library, is_standard, module_of, package_of
from pir.frontend.guards.random_state import is_generator
from pir.frontend.heap.locations import Entry
from pir.frontend.runtime import python_builtins
from pir.frontend.runtime.builtin_overloads import OVERLOADS
from pir.frontend.runtime.library_calls import adopt, call_library, home_of, receiver_of
from pir.frontend.runtime.messages import print_
from pir.frontend.runtime.numpy_calls import VIEWS, call_numpy
from pir.frontend.runtime.objects import append, is_users, special_method, store_attribute
from pir.frontend.runtime.operators import FUNCTIONS, operate
from pir.frontend.tracers.boundary import call_on_values, present, seen, tracers_in
from pir.frontend.tracers.session import current
from pir.frontend.tracers.subscripts import view_or
from pir.frontend.tracers.tracer import Array, Scalar, is_traced
from pir.frontend.trees import tree_map

Function = Callable[..., Any]

_OPERATORS = {function: name for name, function in FUNCTIONS.items()}
_CONTEXT_MANAGER = contextmanager(iter).__code__
# They pass tracers on as they are.
_TRANSPARENT = tuple(f"pir.frontend.{x}" for x in ("runtime", "tracers", "jit", "trees"))
# These hold any objects, where other libraries want NumPy's own arrays.
_GENERIC = {"builtins", "collections", "contextlib", "copy", "dataclasses", "functools", "heapq"}
_GENERIC |= {"bisect", "itertools", "operator", "types", "typing", "weakref"}


def call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    session, kind = current(), type(function := present(function))
    if kind is MethodType and not is_library(home_of(function)):
        return call(function.__func__, function.__self__, *args, **kwargs)
    if kind is FunctionType and (own := _converted(function)):
        result = own(*args, **kwargs)
        return seen(adopt(result) if own.__code__.co_flags & inspect.CO_GENERATOR else result)
    if kind is FunctionType and function.__code__ is _CONTEXT_MANAGER:
        return adopt(contextmanager(partial(call, function.__wrapped__))(*args, **kwargs))
    if kind is partial:
        session.read_items(function.keywords)
        return call(function.func, *function.args, *args, **{**function.keywords, **kwargs})
    if method := special_method(function, "__call__"):
        return call(method, function, *args, **kwargs)
    if isinstance(function, type) and _is_plain_class(function):
        instance: Any = object.__new__(function)
        session.births.add(instance)
        call(special_method(instance, "__init__"), instance, *args, **kwargs)
        return instance
    return seen(_call_other(function, args, kwargs))


def _converted(function: FunctionType) -> FunctionType | None:
    if is_converted(function.__code__):
        return function
    if function.__module__ != python_builtins.__name__:
        if is_library(module_of(function)):
            return None
        current().guard.definition(function)
        current().read_items(function.__kwdefaults__)
    return converted(function, sys.modules["pir.frontend.runtime"])


def _is_plain_class(kind: Any) -> bool:
    is_plain = kind.__new__ is object.__new__ and type(kind).__call__ is type.__call__
    return is_plain and is_users(kind.__init__)


def _call_other(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    home, overload, name = home_of(function), None, None
    with suppress(TypeError):  # it may not be hashable
        overload, name = OVERLOADS.get(function), _OPERATORS.get(function)
    if name == "pow" and len(args) == 3:  # as `pow(x, y, modulus)` passes it on
        return pow(*map(operator.index, args))
    if name:
        return operate(name, *args)
    if overload and (result := overload(*args, **kwargs)) is not NotImplemented:
        return result
    if home.startswith(_TRANSPARENT) or At in (function, type(receiver_of(function))):
        return function(*args, **kwargs)
    if package_of(home) == "pir" or isinstance(function, OpDef):
        return call_pir(function, args, kwargs)
    if (result := _call_method(function, args, kwargs)) is not NotImplemented:
        return result
    args = [_argument(x, function) for x in args]
    kwargs = {key: _argument(x, function) for key, x in kwargs.items()}
    takes_tracers = package_of(home) in _GENERIC if is_standard(home) else _is_in_python(function)
    try:
        return (call_library if takes_tracers else call_numpy)(function, args, kwargs)
    except (TracedValueError, ValueError) as error:
        cause = error.__cause__ if isinstance(error.__cause__, TracedValueError) else error
        if not isinstance(cause, TracedValueError):
            raise
        if (called := getattr(function, "__name__", "")) not in re.split(r"\W", cause.message):
            package = package_of(getattr(function, "__module__", None) or home)
            cause.op_name = cause.op_name or f"{package}.{called}"
        raise cause from None  # NumPy wraps it in an error of its own


def _is_in_python(function: Any) -> bool:
    """Whether it is a function or a class of the user's that has no source to convert."""
    return isinstance(function, FunctionType | type) and not is_library(module_of(function))


def _argument(x: Any, function: Any) -> Any:
    """A function that the library is to call back, such as a `key`, is converted too."""
    calls_back = getattr(function, "__name__", "") in ("map", "filter", "reduce", "sorted", "sort")
    if calls_back and callable(x) and not isinstance(x, type):
        return lambda *args, **kwargs: call(x, *args, **kwargs)
    return seen(x) if isinstance(receiver_of(function), list | dict) else present(x)


def _call_method(method: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Those of built-in classes that concern one attribute or item, not the whole object."""
    receiver, name = receiver_of(method), getattr(method, "__name__", "")
    is_bound = type(method) is MethodWrapperType and name == "__setattr__"
    if is_bound or method is object.__setattr__:
        return store_attribute(*args) if receiver is None else store_attribute(receiver, *args)
    if name == "write" and (receiver is sys.stdout or receiver is sys.stderr):
        return print_(*args, end="", file=receiver)
    if name == "join" and type(receiver) is str:
        return method(map(present, call(list, *args)))
    if name == "dot" and is_sparse(receiver):
        return operate("matmul", receiver, *args)
    if name == "shuffle" and is_generator(receiver) and is_traced(array := seen(args[0])):
        call(method, order := call(np.arange, len(array)), *args[1:], **kwargs)
        array[...] = array[order]
        return None
    if type(receiver) is list and name in ("append", "extend") and not kwargs:
        for item in args if name == "append" else call(list, *args):
            append(receiver, item)
        return None
    if (type(receiver) is dict or receiver is os.environ) and name == "get":
        key, default = cast(Any, (*args, None)[:2])
        found = current().read(Entry(receiver, key), receiver.get(key, ABSENT))
        return default if found is ABSENT else found
    return NotImplemented


def call_pir(function: Function, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    name = getattr(function, "__name__", "")
    inner = inspect.unwrap(function) if name else function
    if inner is tree_map:
        tracers_in(args[1:])  # which guards the containers
        return adopt(tree_map(lambda *x: call(args[0], *x), *args[1:], **kwargs))
    if inspect.isgeneratorfunction(inner):  # a context manager, such as `checkpoints`
        return adopt(call_on_values(function, args, kwargs))
    for op in (function, *args[:1]):
        if isinstance(op, OpDef) and not op.is_built_in:
            current().watch(type(op))
    is_array_function = module_of(inner).startswith("pir.frontend.array_api")
    is_creation = is_array_function and name in ("zeros", "ones", "empty", "full")
    if is_creation and any(type(x) is Scalar for x in tracers_in(*args[:1])):
        return call(getattr(np, name), *args, **kwargs)
    if is_array_function and args and isinstance(array := present(args[0]), Array):
        if name == "asarray" and len(args) == 1 and not kwargs:
            return array
        if name in VIEWS:
            otherwise = partial(call_on_values, function, args, kwargs)
            return view_or(otherwise, getattr(np, name), array, args[1:], kwargs)
    return call_on_values(function, args, kwargs)
