"""Everything outside its arguments that a function can read, and a test that none of it changed.

It is found by reading bytecode: from the function through the globals, closure variables,
attributes and items that it names, and on through the functions and objects among those.
"""

from __future__ import annotations

import inspect
import sys
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sized
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from gc import get_referents
from importlib.util import resolve_name
from io import IOBase
from types import CodeType, FrameType, FunctionType, MethodType, ModuleType, TracebackType
from typing import Any

import numpy as np

from pir.core.ir.types import Array
from pir.core.support.dlpack import is_cupy_array
from pir.frontend.guards.bytecode_references import Mention, mentions
from pir.frontend.guards.escape_analysis import Handovers, Site
from pir.frontend.guards.guard_checks import ABSENT, Facts, elements_of
from pir.frontend.guards.module_filter import ModuleFilter, is_exported, package_of
from pir.frontend.guards.random_state import global_generators, is_generator, state_of
from pir.interpreter import Scope

_CONSTANTS = frozenset({bool, int, float, complex, str, bytes, object, type(None)})
_CONTAINERS = (dict, list, set, deque, tuple, frozenset)
# These change all the time, lead to the whole process, and give no numbers.
_RESTLESS_TYPES = (IOBase, FrameType, TracebackType)
_RESTLESS_PACKAGES = frozenset({"logging", "IPython"})
_ONLY_WRITE = frozenset({"append", "extend", "add"})
_METADATA = frozenset({"shape", "dtype", "ndim", "size"})
_READ_ANY_GLOBAL = frozenset({"globals", "eval", "exec"})


def _is_plain_array(value: Any) -> bool:
    return type(value) in (np.ndarray, np.memmap) or is_cupy_array(value)


def _may_have_dict(value: Any) -> bool:
    """If it has none, asking for it would reach a `__getattr__`, which may answer anything."""
    kind = type(value)
    return bool(kind.__dictoffset__) or not hasattr(kind, "__getattr__")


def _is_constant(value: Any) -> bool:
    return type(value) in _CONSTANTS or isinstance(value, np.number | np.bool)


