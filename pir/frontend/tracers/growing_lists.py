"""Lists that a loop or branch appends to, or indexes by a traced value: a buffer and a length.

The buffer has a static capacity if the loops that append have known bounds. Otherwise it doubles
when it is full.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count, takewhile
from typing import Any, NamedTuple, NoReturn

from pir.core.building.builder import Builder
from pir.core.building.value import Value
from pir.core.ir.types import DTYPES, DYNAMIC, INT64, TensorType
from pir.core.support.interception import on_values
from pir.dialects import cf, pd_op
from pir.dialects.pd_op.support.promotion import convert
from pir.frontend.heap.locations import NO_RESULT
from pir.frontend.heap.regions import Control, Region, Storage, Unknown, clock, overlap
from pir.frontend.heap.views import checked
from pir.frontend.tracers.boundary import lift, lower, present, python_number, read_children
from pir.frontend.tracers.merging import (
    Elements,
    Merge,
    Node,
    Number,
    tracer_for,
    type_of,
    value_of,
)
from pir.frontend.tracers.session import current
from pir.frontend.tracers.tracer import Array, Proxy, Scalar, Tracer, refuse
from pir.frontend.trees import Structure, is_container

_MAX_SPARE_BYTES = 64 << 20  # a loop that may end early gets no larger buffer than it needs
_HINT = "give all items one shape and dtype, or fill an array that is made beforehand"


class _Rows(NamedTuple):
    """An item that is itself a growing list of numbers or arrays, with a static length."""

    array: Any


def _as_item(x: Any) -> Any:
    is_nested = type(x := present(x)) is GrowingList and type(x.kind) is not Node
    if is_nested and type(x.length()) is int:
        return _Rows(x.frozen().as_array())
    return x


def _kind_of(x: Any) -> Any:
    """The description of one item, with every number in it traced."""
    if not isinstance(x := present(x), Tracer | Proxy) and x is not None and is_container(x):
        structure, items = read_children(x)
        # A list or a dict is copied in and out, so it must not be changed afterwards.
        return Node(structure, tuple(map(_kind_of, items)), not isinstance(x, tuple))
    if isinstance(x, Array) and x.ndim:
        is_fit = x.dtype in DTYPES and DYNAMIC not in x.static_shape
        return Elements(TensorType(x.static_shape, x.dtype), True) if is_fit else None
    return Number.of(x)


def _joined(a: Any, b: Any) -> Any:
    if type(a) is type(b) is Node and a.structure == b.structure and len(a.items) == len(b.items):
        items = tuple(map(_joined, a.items, b.items))
        return None if None in items else a._replace(items=items)
    if type(a) is type(b) is Number:
        return a.joined(b)
    return a if type(a) is type(b) is Elements and a == b else None


def _as_list(item: Any) -> Any:
    return list(item.array) if type(item) is _Rows else item


@contextmanager
def _objects_before(home: Region | None) -> Iterator[None]:
    """Meanwhile, Python's objects hold what they did when this open loop or branch began."""
    chain = current().region.chain()
    undone = [region.undo() for region in chain[: chain.index(home) + 1]] if home else []
    try:
        yield
    finally:
        for ends in reversed(undone):
            for location, value in ends.items():
                location.set(value)


def from_rows(item: Structure, *columns: Any) -> list[Any]:
    """The real list, from the arrays of `columns()` after a run."""
    return [_as_list(item.build(row)) for row in zip(*columns)]


