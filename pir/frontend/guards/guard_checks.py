"""Facts about Python objects, and a function that tells whether they all still hold."""

from __future__ import annotations

import gc
import operator
from collections.abc import Callable, Collection, Mapping, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from pir.core.ir.types import Array
from pir.core.support.dlpack import is_cupy_array, on_host
from pir.frontend.guards.generated_source import Source
from pir.frontend.guards.random_state import state_of
from pir.interpreter.cuda.array_snapshots import ArraySnapshots

ABSENT = object()


class Facts:
    """Each method reads something, and notes what it found."""

    def __init__(self) -> None:
        self._source = Source()
        self._bind, self._absent = self._source.bind, self._source.bind(ABSENT)
        self._tests: dict[tuple[Any, ...], str] = {}
        self._on_gpu = ArraySnapshots()

    def entry(self, mapping: Mapping[Any, Any], key: Any) -> Any:
        value, bind = mapping.get(key, ABSENT), self._bind
        test = f"{bind(mapping)}.get({bind(key)}, {self._absent}) is {bind(value)}"
        self._tests["entry", id(mapping), key] = test
        return value

    def attribute(self, holder: Any, name: str) -> Any:
        try:
            value, bind = getattr(holder, name, ABSENT), self._bind
        except ValueError:  # a closure variable that is not bound yet
            return ABSENT
        test = f"getattr({bind(holder)}, {bind(name)}, {self._absent}) is {bind(value)}"
        self._tests["attribute", id(holder), name] = test
        return value

    def current(self, variable: ContextVar[Any]) -> Any:
        value, bind = variable.get(ABSENT), self._bind
        test = f"{bind(variable)}.get({self._absent}) is {bind(value)}"
        self._tests["current", id(variable)] = test
        return value

    def state(self, generator: Any) -> None:
        bind = self._bind
        test = f"{bind(state_of)}({bind(generator)}) == {bind(state_of(generator))}"
        self._tests["state", id(generator)] = test

    def items(self, collection: Collection[Any]) -> Sequence[Any]:
        items, name = tuple(collection), self._bind(collection)
        test = f"{self._bind(_same_items)}({name}, {self._bind(items)})"
        self._tests["items", id(collection)] = test if items else f"not len({name})"
        return items

    def referents(self, holder: Any) -> Sequence[Any]:
        """All that an object points to: its class, its slots, its dict, and fields written in C."""
        items, bind = gc.get_referents(holder), self._bind
        test = f"{bind(_same_items)}({bind(gc.get_referents)}({bind(holder)}), {bind(items)})"
        self._tests["referents", id(holder)] = test
        return items

    def shape(self, array: Array) -> None:
        self._tests["shape", id(array)] = f"{self._bind(array)}.shape == {self._bind(array.shape)}"

    def contents(self, holder: Any) -> None:
        if is_cupy_array(holder):
            self._on_gpu.add(holder)
            self._tests[("on a GPU",)] = f"{self._bind(self._on_gpu.are_unchanged)}()"
            return
        now, bind = elements_of(holder), self._bind
        test = f"{bind(has_contents)}({bind(holder)}, {bind(now.dtype)}, {bind(now.tobytes())})"
        self._tests["contents", id(holder)] = test

    def guard(self) -> Callable[[], bool]:
        lines = self._source.lines
        lines += ["def is_fresh():", " try:"]
        lines += [f"  if not ({test}): return False" for test in self._tests.values()]
        # A closure variable that was deleted raises ValueError.
        lines += ["  return True", " except ValueError:", "  return False"]
        return self._source.function("is_fresh")


def _same_items(now: Collection[Any], then: Sequence[Any]) -> bool:
    return len(now) == len(then) and all(map(operator.is_, now, then))


def elements_of(holder: Any) -> Array:
    """A tensor that tracks gradients gives up its elements only once it is detached."""
    return np.asarray(on_host(holder.detach() if hasattr(type(holder), "detach") else holder))


def has_contents(holder: Any, dtype: np.dtype[Any], contents: bytes) -> bool:
    array = holder if type(holder) is np.ndarray else elements_of(holder)
    if array.dtype != dtype:
        return False
    if array.flags.c_contiguous and dtype.kind in "biuf":  # compared where it lies
        return array.nbytes == len(contents) and contents.startswith(array.data)
    return bool(array.tobytes() == contents)