class CapturedState:
    def __init__(self, function: Any, *others: Any) -> None:
        self.roots = [function, *(x for x in others if not _is_constant(x))]
        self._authors = ModuleFilter(getattr(inspect.unwrap(function), "__module__", None))
        self._facts = Facts()
        self.handovers = Handovers()
        #: For each array, by id: it, and the sites that load it. None stands for any other use.
        self.arrays: dict[int, tuple[Array, list[Site | None]]] = {}
        self._generator_states = {each: state_of(each) for each in global_generators()}
        self._seen: dict[Any, Any] = {}
        self._pending: list[tuple[Callable[[], None], str | None]] = []
        self._library: str | None = None  # the one whose object is being looked into
        self._watch_all(self.roots)
        while self._pending:  # not by recursion: a linked list may be long
            work, self._library = self._pending.pop()
            work()

    def generators_moved_since(self, before: CapturedState) -> list[Any]:
        states = self._generator_states.items()
        return [each for each, state in states if before._generator_states.get(each) != state]

    def guard(self, proved: set[Site], generators: Iterable[Any]) -> Callable[[], bool]:
        """A function that tells whether all is as it is now.

        The contents of an array may change if every site that loads it is in `proved`.
        Random generators may move on, but for those given.
        """
        for generator in generators:
            self._facts.state(generator)
        for array, sites in self.arrays.values():
            self._facts.shape(array)
            if not proved.issuperset(sites):
                self._facts.contents(array)
        return self._facts.guard()

    def _array(self, array: Array, *sites: Site | None) -> None:
        self.arrays.setdefault(id(array), (array, []))[1].extend(sites)
        if sites and array.dtype == object:
            self._watch_all(array.flat)

    # Whole objects.

    def _watch(self, value: Any) -> None:
        """Anything in `value` may be read."""
        if not (_is_constant(value) or self._is_plumbing(value)):
            self._once(id(value), value, partial(self._watch_inside, value))

    def _is_plumbing(self, value: Any) -> bool:
        """A library's object may lead on to another library, but only to data or a function."""
        kind = type(value)
        package = package_of(kind.__module__)
        if issubclass(kind, _RESTLESS_TYPES) or package in _RESTLESS_PACKAGES:
            return True
        if self._library and kind is dict and "__spec__" in value:  # the globals of a module
            return True
        if self._library in (None, package) or package == "builtins":
            return False
        is_data = issubclass(kind, Sized) or hasattr(kind, "shape") or callable(value)
        is_setting = kind is ContextVar or is_generator(value)
        return not (is_data or is_setting or self._authors.is_users(kind.__module__))

    def _once(self, key: Any, keep: Any, work: Callable[[], None]) -> None:
        if key not in self._seen:
            self._seen[key] = keep  # so that its id is not given to another object
            self._pending.append((work, self._library))

    def _watch_all(self, values: Iterable[Any]) -> None:
        for value in values:
            self._watch(value)

    def _watch_inside(self, value: Any) -> None:
        if isinstance(value, FunctionType):
            self._function(value)
        elif isinstance(value, MethodType):
            self._method(value.__func__, value.__self__)
        elif isinstance(value, ModuleType | type):
            self._namespace(value)
        else:
            if isinstance(value, np.ndarray) or is_cupy_array(value):
                self._array(value, None)
            elif isinstance(value, tuple | frozenset):
                self._watch_all(value)
            elif isinstance(value, _CONTAINERS):
                for part in (value, value.values()) if isinstance(value, dict) else (value,):
                    self._watch_all(self._facts.items(part))
            if not (_is_plain_array(value) or type(value) in _CONTAINERS):
                self._instance(value)

    def _namespace(self, space: ModuleType | type) -> None:
        for owner in space.__mro__ if isinstance(space, type) else [space]:
            is_class = isinstance(owner, type)
            if self._authors.is_users(owner.__module__ if is_class else owner.__name__):
                self._names(vars(owner))
                self._watch_all([type(owner), self._facts.attribute(owner, "__bases__")])

    def _names(self, space: Mapping[str, Any]) -> None:
        self._library = None
        for name in self._facts.items(space):
            if callable(space[name]) or not name.startswith("__"):
                self._watch(self._facts.entry(space, name))

    def _instance(self, value: Any) -> None:
        kind = type(value)
        package, is_users = package_of(kind.__module__), self._authors.is_users(kind.__module__)
        if package == "pir" and not isinstance(value, Scope):
            if hasattr(kind, "defvjp"):
                self._watch(self._facts.attribute(value, "gradient_rules"))
            return self._watch(getattr(value, "__wrapped__", None))
        if not is_users and is_exported(value) and not self._authors.is_users(value.__module__):
            return None
        self._elements(value)
        if isinstance(value, weakref.ref):
            self._watch(value())
        elif isinstance(value, ContextVar):
            self._watch(self._facts.current(value))
        elif is_generator(value):
            self._generator_states[value] = state_of(value)
        if package == "builtins":  # such as a bound method, a property or a view of a dict
            return self._watch_all(get_referents(value))
        self._library = None if is_users else package
        # First, since Python makes it on demand.
        own = getattr(value, "__dict__", None) if _may_have_dict(value) else None
        self._watch_all([kind, own, *self._facts.referents(value)])

    def _elements(self, value: Any) -> None:
        """Numbers that are no objects of their own, in a buffer or another library's array."""
        with suppress(TypeError, ValueError, RuntimeError, BufferError):
            if not (hasattr(type(value), "__array__") and hasattr(type(value), "shape")):
                memoryview(value).release()
            if not isinstance(value, np.ndarray) and elements_of(value).dtype != object:
                self._facts.contents(value)

    # Functions, which read only what they name.

    def _method(self, function: Any, holder: Any) -> None:
        if isinstance(function, FunctionType) and function.__code__.co_argcount:
            work = partial(self._function, function, {function.__code__.co_varnames[0]: holder})
            self._once((id(function), id(holder)), (function, holder), work)
        else:
            self._watch_all((function, holder))

    def _function(self, function: FunctionType, known: Mapping[str, Any] | None = None) -> None:
        code, facts = function.__code__, self._facts
        cells = dict(zip(code.co_freevars, function.__closure__ or ()))
        if not self._authors.is_users(function.__globals__.get("__name__")):
            # A library's own state is not the user's, but it may wrap the user's function.
            for cell in cells.values():
                with suppress(ValueError):
                    self._watch(cell.cell_contents)
            return self._watch_all((known or {}).values())
        self._library = None
        facts.attribute(function, "__code__")
        self._names(vars(function))
        if "__class__" in cells:  # super() reads `self` without naming it
            self._watch_all((known or {}).values())
        for name in ("__defaults__", "__kwdefaults__"):
            if getattr(function, name):
                self._watch(facts.attribute(function, name))
        local = {name: facts.attribute(cell, "cell_contents") for name, cell in cells.items()}
        self._code(code, function.__globals__, {**local, **(known or {})})

    def _code(self, code: CodeType, outer: dict[str, Any], local: Mapping[str, Any]) -> None:
        for mention in mentions(code):
            if mention.scope == "global":
                self._follow(self._facts.entry(outer, mention.name), mention, code)
                if mention.name in _READ_ANY_GLOBAL:
                    self._names(outer)
            elif mention.scope == "module":
                with suppress(ImportError):
                    name = resolve_name(mention.name, outer.get("__package__"))
                    self._watch(sys.modules.get(name))
            elif mention.name in local:
                self._follow(local[mention.name], mention, code)
        for inner in code.co_consts:
            if isinstance(inner, CodeType):
                self._code(inner, outer, {k: v for k, v in local.items() if k in inner.co_freevars})

    def _follow(self, value: Any, mention: Mention, code: CodeType) -> None:
        for is_attribute, key in mention.steps:
            if _is_plain_array(value):
                if is_attribute and key in _METADATA:
                    return self._array(value)
                if not (is_attribute and key in ("T", "mT")):
                    return self._watch(value)
            elif is_attribute:
                value = self._member(value, key)
            elif type(value) is dict:
                value = self._facts.entry(value, key)
            else:
                return self._watch(value)
        if _is_plain_array(value):
            return self._array(value, self.handovers.expect(code, mention, value))
        self._watch(value)

    def _member(self, holder: Any, name: str) -> Any:
        """`holder.name` if that is plain data, watching what it depends on either way."""
        kind, facts = type(holder), self._facts
        if isinstance(holder, ModuleType):
            return self._of_module(holder, name)
        if kind in (list, set, deque) and name in _ONLY_WRITE:
            return None
        is_plain = not isinstance(kind.__getattribute__, FunctionType)
        if isinstance(holder, type) or not (is_plain and self._authors.is_users(kind.__module__)):
            return self._watch(holder)
        facts.attribute(holder, "__class__")
        own: Any = facts.attribute(holder, "__dict__") if _may_have_dict(holder) else ABSENT
        own = ABSENT if own is ABSENT else facts.entry(own, name)
        inherited = (facts.entry(vars(base), name) for base in kind.__mro__)
        found = next((member for member in inherited if member is not ABSENT), ABSENT)
        if type(found) is property:
            return self._method(found.fget, holder)
        if own is not ABSENT and not inspect.isdatadescriptor(found):
            return own
        if isinstance(found, FunctionType):
            return self._method(found, holder)
        if found is ABSENT or hasattr(found, "__get__"):
            self._watch(holder)
        return found

    def _of_module(self, module: ModuleType, name: str) -> Any:
        """Of a library, only settings such as `os.environ` are expected to change."""
        names = vars(module)
        if self._authors.is_users(module.__name__):
            if name not in names:  # `__getattr__` or `__dict__` may give any of them
                self._watch(module)
            return self._facts.entry(names, name)
        if package_of(module.__name__) in ("pir", "numpy", "math"):
            return None
        member = names.get(name)
        is_fixed = callable(member) or isinstance(member, ModuleType)
        return member if is_fixed else self._facts.entry(names, name)
