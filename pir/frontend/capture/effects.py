"""What a traced function returns and what it writes, as outputs and as steps after each run."""

from __future__ import annotations

import gc
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field
from functools import partial
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from pir.core.building.value import Value
from pir.core.diagnostics.errors import Error
from pir.core.support.dlpack import is_on_gpu, on_host
from pir.frontend.capture.arguments import is_numeric
from pir.frontend.guards.reachable import CONTAINERS, is_atom
from pir.frontend.heap.locations import Contents, Location, Tail
from pir.frontend.heap.regions import ARGUMENT, OUTER
from pir.frontend.tracers.boundary import read_children, seen
from pir.frontend.tracers.growing_lists import GrowingList
from pir.frontend.tracers.merging import Maybe
from pir.frontend.tracers.session import current
from pir.frontend.tracers.tracer import Array, Scalar, Tracer
from pir.frontend.trees import Structure, children, is_container
from pir.interpreter.executor.feeds import as_feed

_LEAF = Structure(None)


def parts_of(tree: Any) -> Iterator[Any]:
    """Its containers and leaves, in one order for all trees that are nested alike."""
    yield tree
    for item in children(tree)[1] if is_container(tree) else ():
        yield from parts_of(item)


def _same(value: Any) -> Any:
    return value


def _rows(columns: Any, item: Structure) -> list[Any]:
    return [item.build(row) for row in zip(*columns)]


@dataclass
class Outputs:
    """Collects the values to fetch, and says how to make Python's objects of them again."""

    #: For each container and array among the arguments, by id, its position in `parts_of`.
    positions: Mapping[int, int]
    values: list[Any] = field(default_factory=list)
    #: For each leaf of the structures so far: an output, or with `~k` a part of the arguments.
    sources: list[int] = field(default_factory=list)

    def fetch(self, value: Any) -> Structure:
        self.sources.append(len(self.values))
        self.values.append(value)
        return _LEAF

    def describe(self, x: Any, is_result: bool) -> Structure:
        """A result is made anew. What is stored keeps its identity, and its Python type."""
        session, describe = current(), partial(self.describe, is_result=is_result)
        x = x if type(x) is Value else seen(x)
        if not is_result and (older := self._older(x)):
            return older
        is_array = is_result and type(x) is not GrowingList and is_numeric(x)
        if is_array or isinstance(x, Tracer | Value):
            if type(x) is int and not -(2**63) <= x < 2**63:
                return Structure(partial(_same, x))
            leaf = self.fetch(x.read() if isinstance(x, Tracer) else x)
            if is_result or not isinstance(x, Scalar):
                return leaf
            return Structure(_as_python_number if x.value.weak else _as_scalar, (), (leaf,))
        if type(x) is Maybe:
            parts = self.fetch(x.flag), describe(x.value)
            return Structure(lambda flag, value: value if flag else None, (), parts)
        if type(x) is GrowingList:
            start, item = len(self.values), self.describe(x.columns(), True)
            leaves = (_LEAF,) * (len(self.values) - start)
            return Structure(lambda *columns: _rows(columns, item), (), leaves)
        if is_container(x):
            structure, items = read_children(x)
            return structure._replace(children=tuple(map(describe, items)))
        if isinstance(x, CONTAINERS) and not is_result:  # a set or a deque
            blank, inner = copy(x), describe(dict(x) if isinstance(x, dict) else list(x))
            blank.clear()
            return Structure(partial(_refilled, blank), (), (inner,))
        if not is_atom(x) and session.births.of(x) > 0:
            _require_no_tracer(x)
            session.is_volatile(f"it makes a {type(x).__name__} that outlives the call")
        return Structure(partial(_same, x))

    def _older(self, x: Any) -> Structure | None:
        if id(x) in self.positions:
            self.sources.append(~self.positions[id(x)])
            return _LEAF
        if type(x) is Array and x.storage.birth == OUTER and not x.steps:
            return Structure(partial(_same, x.storage.array))
        births = current().births
        is_outer = x in births and births.of(x) == OUTER and not isinstance(x, tuple | Tracer)
        return Structure(partial(_same, x)) if is_outer else None


def _as_python_number(x: Any) -> Any:
    return x.item()


def _as_scalar(x: Any) -> Any:
    return x[()]


def _refilled(blank: Any, items: Any) -> Any:
    Contents(container := copy(blank)).set(items)
    return container