class GrowingList(Proxy):
    def __init__(self, birth: int) -> None:
        self._birth, self._is_frozen = birth, False
        self.controls: list[Control] = []
        self._merge = Merge(self.controls, current().root)
        #: The most items that it may hold outside the open loops and branches, and whether it does.
        self._bound: float = 0
        self._is_exact, self._capacity = True, 0
        self._buffers: list[Storage] = []
        self._length: Storage
        #: What its buffers hold, and what they will have to.
        self.kind: Any = None
        self._wanted: Any = None

    @staticmethod
    @on_values
    def replacing(items: list[Any], first: Any) -> GrowingList:
        """From now on it stands for `items`, into which `first` is about to go."""
        session = current()
        self = GrowingList(session.births.of(items))
        self._note_controls()
        kind = self._fitted(_kind_of(first := _as_item(first)), [first])
        self._bound, self._capacity = len(items), len(items) + 1
        with _objects_before(home := self._home()), session.ahead_of(home) as region:
            known = list(map(_as_item, items))
            self.kind = self._wanted = self._fitted(kind, known)
            rows = [list(self._merge.flatten(self.kind, item)) for item in known]
            self._length = self._storage(region, pd_op.full((), len(items), INT64))
            for k, kind in enumerate(self._leaves(self.kind)):
                spare = pd_op.full(type_of(kind).shape, 0, type_of(kind).dtype)
                values = [value_of(*row[k]) for row in rows]
                self._buffers.append(self._storage(region, pd_op.stack([*values, spare])))
            for row in rows:
                self._link(row)
        if home is not None:
            home.needs_retry = True  # it may have read the list already
        session.tracers[id(items)] = items, self
        return self

    @on_values
    def _part(self, key: slice) -> GrowingList:
        region, length = current().region, lower(self.length())
        part = GrowingList(next(clock))
        part.controls += self.controls
        part.kind = part._wanted = self.kind
        for buffer in self._buffers:
            rows = Array(buffer).read()[:length][key]
            part._buffers.append(new := part._storage(region, rows))
            for alias, link in buffer.aliases.items():
                alias.link(new, link)
        part._length = part._storage(region, pd_op.numel(rows, 0))
        part._capacity, part._is_exact = rows.shape[0], rows.type.is_static
        part._bound = rows.shape[0] if part._is_exact else math.inf
        return part

    def copy(self) -> GrowingList:
        return self._part(slice(None))

    def frozen(self) -> GrowingList:
        self._is_frozen = True
        return self

    def is_older_than(self, region: Region) -> bool:
        return region.is_older(self._birth)

    def _leaves(self, kind: Any) -> list[Any]:
        return [leaf for leaf, _ in self._merge.flatten(kind, NO_RESULT)]

    def _note_controls(self) -> None:
        for region in current().region.chain():
            if (
                region.control
                and region.is_older(self._birth)
                and region.control not in self.controls
            ):
                self.controls.append(region.control)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return list

    def _refuse(self, problem: str, hint: str = _HINT) -> NoReturn:
        self._note_controls()
        refuse(Unknown.here(problem, hint, self.controls))

    def refuse_growth(self) -> NoReturn:
        self._refuse(
            "a list changes in a loop over its items", "write a `while` loop over an index"
        )

    def _fitted(self, kind: Any, items: list[Any]) -> Any:
        for item in items:
            if (kind := _joined(kind, _kind_of(item))) is None:
                self._refuse("a list that changes in a loop or branch has items of several kinds")
        return kind

    def _home(self) -> Region | None:
        """The outermost open loop or branch that began after the list was made."""
        session = current()
        younger = [x for x in session.region.chain()[:-1] if x.is_older(self._birth)]
        if any(x.control is None for x in younger):
            with session.inside(next(x for x in younger if x.control is None)):
                session.require_transparent("a list")
        return younger[-1] if younger else None

    def _storage(self, region: Region, value: Value, kind: TensorType | None = None) -> Storage:
        storage = region.new_storage(value, kind)
        storage.birth, storage.changes_aliases = self._birth, False
        return storage

    def _link(self, leaves: Any) -> None:
        """Python's list holds the arrays themselves, so a write to one changes the list."""
        for (_, x), buffer in zip(leaves, self._buffers):
            if isinstance(x, Array):
                for storage in (x.storage, *x.storage.aliases):
                    if storage is not buffer:
                        storage.link(buffer, overlap(self.controls))

    def _write(self, position: Any, item: Any) -> None:
        region, home = current().region, self._home()
        self._note_controls()
        if self._is_frozen:
            self._refuse("a list is changed after it became an item of another one")
        item = _as_item(item)
        self._wanted = self._fitted(self._wanted, [item])
        if home is None:
            self._reserve(None)
        if self._wanted != self.kind:
            return  # `finish` has the region traced again
        self._link(leaves := list(self._merge.flatten(self.kind, item)))
        for leaf, storage in zip(leaves, self._buffers):
            buffer = Array(storage).read()
            if self._capacity == DYNAMIC:
                buffer = _with_room(buffer, position, storage.type)
            region.write(storage, buffer.at[position].set(value_of(*leaf)))

    @on_values
    def append(self, item: Any) -> None:
        region, length = current().region, self._count()
        if any(self in x.iterated for x in region.chain()):
            self.refuse_growth()
        if self._home() is None:
            self._bound += 1
        else:
            region.appended[self] += 1
        self._write(length, item)
        region.write(self._length, pd_op.add(length, 1))

    def extend(self, items: Any) -> None:
        for item in items:
            self.append(item)

    def finish(self, region: Region, added: Any, is_exact: bool) -> bool:
        """Note what a whole loop or branch appends. True if it must be traced again."""
        parent = region.parent
        assert parent is not None
        if parent.parent is not None and parent.is_older(self._birth):
            parent.appended[self] += added
            if not is_exact:
                parent.may_append_fewer.add(self)
            return False
        before = self._bound, self._is_exact
        self._bound, self._is_exact = self._bound + added, self._is_exact and is_exact
        if self._reserve(region):
            self._bound, self._is_exact = before
            return True
        return False

    @on_values
    def _reserve(self, home: Region | None) -> bool:
        kinds = self._leaves(self._wanted)
        needed = self._bound * sum(type_of(kind).nbytes for kind in kinds)
        is_dynamic = self._capacity == DYNAMIC or (needed > _MAX_SPARE_BYTES and not self._is_exact)
        capacity = (
            DYNAMIC
            if is_dynamic or self._bound == math.inf
            else max(int(self._bound), self._capacity)
        )
        if (capacity, self._wanted) == (self._capacity, self.kind):
            return False
        with current().ahead_of(home) as region:
            for k, (kind, old) in enumerate(zip(map(type_of, kinds), self._buffers)):
                value = convert(Array(old).read(), kind.dtype)
                if capacity > self._capacity:
                    spare = pd_op.full((capacity - self._capacity, *kind.shape), 0, kind.dtype)
                    value = pd_op.concat([value, spare])
                new = self._storage(region, value, kind.with_shape((capacity, *kind.shape)))
                for alias, link in old.aliases.items():
                    alias.link(new, link)
                self._buffers[k] = new
        self._capacity, self.kind = capacity, self._wanted
        return True

    def _is_settled(self) -> bool:
        """Whether Python knows the length here. A loop may append further down."""
        regions = [x for x in current().region.chain()[:-1] if x.is_older(self._birth)]
        return self._is_exact and not any(x.is_loop or self in x.appended for x in regions)

    def _count(self) -> Any:
        return Array(self._length).read()

    @on_values
    def length(self) -> Any:
        if self._is_settled():
            return int(self._bound)
        return python_number(Scalar(self._count()))

    def _row(self, position: Any) -> Any:
        kinds = self._leaves(self.kind)
        leaves = [
            tracer_for(kind, Array(x).read()[position]) for kind, x in zip(kinds, self._buffers)
        ]
        for leaf, buffer in zip(leaves, self._buffers):
            if isinstance(leaf, Array):
                for other in [buffer, *buffer.aliases]:
                    leaf.storage.link(other, overlap(self.controls))
        item = self._merge.build(self.kind, iter(leaves), "an item")
        if type(item) is _Rows:
            current().births.add(item := _as_list(item))
            self._merge.freeze(item)
        return item

    @on_values
    def __getitem__(self, index: Any) -> Any:
        if type(index) is slice:
            return self._part(lower(index))
        return self._row(checked(*lower((index, self.length()))))

    @on_values
    def __setitem__(self, index: Any, item: Any) -> None:
        if type(index) is slice:
            self._refuse("a slice is assigned in a list that changes in a loop or branch")
        if self._home() is not None:
            current().region.appended[self] += 0
        self._write(checked(*lower((index, self.length()))), item)

    @on_values
    def columns(self) -> Any:
        """One item, but with an array of all rows for each number or array in it."""
        length = lower(self.length())
        stacked = (lift(Array(buffer).read()[:length]) for buffer in self._buffers)
        return self._merge.build(self.kind, stacked, "an item")

    def as_array(self) -> Any:
        def stacked(x: Any) -> Any:
            if type(x) is _Rows:
                return x.array
            if type(x) is dict:
                self._refuse("a list of dicts cannot become an array")
            return (
                x
                if isinstance(x, Array)
                else lift(on_values(pd_op.stack)(lower(list(map(stacked, x))), 1))
            )

        return stacked(self.columns())

    def as_list(self) -> list[Any]:
        return list(self)

    def __len__(self) -> int:
        return operator.index(self.length())

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, takewhile(lambda k: k < len(self), count()))

    def item_in_loop(self, position: Any) -> Any:
        """For a loop that has read the length once."""
        if (region := current().region).is_loop:
            region.iterated.add(self)
        return self[position]

    def __array__(self, *args: Any, **options: Any) -> Any:
        return self.as_array().__array__(*args, **options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or not hasattr(list, name):
            raise AttributeError(f"'list' object has no attribute {name!r}")
        self.unsupported()

    def unsupported(self, *operands: Any) -> NoReturn:
        problem = "a list that changes in a loop or branch can only grow, be indexed or be iterated"
        self._refuse(problem, "convert it with np.array first")

    __eq__ = __lt__ = __gt__ = __le__ = __ge__ = __add__ = __radd__ = __mul__ = unsupported
    __rmul__ = __delitem__ = __repr__ = __deepcopy__ = unsupported
    __copy__ = copy
    __hash__ = object.__hash__


def _with_room(buffer: Value, position: Value, kind: TensorType) -> Any:
    branch = pd_op.if_(position >= pd_op.numel(buffer, 0), [kind])
    with Builder(branch.then_block):
        spare = pd_op.full((1, *kind.shape[1:]), 0, kind.dtype)
        cf.yield_([pd_op.concat([buffer, pd_op.zeros_like(buffer), spare])])
    with Builder(branch.else_block):
        cf.yield_([buffer])
    return branch.results[0]
