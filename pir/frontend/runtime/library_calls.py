"""Calls of code that is not converted: a library's, or the user's own if it has no source.

Such code reports nothing, so all that it can reach is guarded. If it may also depend on the world
or change it, the trace is good for one call only.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from pir.frontend.capture.trees import tree_map
from pir.frontend.guards.libraries import is_library, is_pure, module_of, package_of
from pir.frontend.guards.random_state import global_state, is_generator
from pir.frontend.guards.reachable import CONTAINERS, has_hidden_state, is_atom, items_of
from pir.frontend.heap.locations import Contents
from pir.frontend.heap.regions import OUTER
from pir.frontend.runtime.session import RANDOM_HINT, current

#: They pass the items of containers on, and do not look at them.
_STRUCTURAL = (zip, enumerate, reversed, list, tuple, dict, iter, next, map, filter, slice, super)
_ONLY_TYPES = (isinstance, issubclass, callable, id)
_MUTATORS = {
    "add", "append", "appendleft", "clear", "difference_update", "discard", "extend", "extendleft",
    "insert", "intersection_update", "move_to_end", "pop", "popitem", "popleft", "remove",
    "reverse", "rotate", "setdefault", "sort", "symmetric_difference_update", "update",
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
    is_plain = module_of(type(function)) == "builtins" or "cython" in module_of(type(function))
    return (
        str(getattr(function, "__module__", None) or "builtins")
        if is_plain
        else module_of(function)
    )


def _impurity(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> str | None:
    module, name = home_of(function), getattr(function, "__name__", "")
    receiver, what = receiver_of(function), f"{package_of(module)}.{name}"
    if is_generator(receiver):
        current().advances(receiver)
        return what if current().birth(receiver) == OUTER else None
    if package_of(module) == "random" or module.startswith("numpy.random"):
        is_seeded = name in _SEEDED and any(x is not None for x in (*args, *kwargs.values()))
        return None if is_seeded else what
    if type(function) is type and issubclass(function, BaseException):
        return None
    return what if is_library(module) and not is_pure(module, name) else None


def call_library(
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    buffers: Sequence[Any] = (),
) -> Any:
    """`buffers` are the arrays among the arguments that it may write."""
    session, name = current(), getattr(function, "__name__", "")
    receiver, given = receiver_of(function), (*args, *kwargs.values())
    if any(function is x for x in _ONLY_TYPES):
        return function(*args, **kwargs)
    if what := _impurity(function, args, kwargs):
        session.require_unconditional(
            f"{what} is called", RANDOM_HINT if "random" in what else None
        )
        session.is_volatile(f"it calls {what}")
        return adopt(_once(function, args, kwargs, buffers))
    is_container_method = isinstance(receiver, CONTAINERS) and is_library(home_of(function))
    if (is_container_method and name not in _COMPARING) or any(function is x for x in _STRUCTURAL):
        for x in (receiver, *given):
            is_opaque = not isinstance(x, (*CONTAINERS, tuple)) and hasattr(type(x), "__iter__")
            session.watch(x) if is_opaque and not has_hidden_state(x) else session.read_items(x)
        shared = None
    else:
        shared = session.watch(function, *given)
    if is_container_method and name in _MUTATORS:
        session.will_write(Contents(receiver))
    elif package_of(home_of(function)) in ("heapq", "bisect") and args and "bisect" not in name:
        session.will_write(Contents(args[0])) if isinstance(args[0], list) else None
    # Code in Python may draw from the global generators, as `scipy.stats` does.
    may_draw = (
        type(function) in (FunctionType, MethodType) and package_of(home_of(function)) != "numpy"
    )
    may_draw = (
        may_draw
        and function.__code__.co_filename != "<string>"
        or not is_library(home_of(function))
    )
    before = global_state() if may_draw and name != "__init__" else None
    result = function(*args, **kwargs)
    if before is not None and global_state() != before:
        session.require_unconditional(f"{name} draws random numbers", RANDOM_HINT)
        session.is_volatile(f"{name} draws random numbers")
    if shared and shared.compile()():
        session.require_unconditional(f"{name} changes an object that was made earlier")
    return adopt(result)


def _once(function: Callable[..., Any], args: Any, kwargs: Any, buffers: Sequence[Any]) -> Any:
    """If the trace restarts, the call is not made again."""
    session = current()
    results, number = session.plan.results, session.impure_calls
    session.impure_calls += 1
    if number == len(results):
        results.append((function(*args, **kwargs), [x.copy() for x in buffers]))
    result, contents = results[number]
    for buffer, after in zip(buffers, contents):
        buffer[...] = after
    return tree_map(lambda x: copy(x) if type(x) is np.ndarray or is_generator(x) else x, result)


def adopt(result: Any) -> Any:
    """What a library returns is the function's own, unless it is known to be older."""
    session, pending = current(), [result]
    while pending:
        if not (is_atom(x := pending.pop()) or session.is_known(x) or _is_global(x)):
            session.born(x)
            pending += items_of(x) if isinstance(x, (*CONTAINERS, tuple)) else ()
    return result


def _is_global(x: Any) -> bool:
    kind = type(x)
    return issubclass(kind, type | ModuleType) or getattr(kind, "is_tracer", False) is True
