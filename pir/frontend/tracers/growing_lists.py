"""Lists that a loop or branch appends to, or indexes by a traced value: a buffer and a length.

The buffer has a static capacity if the loops that append have known bounds. Otherwise it doubles
when it is full.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator
from typing import Any, NoReturn

from pir.core.building.builder import Builder
from pir.core.building.value import Value
from pir.core.ir.types import DTYPES, DYNAMIC, INT64, TensorType
from pir.core.support.interception import on_values
from pir.dialects import cf, pd_op
from pir.dialects.pd_op.support.promotion import convert
from pir.frontend.heap.locations import NO_RESULT
from pir.frontend.heap.regions import Control, Region, Storage, Unknown, overlap
from pir.frontend.heap.views import checked
from pir.frontend.tracers.boundary import lift, lower, present, read_children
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
from pir.frontend.tracers.tracer import Array, Proxy, Scalar, refuse

_MAX_SPARE_BYTES = 64 << 20  # a loop that may end early gets no larger buffer than it needs
_HINT = "give all items one shape and dtype, or fill an array that is made beforehand"


def _kind_of(x: Any) -> Any:
    """The description of one item, with every number in it traced."""
    if type(x := present(x)) in (tuple, list, dict) or hasattr(type(x), "_fields"):
        structure, items = read_children(x)
        return Node(structure, tuple(_kind_of(item) for item in items), False)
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


class GrowingList(Proxy):
    @on_values
    def __init__(self, items: list[Any], first: Any) -> None:
        session = current()
        self._birth, self._controls = session.births.of(items), list[Control]()
        self._merge = Merge(Control((), False, ()), [session.root])
        self._kind = self._wanted = self._fitted(_kind_of(first), [first, *items])
        #: The most items that it may hold outside the open loops and branches, and whether it does.
        self._bound: float = len(items)
        self._is_exact, self._capacity = True, len(items) + 1
        home = self._home()
        with current().ahead_of(home) as region:
            rows = [list(self._merge.flatten(self._kind, item)) for item in items]
            self._length = self._storage(region, pd_op.full((), len(items), INT64))
            self._buffers = []
            for k, (kind, _) in enumerate(self._merge.flatten(self._kind, first)):
                spare = pd_op.full(type_of(kind).shape, 0, type_of(kind).dtype)
                values = [value_of(*row[k]) for row in rows]
                self._buffers.append(self._storage(region, pd_op.stack([*values, spare])))
            for row in rows:
                self._link(row)
        if home is not None:
            home.needs_retry = True  # it may have read the list already
        session.tracers[id(items)] = items, self

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return list

    def _refuse(self, problem: str, hint: str = _HINT) -> NoReturn:
        regions = [x for x in current().region.chain() if x.control and x.is_older(self._birth)]
        refuse(
            Unknown(problem, hint, [*(x.control for x in regions if x.control), *self._controls])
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
                        storage.link(buffer, overlap(self._controls))

    def _write(self, position: Any, item: Any) -> None:
        region, home = current().region, self._home()
        self._controls += [
            x.control
            for x in region.chain()
            if x.control and x.is_older(self._birth) and x.control not in self._controls
        ]
        self._wanted = self._fitted(self._wanted, [item])
        if home is None:
            self._reserve(None)
        if self._wanted != self._kind:
            return  # `finish` has the region traced again
        self._link(leaves := list(self._merge.flatten(self._kind, item)))
        for leaf, storage in zip(leaves, self._buffers):
            buffer = Array(storage).read()
            if self._capacity == DYNAMIC:
                buffer = _with_room(buffer, position, storage.type)
            region.write(storage, buffer.at[position].set(value_of(*leaf)))

    @on_values
    def append(self, item: Any) -> None:
        region, length = current().region, self._count()
        if self._home() is None:
            self._bound += 1
        else:
            region.appended[self] += 1
        self._write(length, item)
        region.write(self._length, pd_op.add(length, 1))

    def extend(self, items: Any) -> None:
        for item in items:
            self.append(item)

    def finish(self, region: Region, count: Any, is_exact: bool) -> bool:
        """Note what a whole loop or branch appends. True if it must be traced again."""
        parent = region.parent
        assert parent is not None
        if parent.parent is not None and parent.is_older(self._birth):
            parent.appended[self] += count
            if not is_exact:
                parent.may_append_fewer.add(self)
            return False
        before = self._bound, self._is_exact
        self._bound, self._is_exact = self._bound + count, self._is_exact and is_exact
        if self._reserve(region):
            self._bound, self._is_exact = before
            return True
        return False

    @on_values
    def _reserve(self, home: Region | None) -> bool:
        kinds = [kind for kind, _ in self._merge.flatten(self._wanted, NO_RESULT)]
        needed = self._bound * sum(type_of(kind).nbytes for kind in kinds)
        is_dynamic = self._capacity == DYNAMIC or (needed > _MAX_SPARE_BYTES and not self._is_exact)
        capacity = (
            DYNAMIC
            if is_dynamic or self._bound == math.inf
            else max(int(self._bound), self._capacity)
        )
        if (capacity, self._wanted) == (self._capacity, self._kind):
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
        self._capacity, self._kind = capacity, self._wanted
        return True

    def _is_settled(self) -> bool:
        """Whether Python knows the length here. A loop may append further down."""
        regions = [x for x in current().region.chain()[:-1] if x.is_older(self._birth)]
        return self._is_exact and not any(x.is_loop or self in x.appended for x in regions)

    @property
    def holds_python_numbers(self) -> bool:
        return type(self._kind) is Number and self._kind.weak

    def _count(self) -> Any:
        return Array(self._length).read()

    @on_values
    def length(self) -> Any:
        if self._is_settled():
            return int(self._bound)
        count = pd_op.assign(self._count())
        count.weak = True
        return Scalar(count)

    def _row(self, position: Any) -> Any:
        kinds = [kind for kind, _ in self._merge.flatten(self._kind, NO_RESULT)]
        leaves = [
            tracer_for(kind, Array(x).read()[position]) for kind, x in zip(kinds, self._buffers)
        ]
        for leaf, buffer in zip(leaves, self._buffers):
            if isinstance(leaf, Array):
                for other in [buffer, *buffer.aliases]:
                    leaf.storage.link(other, overlap(self._controls))
        return self._merge.build(self._kind, iter(leaves), "an item")

    @on_values
    def __getitem__(self, index: Any) -> Any:
        if type(index) is slice:
            return [self[k] for k in range(len(self))[index]]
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
        return self._merge.build(self._kind, stacked, "an item")

    def as_array(self) -> Any:
        def stacked(x: Any) -> Any:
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
        return map(self.__getitem__, range(len(self)))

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
    __rmul__ = __delitem__ = __repr__ = __copy__ = __deepcopy__ = unsupported
    __hash__ = object.__hash__


def _with_room(buffer: Value, position: Value, kind: TensorType) -> Any:
    branch = pd_op.if_(position >= pd_op.numel(buffer, 0), [kind])
    with Builder(branch.then_block):
        cf.yield_([pd_op.concat([buffer, pd_op.zeros_like(buffer)])])
    with Builder(branch.else_block):
        cf.yield_([buffer])
    return branch.results[0]
