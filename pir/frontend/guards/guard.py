"""Facts that a trace relied on, and a function that finds the first one that no longer holds."""

from __future__ import annotations

import gc
import operator
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from types import BuiltinMethodType, MethodType
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from pir.core.diagnostics.location import describe, user_location
from pir.core.ir.attributes import exact_key
from pir.core.support.dlpack import is_cupy_array, on_host
from pir.frontend.guards.generated_source import Source
from pir.interpreter.cuda.array_snapshots import ArraySnapshots

ABSENT = object()


class Guard:
    """Each method notes something as it is now, unless it was noted before."""

    def __init__(self) -> None:
        self._source = Source()
        self._tests: dict[Hashable, tuple[str, str]] = {}
        self._on_gpu = ArraySnapshots()
        #: The NumPy arrays whose contents are compared.
        self.arrays: list[Any] = []

    def __len__(self) -> int:
        return len(self._tests)

    def __contains__(self, key: Hashable) -> bool:
        return key in self._tests

    def add(self, key: Hashable, what: str, test: str, *objects: Any) -> None:
        """`test` is an expression with a `{}` for each of `objects`."""
        if key not in self._tests:
            cause = f"{what} has changed, which is read at {describe(user_location())}"
            self._tests[key] = test.format(*map(self._source.bind, objects)), cause

    def value(self, key: Hashable, what: str, found: Any, read: str, *objects: Any) -> None:
        """The expression `read` gives `found`, or a number, string or method just like it."""
        is_made_anew = isinstance(found, _COMPARED)
        test = f"(x := {read}) is {{}}" + " or {}(x, {})" * is_made_anew
        self.add(key, what, test, *objects, found, *(_is_like, found) * is_made_anew)

    def items(self, key: Hashable, what: str, read: Callable[[], Collection[Any]]) -> list[Any]:
        self.add(key, what, "{}({}(), {})", _are_same, read, items := list(read()))
        return items

    def referents(self, holder: Any) -> list[Any]:
        """All that an object points to: its class, its slots, its dict, and fields written in C."""
        what = f"a {type(holder).__name__}"
        return self.items(("referents", id(holder)), what, partial(gc.get_referents, holder))

    def definition(self, function: Any) -> list[Any]:
        parts = [function.__code__, function.__defaults__, function.__kwdefaults__]
        test = "{0}.__code__ is {1} and {0}.__defaults__ is {2} and {0}.__kwdefaults__ is {3}"
        self.add(("definition", id(function)), f"`{function.__name__}`", test, function, *parts)
        return parts

    def layout(self, array: Any) -> None:
        test = "{0}.shape == {1} and {0}.dtype is {2}"
        self.add(("layout", id(array)), "an array's type", test, array, array.shape, array.dtype)

    def elements(self, holder: Any) -> None:
        key, what = ("elements", id(holder)), "an array that NumPy computed on"
        if key in self:
            return
        if is_cupy_array(holder):
            self._on_gpu.add(holder)
            self.add(key, what, "{} is not None", holder)
            return self.add("on a GPU", what, "{}()", self._on_gpu.are_unchanged)
        now = elements_of(holder)
        self.arrays += [holder] if type(holder) is np.ndarray else []
        copy = _copies.get(id(holder))
        if copy is None or not copy.matches(holder):
            copy = _copies[id(holder)] = _Copy(now.dtype, now.tobytes())
        self.add(key, what, "{}({})", copy.matches, holder)

    def compile(self) -> Callable[[], str | None]:
        """A function that says what has changed, or returns None."""
        lines, bind = self._source.lines, self._source.bind
        lines[:] = ["def change():"]
        for test, cause in self._tests.values():
            lines += [" try:", f"  if not ({test}): return {(name := bind(cause))}"]
            lines.append(f" except Exception: return {name}")  # such as a deleted variable
        lines.append(" return None")
        return self._source.function("change")


_COMPARED = (int, float, complex, str, bytes, np.generic, MethodType, BuiltinMethodType)


def _is_like(a: Any, b: Any) -> bool:
    return type(a) is type(b) and bool(exact_key(a) == exact_key(b))


def _are_same(now: Collection[Any], then: Sequence[Any]) -> bool:
    return len(now) == len(then) and all(map(operator.is_, now, then))


def elements_of(holder: Any) -> Any:
    """A tensor that tracks gradients gives up its elements only once it is detached."""
    return np.asarray(on_host(holder.detach() if hasattr(type(holder), "detach") else holder))


@dataclass
class _Copy:
    dtype: np.dtype[Any]
    contents: bytes

    def matches(self, holder: Any) -> bool:
        array, contents = (
            holder if type(holder) is np.ndarray else elements_of(holder),
            self.contents,
        )
        if array.dtype != self.dtype:
            return False
        if array.flags.c_contiguous and array.dtype.kind in "biufc":  # compared where it lies
            return array.nbytes == len(contents) and contents.startswith(array.data)
        return bool(array.tobytes() == contents)


#: By the id of the original, so that all versions of a function share one copy of a large table.
_copies = WeakValueDictionary[int, _Copy]()
