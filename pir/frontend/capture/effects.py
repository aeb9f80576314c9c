"""What a traced function returns and what it writes, as outputs and as steps after each run."""

from __future__ import annotations

import gc
import operator
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field
from functools import partial
from itertools import compress
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from pir.core.building.value import Value
from pir.core.diagnostics.errors import Error
from pir.core.support.dlpack import is_on_gpu, on_host
from pir.frontend.capture.arguments import is_numeric
from pir.frontend.guards.reachable import CONTAINERS, is_atom
from pir.frontend.heap.locations import Contents, Location, Tail
from pir.frontend.heap.regions import ARGUMENT, OUTER, Storage, Unknown
from pir.frontend.heap.views import Steps, applied, map_keys
from pir.frontend.tracers.alternatives import Maybe, OneOf
from pir.frontend.tracers.boundary import read_children, seen
from pir.frontend.tracers.growing_lists import GrowingList, from_rows
from pir.frontend.tracers.session import current
from pir.frontend.tracers.tracer import Array, ReadOnlyError, Scalar, Tracer
from pir.frontend.trees import Structure, children, constant, is_container
from pir.interpreter.executor.feeds import as_feed

_LEAF = Structure(None)


def parts_of(tree: Any) -> Iterator[Any]:
    """Its containers and leaves, in one order for all trees that are nested alike."""
    yield tree
    for item in children(tree)[1] if is_container(tree) else ():
        yield from parts_of(item)


@dataclass
class Outputs:
    """Collects the values to fetch, and says how to make Python's objects of them again."""

    #: For each container and array among the arguments, by id, its position in `parts_of`.
    positions: Mapping[int, int]
    values: list[Any] = field(default_factory=list)
    #: For each leaf of the structures so far: an output, or with `~k` a part of the arguments.
    sources: list[int] = field(default_factory=list)
    #: The source of each storage that the caller can see.
    visible: dict[Storage, int] = field(default_factory=dict)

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
                return constant(x)
            if not is_result and type(x) is Array:
                return self._view(x) if x.steps else self._whole(x.storage)
            leaf = self.fetch(x.read() if isinstance(x, Tracer) else x)
            if is_result or not isinstance(x, Scalar):
                return leaf
            return Structure(_as_python_number if x.value.weak else _as_scalar, (), (leaf,))
        if type(x) is OneOf:
            return Structure(partial(_pick, x.options), (), (self.fetch(x.code.value),))
        if type(x) is Maybe:
            parts = self.fetch(x.flag), describe(x.value)
            return Structure(lambda flag, value: value if flag else None, (), parts)
        if type(x) is GrowingList:
            start, item = len(self.values), self.describe(x.columns(), True)
            leaves = (_LEAF,) * (len(self.values) - start)
            return Structure(partial(from_rows, item), (), leaves)
        if is_container(x):
            structure, items = read_children(x)
            return structure._replace(children=tuple(map(describe, items)))
        if isinstance(x, CONTAINERS) and not is_result:  # a set or a deque
            session.births.add(plain := dict(x) if isinstance(x, dict) else list(x))
            blank, inner = copy(x), describe(plain)
            blank.clear()
            return Structure(partial(_refilled, blank), (), (inner,))
        if not is_atom(x) and session.births.of(x) > 0:
            _require_no_tracer(x)
            session.is_volatile(f"it makes a {type(x).__name__} that outlives the call")
        return constant(x)

    def _seen_as(self, storage: Storage) -> Structure:
        if storage.birth == OUTER:
            return constant(storage.array)
        self.sources.append(self.visible[storage])
        return _LEAF

    def _whole(self, storage: Storage) -> Structure:
        """A stored array is the very one that the caller has, on each path on which it is that."""
        if storage.birth == OUTER or storage in self.visible:
            return self._seen_as(storage)
        links = [x for x in storage.aliases.items() if x[0].birth == OUTER or x[0] in self.visible]
        parts = [self.fetch(Array(storage).read())]
        own = self.sources[-1]
        for other, link in links:
            if type(link) is Unknown:
                raise Error(
                    "the function stores an array that may share memory with one of the caller's",
                    hint="store a .copy() of it, or a slice of the other",
                )
            parts += self.fetch(link), self._seen_as(other)
        self.visible[storage] = own
        return Structure(_first_alias, (), tuple(parts)) if links else parts[0]

    def _view(self, view: Array) -> Structure:
        indices: list[Structure] = []

        def marked(entry: Any) -> Any:
            if type(entry) is Value:
                indices.append(self.fetch(entry))
            return Value if type(entry) is Value else entry

        whole, steps = self._whole(view.storage), map_keys(marked, view.steps)
        return Structure(partial(_as_view, steps), (), (whole, *indices))

    def _older(self, x: Any) -> Structure | None:
        if id(x) in self.positions:
            self.sources.append(~self.positions[id(x)])
            return _LEAF
        births = current().births
        is_outer = x in births and births.of(x) == OUTER and not isinstance(x, tuple | Tracer)
        return constant(x) if is_outer else None


