"""Guards for what is handed to code that was not converted, and so does not report its reads."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from gc import get_referents
from types import BuiltinMethodType, CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any
from weakref import ProxyTypes, ref

import numpy as np

from pir.core.support.dlpack import is_cupy_array
from pir.frontend.conversion.source import is_converted
from pir.frontend.guards.guard import ABSENT, Guard, elements_of
from pir.frontend.guards.libraries import is_library, is_pure, module_of
from pir.frontend.guards.random_state import is_generator

CONTAINERS = (list, dict, set, deque)
_ATOMS = {bool, int, float, complex, str, bytes, range, object, type(None), type(...), CodeType}
_NUMPY_ATOMS = (np.number, np.bool, np.dtype)
_MAX_OBJECTS = 10_000  # past this, tracing again is quicker than comparing them all

#: The guard that an object needs, if any, given the object through which it was found.
GuardFor = Callable[[Any, Any], Guard | None]


def is_atom(value: Any) -> bool:
    kind = type(value)
    if kind is np.ufunc:
        return not value.__name__.endswith("(vectorized)")  # that one calls a Python function
    return kind in _ATOMS or issubclass(kind, _NUMPY_ATOMS)


def has_hidden_state(value: Any) -> bool:
    return hasattr(type(value), "__next__") or is_generator(value)


def items_of(container: Any) -> list[Any]:
    return [*container, *container.values()] if isinstance(container, dict) else list(container)


def iterators_in(iterator: Any) -> list[Any]:
    """It, and those that it takes items from, as `zip` and generators do."""
    found = {id(iterator): iterator}
    pending = get_referents(iterator)
    for x in pending:
        if id(x) not in found and (has_hidden_state(x) or type(x) in (tuple, CellType)):
            found[id(x)] = x
            pending += get_referents(x)
    return list(filter(has_hidden_state, found.values()))


def watch_reachable(
    roots: Iterable[Any], guard_for: GuardFor, advances: Callable[[Any], None]
) -> str | None:
    """Adds all that `roots` refer to, each to its guard. Says why if that cannot cover everything.

    `advances` is told of each iterator and random generator.
    """
    pending, seen, gaps = [(x, None) for x in roots], dict[int, Any](), list[str]()
    while pending:
        value, holder = pending.pop()
        if is_atom(value) or id(value) in seen or getattr(type(value), "is_tracer", False) is True:
            continue
        seen[id(value)] = value  # which keeps its id from being used again
        if len(seen) > _MAX_OBJECTS:
            return f"it hands over {_MAX_OBJECTS:,} objects to code that pir cannot convert"
        inside: Iterable[Any] = ()
        if type(value) in ProxyTypes:
            gaps.append("it uses a weak proxy")
        elif type(value) is FunctionType:
            inside, value = _of_function(value, guard_for, gaps), None
        elif type(value) in (tuple, frozenset, MethodType, BuiltinMethodType):
            guard_for(value, holder if type(value) is tuple else None)  # which dates it
            inside = get_referents(value)
        else:
            guard = guard_for(value, None if issubclass(type(value), type | ModuleType) else holder)
            if has_hidden_state(value):
                advances(value)
            else:
                inside = get_referents(value) if guard is None else _inside(value, guard)
        pending += ((x, value) for x in inside)
    return next(iter(gaps), None)


def _inside(value: Any, guard: Guard) -> Iterable[Any]:
    kind = type(value)
    if kind in CONTAINERS:
        return guard.items(("items", id(value)), f"a {kind.__name__}", partial(items_of, value))
    if issubclass(kind, type | ModuleType):
        return () if is_library(module_of(value)) else _of_namespace(value, guard)
    if module_of(kind).startswith("pir."):
        return [getattr(value, name, None) for name in ("__wrapped__", "gradient_rules", "arrays")]
    if kind is ContextVar:
        found = value.get(ABSENT)
        guard.value(("current", id(value)), value.name, found, "{}.get({})", value, ABSENT)
        return [found]
    if kind is np.ndarray and value.dtype == object:
        return guard.items(("items", id(value)), "an array", lambda: list(value.flat))
    return [value()] if kind is ref else _of_object(value, guard)


def _of_object(value: Any, guard: Guard) -> Iterable[Any]:
    kind = type(value)
    with suppress(TypeError, ValueError, RuntimeError, BufferError):
        if not (hasattr(kind, "__array__") and hasattr(kind, "shape")):
            memoryview(value).release()
        if is_cupy_array(value) or elements_of(value).dtype != object:
            guard.elements(value)
    if kind is np.ndarray or is_cupy_array(value):
        guard.layout(value)
        return []
    # First, since Python makes it on demand.
    own = getattr(value, "__dict__", None) if kind.__dictoffset__ or _is_local(kind) else None
    is_fixed = module_of(kind) == "builtins"  # such as a bound method, or a view of a dict
    return [kind, own, *(get_referents(value) if is_fixed else guard.referents(value))]


def _of_namespace(space: Any, guard: Guard) -> Iterable[Any]:
    def members() -> list[Any]:
        own = (x for name, x in vars(space).items() if callable(x) or not name.startswith("__"))
        return [*own, *getattr(space, "__bases__", ()), type(space)]

    return guard.items(("items", id(space)), f"`{space.__name__}`", members)


def _of_function(function: FunctionType, guard_for: GuardFor, gaps: list[str]) -> Iterator[Any]:
    """A library's own state is not the user's, but it may wrap the user's function."""
    if is_converted(function.__code__):  # it reports its own reads
        return
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # it is not bound yet
            found = cell.cell_contents
            if (guard := guard_for(cell, None)) is not None:
                guard.value((id(cell), None), "a variable", found, "{}.cell_contents", cell)
            yield found
    if (
        is_library(module_of(function))
        or (guard := guard_for(outer := function.__globals__, None)) is None
    ):
        return
    yield from (*guard.definition(function), vars(function))
    names = sorted(set(_names_in(function.__code__)))
    for name in names:
        found = outer.get(name, ABSENT)
        guard.value((id(outer), name), f"`{name}`", found, "{}.get({}, {})", outer, name, ABSENT)
        module = found.__name__ if isinstance(found, ModuleType) else "builtins"
        if is_library(module) and not is_pure(module, name):
            gaps.append(f"it calls {function.__name__}, which is not converted and uses `{name}`")
        yield found


def _is_local(kind: type) -> bool:
    return module_of(kind) == "_thread"  # its `__dict__` differs from thread to thread


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names_in(inner)