def _require_no_tracer(x: Any) -> None:
    pending, met = [x], {id(x)}
    for part in pending:
        if isinstance(part, Tracer) or getattr(type(part), "is_tracer", False) is True:
            raise Error(
                f"a {type(x).__name__} that holds arrays or traced values cannot leave a function",
                hint="make its class a dataclass, or pass it to pir.register_tree",
            )
        inner = part.__closure__ or () if type(part) is FunctionType else gc.get_referents(part)
        for item in inner:
            is_own = current().births.of(item) > 0 or item not in current().births
            if id(item) not in met and is_own and not isinstance(item, type | ModuleType):
                met.add(id(item))
                pending.append(item)


@dataclass
class Effects:
    """What to write after each run. A target is an outer object, or a position in `parts_of`."""

    #: Each array that is written, and its output.
    arrays: list[tuple[Any, int]] = field(default_factory=list)
    #: The outer arrays that the function reads.
    outer: list[Any] = field(default_factory=list)
    #: Whether the function wrote through a `reshape` that is a view only of row-major arguments.
    needs_row_major: bool = False
    #: Each location that is written, with its holder replaced by a target.
    stores: list[Location] = field(default_factory=list)
    stored: Structure = _LEAF
    sources: Sequence[int] = ()

    def __bool__(self) -> bool:
        return bool(self.arrays or self.stores or self.needs_row_major)

    def prepare(self, args: Any, kwargs: Any) -> Callable[[Sequence[Any]], None]:
        """Raises if the program does not fit this call, and else gives what writes its outputs."""
        parts = (
            [(args, kwargs), args, *args, kwargs]
            if self._is_flat(args, kwargs)
            else list(parts_of((args, kwargs)))
        )
        arrays = [x for x in parts if type(x) is np.ndarray] + self.outer
        if self.needs_row_major and not all(x.flags.c_contiguous for x in arrays):
            raise Error(
                "the function writes to an array that it reshapes, which is a view or a copy "
                "depending on the layout, and an argument is not contiguous",
                hint="pass np.ascontiguousarray(x), or reshape a .copy()",
            )
        targets = [
            (_writable(parts[x] if type(x) is int else x, arrays), k) for x, k in self.arrays
        ]
        return partial(self._apply, parts, targets)

    def _is_flat(self, args: Any, kwargs: Any) -> bool:
        return not kwargs and not any(map(is_container, args))

    def _apply(self, parts: Sequence[Any], targets: Any, outputs: Sequence[Any]) -> None:
        for target, k in targets:
            _copy_into(target, outputs[k])
        if not self.stores:
            return
        values = self.stored.build(outputs[k] if k >= 0 else parts[~k] for k in self.sources)
        for location, value in zip(self.stores, values):
            holder = parts[location.holder] if type(location.holder) is int else location.holder
            key = len(holder) if type(location) is Tail else location.key
            type(location)(holder, key).set(value)


def _writable(target: Any, arrays: Sequence[Any]) -> Any:
    if type(target) is not np.ndarray:
        return target if isinstance(target, np.ndarray) else as_feed(target)
    count = 0
    for other in arrays:
        if other is target or (
            (other.base is not None or target.base is not None) and np.shares_memory(other, target)
        ):
            count += 1
    if count > 1:
        raise Error(
            "the function writes to an array that shares memory with another one that it is given",
            hint="pass a .copy() of one of them, or pass the array once and slice it inside",
        )
    return target


def _copy_into(target: Any, value: Any) -> None:
    if is_on_gpu(target):
        target[...] = value if is_on_gpu(value) else sys.modules["cupy"].asarray(value)
    elif (
        target.flags.writeable
        or target.tobytes() != np.asarray(on_host(value), target.dtype).tobytes()
    ):
        target[...] = on_host(value)  # a read-only array may be written only on a path not taken


def collect_effects(outputs: Outputs, arguments: Mapping[int, Array]) -> Effects:
    """`arguments` are the arrays among them, by position in `parts_of`. It undoes the writes."""
    session, effects = current(), Effects()
    outer = [(x.array, Array(x)) for x in session.outer_storages]
    for target, array in [*arguments.items(), *outer]:
        if array.storage.is_written:
            effects.arrays.append((target, len(outputs.values)))
            outputs.values.append(array.read())
    effects.outer = [x for x, _ in outer if type(x) is np.ndarray]
    effects.outer += [x for x in session.guard.arrays if not any(x is y for y in effects.outer)]
    effects.needs_row_major = any(storage.is_written for storage in session.reshaped)
    outputs.sources.clear()
    stored = []
    for location in session.root.saved:
        stored.append(outputs.describe(location.get(), is_result=False))
        is_argument = session.births.of(location.holder) == ARGUMENT
        holder = outputs.positions[id(location.holder)] if is_argument else location.holder
        effects.stores.append(type(location)(holder, location.key))
    effects.stored, effects.sources = Structure(tuple, (), tuple(stored)), outputs.sources
    return effects