def _first_alias(own: Any, *flags_and_arrays: Any) -> Any:
    return next(compress(flags_and_arrays[1::2], flags_and_arrays[::2]), own)


def _as_view(steps: Steps, whole: Any, *indices: Any) -> Any:
    given = map(int, indices)
    return applied(map_keys(lambda x: next(given) if x is Value else x, steps), whole)


def _pick(options: Mapping[int, Any], code: Any) -> Any:
    return options[int(code)]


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
    #: Whether it took two of the arrays that it was given for different objects.
    needs_distinct: bool = False
    #: Each location that is written, with its holder replaced by a target.
    stores: list[Location] = field(default_factory=list)
    #: By id, the outer containers and objects that it has looked into.
    containers: Mapping[int, Any] = field(default_factory=dict)
    stored: Structure = _LEAF
    sources: Sequence[int] = ()

    def __bool__(self) -> bool:
        return bool(self.arrays or self.stores or self.needs_row_major or self.needs_distinct)

    def prepare(self, args: Any, kwargs: Any) -> Callable[[Sequence[Any]], None]:
        """Raises if the program does not fit this call, and else gives what writes its outputs."""
        is_flat = not kwargs and not any(map(is_container, args))
        parts = [None, None, *args] if is_flat else list(parts_of((args, kwargs)))
        arrays = [x for x in parts if type(x) is np.ndarray] + self.outer
        if self.needs_row_major and not all(x.flags.c_contiguous for x in arrays):
            raise Error(
                "the function writes to an array that it reshapes, which is a view or a copy "
                "depending on the layout, and an argument is not contiguous",
                hint="pass np.ascontiguousarray(x), or reshape a .copy()",
            )
        targets = [(parts[x] if type(x) is int else x, k) for x, k in self.arrays]
        if len({*map(id, arrays)}) < len(arrays) or any(x.base is not None for x in arrays):
            _require_separate([x for x, _ in targets], arrays, "writes to")
            _require_separate(arrays if self.needs_distinct else [], arrays, "tests with `is`")
        for holder in (x.holder for x in self.stores) if not is_flat else ():
            holder = parts[holder] if type(holder) is int else holder
            ways = sum(x is holder for x in parts) + (id(holder) in self.containers)
            if ways > 1 and is_container(holder):
                raise Error(
                    f"the function changes a {type(holder).__name__} that it reaches in two ways",
                    hint="pass it once, and do not also use it by an outer name",
                )
        return partial(self._apply, parts, targets)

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


def _owner(array: Any) -> int | None:
    """None if its memory is another library's, which may have lent it twice."""
    while type(array.base) is np.ndarray:
        array = array.base
    return id(array) if array.base is None else None


def _require_separate(targets: Sequence[Any], arrays: Sequence[Any], does: str) -> None:
    by_owner = defaultdict[int | None, list[Any]](list)
    for array in arrays:
        by_owner[_owner(array)].append(array)
    for target in (x for x in targets if type(x) is np.ndarray):
        if sum(x is target or np.shares_memory(x, target) for x in by_owner[_owner(target)]) > 1:
            raise Error(
                f"the function {does} an array that shares memory with another that it is given",
                hint="pass a .copy() of one of them, or pass the array once and slice it inside",
            )


def _copy_into(target: Any, value: Any) -> None:
    target = target if isinstance(target, np.ndarray) else as_feed(target)
    if is_on_gpu(target):
        target[...] = value if is_on_gpu(value) else sys.modules["cupy"].asarray(value)
    elif target.flags.writeable:
        target[...] = value if type(value) is np.ndarray else on_host(value)
    elif not np.array_equal(
        target, on_host(value), equal_nan=True
    ):  # it may be on a path not taken
        raise ReadOnlyError(
            "the function writes to an argument that is read-only", hint="pass np.array(x), a copy"
        )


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
    effects.needs_distinct = session.tells_arrays_apart
    outputs.sources.clear()
    outputs.visible |= {array.storage: ~position for position, array in arguments.items()}
    stored = []
    for location in session.root.saved:
        if isinstance(location, Contents | Tail):
            session.births.add(value := location.get())  # it is a copy
        else:
            value = location.get()
        stored.append(outputs.describe(value, is_result=False))
        if isinstance(location, Contents | Tail) and id(location.holder) in session.extensions:
            added = outputs.describe(session.extensions[id(location.holder)][0], is_result=False)
            stored[-1] = Structure(operator.add, (), (stored[-1], added))
        is_argument = session.births.of(location.holder) == ARGUMENT
        holder = outputs.positions[id(location.holder)] if is_argument else location.holder
        effects.stores.append(type(location)(holder, location.key))
    effects.containers = session.outer_containers if effects.stores else {}
    effects.stored, effects.sources = Structure(tuple, (), tuple(stored)), outputs.sources
    return effects
