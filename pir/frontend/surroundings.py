"""Everything outside its arguments that a function can read, and a test that none of it changed.

It is found by reading bytecode: from the function through the globals, closure variables,
attributes and items that it names, and on through the user's functions and objects among those.
"""

from __future__ import annotations

import argparse
import inspect
import operator
import sys
import sysconfig
from collections import UserDict, deque
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from functools import cached_property, partial
from types import (
    CellType,
    CodeType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

import numpy as np

from pir.core.types import Array
from pir.frontend.mentions import Mention, mentions
from pir.frontend.source import Source
from pir.interpreter import Scope

_ABSENT = object()
_INSTALLED = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})
_RECORDS = (SimpleNamespace, argparse.Namespace, UserDict, Scope)
_ONLY_WRITE = frozenset({"append", "extend", "add"})
_METADATA = frozenset({"shape", "dtype", "ndim", "size"})

# A code object, the source span of an operator or call in it, and the id of an array's owner.
Handover = tuple[CodeType, Any, int]


def owner_of(array: Array) -> Array:
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


class Surroundings:
    def __init__(self, function: Any, *others: Any) -> None:
        self._package = _package_of(getattr(inspect.unwrap(function), "__module__", None))
        self._entries: dict[tuple[int, Any], tuple[Mapping[Any, Any], Any, Any]] = {}
        self._attributes: dict[tuple[int, str], tuple[Any, str, Any]] = {}
        self._collections: list[Collection[Any]] = []
        #: For each array, by id: it, and the places where code passes it on by name.
        self.arrays: dict[int, tuple[Any, list[Handover | None]]] = {}
        self._seen: dict[Any, Any] = {}
        self._pending: list[Callable[[], None]] = []
        for root in (function, *others):
            self._watch(root)
        while self._pending:  # not by recursion: a linked list may be long
            self._pending.pop()()

    def guard(self, read_afresh: set[Handover]) -> Callable[[], bool]:
        """A function that tells whether all is as it is now.

        The contents of an array may change if every mention of it is in `read_afresh`.
        """
        source = Source()
        bind, absent = source.bind, source.bind(_ABSENT)
        tests = [
            f"{bind(mapping)}.get({bind(key)}, {absent}) is {bind(value)}"
            for mapping, key, value in self._entries.values()
        ]
        tests += [
            f"getattr({bind(holder)}, {bind(name)}, {absent}) is {bind(value)}"
            for holder, name, value in self._attributes.values()
        ]
        tests += [f"{bind(_same_items)}({bind(x)}, {bind(tuple(x))})" for x in self._collections]
        for array, handovers in self.arrays.values():
            now = np.asarray(array)
            tests.append(f"{bind(array)}.shape == {bind(array.shape)}")
            if not read_afresh.issuperset(handovers):
                tests.append(f"{bind(has_bytes)}({bind(array)}, {bind(now.tobytes())})")
        source.lines += ["def is_fresh():", " try:"]
        source.lines += [f"  if not {test}: return False" for test in tests]
        # A closure variable that was deleted raises ValueError.
        source.lines += ["  return True", " except ValueError:", "  return False"]
        return source.function("is_fresh")

    # Single facts.

    def _entry(self, mapping: Mapping[Any, Any], key: Any) -> Any:
        value = mapping.get(key, _ABSENT)
        self._entries[id(mapping), key] = mapping, key, value
        return value

    def _attribute(self, holder: Any, name: str) -> Any:
        try:
            value = getattr(holder, name, _ABSENT)
        except ValueError:  # a closure variable that is not bound yet
            return _ABSENT
        self._attributes[id(holder), name] = holder, name, value
        return value

    def _array(self, array: Any, *handovers: Handover | None) -> None:
        self.arrays.setdefault(id(array), (array, []))[1].extend(handovers)

    def _is_users(self, module_name: str | None) -> bool:
        package = _package_of(module_name)
        path = getattr(sys.modules.get(module_name or ""), "__file__", None) or ""
        if package in ("pir", "numpy") or package in sys.builtin_module_names:
            return False
        return package in (self._package, "__main__") or not path.startswith(_INSTALLED)

    # Whole objects.

    def _watch(self, value: Any) -> None:
        """Anything in `value` may be read."""
        if not isinstance(value, int | float | str | bytes | np.generic | None):
            self._once(id(value), value, partial(self._watch_inside, value))

    def _once(self, key: Any, keep: Any, work: Callable[[], None]) -> None:
        if key not in self._seen:
            self._seen[key] = keep  # so that its id is not given to another object
            self._pending.append(work)

    def _watch_all(self, values: Iterable[Any]) -> None:
        for value in values:
            self._watch(value)

    def _watch_inside(self, value: Any) -> None:
        if isinstance(value, np.ndarray):
            self._array(value, None)
        elif isinstance(value, FunctionType):
            self._function(value)
        elif isinstance(value, MethodType):
            self._method(value.__func__, value.__self__)
        elif isinstance(value, partial):
            self._watch_all((value.func, value.args, value.keywords))
        elif isinstance(value, property | cached_property):
            self._watch(value.fget if isinstance(value, property) else value.func)
        elif isinstance(value, ModuleType | type):
            self._namespace(value)
        elif isinstance(value, dict | list | set | deque | tuple | frozenset):
            parts = [value, value.values()] if isinstance(value, dict) else [value]
            self._collections += [] if isinstance(value, tuple | frozenset) else parts
            self._watch_all([*parts[-1], type(value)])
        else:
            self._instance(value)

    def _namespace(self, space: ModuleType | type) -> None:
        for owner in space.__mro__ if isinstance(space, type) else [space]:
            if self._is_users(owner.__module__ if isinstance(owner, type) else owner.__name__):
                for name, member in list(vars(owner).items()):
                    if callable(member) or not name.startswith("__"):
                        self._watch(self._entry(vars(owner), name))

    def _instance(self, value: Any) -> None:
        kind = type(value)
        if self._is_users(kind.__module__) or isinstance(value, _RECORDS):
            slots = inspect.getmembers(kind, lambda x: isinstance(x, MemberDescriptorType))
            self._watch_all([self._attribute(value, name) for name, _ in slots])
            self._watch_all([kind, getattr(value, "__dict__", None)])
        elif callable(value) or isinstance(value, classmethod):
            self._watch(getattr(value, "__wrapped__", None))
            self._watch(getattr(value, "__self__", None))
            self._watch(
                self._attribute(value, "gradient_rules") if hasattr(value, "defvjp") else None
            )
        elif hasattr(kind, "__array__") and hasattr(kind, "shape"):
            with suppress(TypeError, ValueError, RuntimeError):  # such as a data frame
                np.asarray(value)
                self._array(value, None)

    # Functions, which read only what they name.

    def _method(self, function: Any, holder: Any) -> None:
        if isinstance(function, FunctionType) and function.__code__.co_argcount:
            work = partial(self._function, function, {function.__code__.co_varnames[0]: holder})
            self._once((id(function), id(holder)), (function, holder), work)
        else:
            self._watch_all((function, holder))

    def _function(self, function: FunctionType, known: Mapping[str, Any] | None = None) -> None:
        code = function.__code__
        cells: dict[str, CellType] = dict(zip(code.co_freevars, function.__closure__ or ()))
        if not self._is_users(function.__globals__.get("__name__")):
            # A library's own state is not the user's, but it may wrap the user's function.
            for cell in cells.values():
                with suppress(ValueError):
                    self._watch(cell.cell_contents)
            return self._watch_all((known or {}).values())
        self._attribute(function, "__code__")
        if "__class__" in cells:  # super() reads `self` without naming it
            self._watch_all((known or {}).values())
        self._watch_all((function.__defaults__, function.__kwdefaults__))
        local = {name: self._attribute(cell, "cell_contents") for name, cell in cells.items()}
        self._code(code, function.__globals__, {**local, **(known or {})})

    def _code(self, code: CodeType, outer: dict[str, Any], local: Mapping[str, Any]) -> None:
        for mention in mentions(code, code.co_filename):
            if mention.scope == "global":
                self._follow(self._entry(outer, mention.name), mention, code)
            elif mention.scope == "module":
                self._watch(sys.modules.get(mention.name))
            elif mention.name in local:
                self._follow(local[mention.name], mention, code)
        for inner in code.co_consts:
            if isinstance(inner, CodeType):
                self._code(inner, outer, {k: v for k, v in local.items() if k in inner.co_freevars})

    def _follow(self, value: Any, mention: Mention, code: CodeType) -> None:
        for is_attribute, key in mention.steps:
            if isinstance(value, np.ndarray):
                if is_attribute and key in _METADATA:
                    return self._array(value)
                if not (is_attribute and key in ("T", "mT")):
                    return self._watch(value)
            elif is_attribute:
                value = self._member(value, key)
            elif type(value) is dict:
                value = self._entry(value, key)
            else:
                return self._watch(value)
        if isinstance(value, np.ndarray):
            return self._array(value, (code, mention.receiver, id(owner_of(value))))
        self._watch(value)

    def _member(self, holder: Any, name: str) -> Any:
        """`holder.name` if that is plain data, watching what it depends on either way."""
        kind = type(holder)
        if isinstance(holder, ModuleType):
            is_users = self._is_users(holder.__name__)
            return self._entry(vars(holder), name) if is_users else None
        if kind in (list, set, deque) and name in _ONLY_WRITE:
            return None
        if isinstance(holder, type) or not self._is_users(kind.__module__):
            self._watch(holder)
            return self._entry(vars(holder), name) if isinstance(holder, FunctionType) else None
        own = self._entry(vars(holder), name) if hasattr(holder, "__dict__") else _ABSENT
        inherited = (self._entry(vars(base), name) for base in kind.__mro__)
        found = next((member for member in inherited if member is not _ABSENT), _ABSENT)
        if isinstance(found, property):
            return self._method(found.fget, holder)
        if own is not _ABSENT:
            return own
        if isinstance(found, FunctionType):
            return self._method(found, holder)
        if found is _ABSENT or hasattr(found, "__get__"):
            self._watch(holder)
        return found


def _package_of(module_name: str | None) -> str:
    return (module_name or "").partition(".")[0]


def _same_items(now: Collection[Any], then: tuple[Any, ...]) -> bool:
    return len(now) == len(then) and all(map(operator.is_, now, then))


def has_bytes(array: Any, contents: bytes) -> bool:
    array = np.asarray(array)
    if array.flags.c_contiguous and array.dtype.kind in "biuf":  # compared where it lies
        return array.nbytes == len(contents) and contents.startswith(array.data)
    return bool(array.tobytes() == contents)
