"""Calls of code that is not converted: a library's, or the user's own if it has no source.

Such code reports nothing, so all that it can reach is guarded. If it may also depend on the world
or change it, the trace is good for one call only.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import _GeneratorContextManager
from copy import copy
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from pir.frontend.guards.guard import Guard
from pir.frontend.guards.libraries import is_library, is_pure, module_of, package_of
from pir.frontend.guards.random_state import global_generators, is_generator, state_of
from pir.frontend.guards.reachable import CONTAINERS, has_hidden_state, is_atom, items_of
from pir.frontend.heap.locations import Contents
from pir.frontend.tracers.boundary import tracers_in
from pir.frontend.tracers.session import RANDOM_HINT, current
from pir.frontend.tracers.tracer import Proxy, is_traced
from pir.frontend.trees import tree_map

Function = Callable[..., Any]

#: They pass the items of containers on, and do not look at them.
_STRUCTURAL = (zip, enumerate, reversed, list, tuple, dict, iter, next, map, filter, slice, super)
_ONLY_TYPES = (issubclass, callable, id)
_MUTATORS = {
    "add", "append", "appendleft", "clear", "difference_update", "discard", "extend", "extendleft",
    "insert", "intersection_update", "move_to_end", "pop", "popitem", "popleft", "remove",
    "reverse", "rotate", "setdefault", "sort", "symmetric_difference_update", "update",
    "heapify", "heappop", "heappush", "heappushpop", "heapreplace", "insort_left", "insort_right",
    "__setitem__", "__delitem__", "__iadd__", "__imul__", "__ior__", "__iand__", "__isub__",
}  # fmt: skip
_COMPARING = {"count", "index", "remove", "sort"}
_SEEDED = {"default_rng", "RandomState", "Random", "SeedSequence", "Generator"}
_SEEDED |= {"MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64"}


def receiver_of(function: Any) -> Any:
    receiver = getattr(function, "__self__", None)
    return None if isinstance(receiver, ModuleType) else receiver


def home_of(function: Any) -> str:
    """The module whose code runs when `function` is called."""
    function = function.__func__ if type(function) is MethodType else function
    if isinstance(function, FunctionType | type):
        return module_of(function)
    if (owner := getattr(function, "__objclass__", receiver_of(function))) is not None:
        return module_of(owner)
    if module_of(function) == "builtins" or "cython" in module_of(function):  # it is compiled
        return getattr(function, "__module__", None) or "builtins"
    return module_of(function)


def call_library(function: Function, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    if any(function is x for x in _ONLY_TYPES):
        return function(*args, **kwargs)
    session, home, name = current(), home_of(function), getattr(function, "__name__", "")
    receiver, given = receiver_of(function), (*args, *kwargs.values())
    what = f"{package_of(home)}.{name}"
    if is_generator(receiver):
        session.advances(receiver)
    elif package_of(home) == "random" or home.startswith("numpy.random"):
        if name not in _SEEDED or all(x is None for x in given):
            session.calls_impure(what, RANDOM_HINT)
            session.plan.remember(*global_generators())
    elif is_library(home) and not is_pure(home, name) and not _is_exception(function):
        session.calls_impure(what)
        hint = "return the value, or use print"
        for x in filter(is_traced, tracers_in(*given)):
            (x.as_array() if isinstance(x, Proxy) else x).constant(f"{what} needs a value", hint)
        return adopt(_once(function, args, kwargs))

    shared = _read_arguments(function, given)
    is_unbound = receiver is None and hasattr(function, "__objclass__")
    changed = (
        args[0] if args and (is_unbound or package_of(home) in ("heapq", "bisect")) else receiver
    )
    if name in _MUTATORS and isinstance(changed, CONTAINERS):
        session.will_write(Contents(changed))
        shared = None
    # Code that is not converted may draw from the global generators, as `scipy.stats` does.
    may_draw = package_of(home) == "scipy" or not (is_library(home) or name == "__init__")
    session.plan.remember(*(generators := global_generators() if may_draw else []))
    before = list(map(state_of, generators))
    result = function(*map(session.resumable, args), **kwargs)
    if before != list(map(state_of, generators)):
        session.calls_impure(f"{name}, which draws random numbers,", RANDOM_HINT)
    if shared and shared.compile()():
        session.require_unconditional(f"{name} changes an object that was made earlier")
    may_keep = package_of(home) == "functools" or function is getattr or not is_library(home)
    if may_keep and not is_atom(result):  # a cache may hand the same object out again
        session.watch(function, *given)
    return adopt(result)


def _is_exception(function: Any) -> bool:
    return isinstance(function, type) and issubclass(function, BaseException)


def _read_arguments(function: Function, given: Sequence[Any]) -> Guard | None:
    """The result notices if the call changes what the open loop or branch shares."""
    session, receiver = current(), receiver_of(function)
    is_method = isinstance(receiver, CONTAINERS) and is_library(home_of(function))
    is_structural = is_method and function.__name__ not in _COMPARING
    if not (is_structural or any(function is x for x in _STRUCTURAL)):
        return session.watch(function, *given)
    for x in (receiver, *given):
        is_plain = isinstance(x, (*CONTAINERS, tuple)) or has_hidden_state(x)
        if is_plain or not hasattr(type(x), "__iter__"):
            session.read_items(x)
        else:
            session.watch(x)
    return None


def _once(function: Function, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """If the trace restarts, the call is not made again."""
    session = current()
    results, number = session.plan.results, session.impure_calls
    session.impure_calls += 1
    if number == len(results):
        results.append(function(*args, **kwargs))
    return tree_map(lambda x: copy(x) if type(x) is np.ndarray else x, results[number])


def adopt(result: Any) -> Any:
    """What a library returns is the function's own, unless it is known to be older."""
    session, pending = current(), [result]
    while pending:
        kind = type(x := pending.pop())
        is_global = issubclass(kind, type | ModuleType) or getattr(kind, "is_tracer", 0) is True
        if not (is_atom(x) or is_global or x in session.births):
            session.births.add(x)
            pending += items_of(x) if isinstance(x, (*CONTAINERS, tuple)) else ()
            pending += [x.gen] if kind is _GeneratorContextManager else ()
    return result
