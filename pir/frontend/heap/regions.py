"""The memory of arrays, and the SSA value that it holds in each loop body and branch.

After a loop or branch, a name may refer to one of several arrays. It then gets a storage of its
own, linked to each of those by a flag that says at run time whether they are the same. A write to
one reaches the others only if they are read afterwards:

    y = x if c else x * 2        %y, %same = if %c {yield %x, true} else {yield %x * 2, false}
    y[0] = 1              ->     %y1 = index_put(%y, 1)
    return x                     %x1 = if %same {yield %y1} else {yield %x}
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any, NamedTuple, cast
from weakref import WeakKeyDictionary

import numpy as np

from pir.core.building.builder import Builder, state
from pir.core.building.operands import as_tensor
from pir.core.building.value import Value
from pir.core.diagnostics.location import describe, user_location
from pir.core.ir.types import TensorType
from pir.core.operation import Op, suggest_name
from pir.dialects import cf, pd_op
from pir.frontend.heap.locations import Location

#: Dates the birth of objects, and the start of regions.
clock = count(1)
OUTER, ARGUMENT = -2, -1  # the dates of what a function finds when it is called


@dataclass(frozen=True, eq=False)
class Control:
    """A loop or branch of the user's, which Python could run instead if it knew its `inputs`."""

    site: tuple[int, ...]
    is_loop: bool
    inputs: Sequence[Value]


class Unknown(NamedTuple):
    """Stands for what the program cannot represent. It is an error only if it is read."""

    problem: str
    hint: str
    #: Running one of these in Python may avoid it.
    controls: Sequence[Control]
    where: str

    @staticmethod
    def here(problem: str, hint: str, controls: Sequence[Control] = ()) -> Unknown:
        return Unknown(problem, hint, controls, describe(user_location()))


def overlap(controls: Sequence[Control] = ()) -> Unknown:
    """For arrays that may share elements, from this line on."""
    problem = "an array is read after a write to another one, with which it may share memory"
    return Unknown.here(problem, "take a .copy() of the view, or index the array itself", controls)


#: Whether two storages are the same memory. `Unknown` if they may overlap in some other way.
Link = bool | Value | Unknown


class Storage:
    """The elements that an array and its views share."""

    def __init__(self, birth: int, kind: TensorType | None = None, array: Any = None) -> None:
        self.birth, self._kind = birth, kind
        #: The elements that it starts with, if Python knows them. Of any dtype, unlike `type`.
        self.array = array
        self.is_constant = array is not None
        #: Whether `array` may hold other elements at the next call.
        self.is_outer = birth == OUTER
        self.is_written = False
        #: False if NumPy might lay it out in another order, so that `reshape` would copy.
        self.is_row_major = array is None or array.flags.c_contiguous
        #: False for the buffer of a list, which changes no item by growing.
        self.changes_aliases = True
        self.aliases = WeakKeyDictionary[Storage, Link]()
        self.name: str | None = None
        #: For a gradient rule that is called once the region of this storage is finished.
        self.latest: Value | None = None

    @property
    def type(self) -> TensorType:
        return self._kind or TensorType(self.array.shape, self.array.dtype)

    def link(self, other: Storage, link: Link) -> None:
        self.aliases[other] = other.aliases[self] = link


def _select(link: Link, written: Any, own: Any, kind: TensorType) -> Any:
    if unknown := next((x for x in (link, written, own) if isinstance(x, Unknown)), None):
        return unknown
    branch = pd_op.if_(link, [kind])
    for block, x in zip(branch.op.blocks, (written, own)):
        with Builder(block):
            cf.yield_([x if kind.accepts(x.type) else pd_op.reshape_as(x, own)])
    return branch.results[0]


class Region:
    """What has been read and written in one trace of a function, a loop body or a branch."""

    def __init__(
        self, parent: Region | None, op: Op | None = None, control: Control | None = None
    ) -> None:
        self.parent, self.op, self.control = parent, op, control
        self.start = next(clock)
        self.is_loop = control is not None and control.is_loop
        #: Whether what was assumed about it has turned out wrong.
        self.needs_retry = False
        #: What each older location held before it was first written here.
        self.saved: dict[Location, Any] = {}
        #: The older storages whose values this region must yield.
        self.written: dict[Storage, None] = {}
        #: In a loop, the block argument of each older storage that it reads.
        self.arguments: dict[Storage, Value] = {}
        self.constants_read: set[Storage] = set()
        #: The most items that one run of it adds to each growing list, and where it may add fewer.
        self.appended, self.may_append_fewer = Counter[Any](), set[Any]()
        self.iterated: set[Any] = set()
        self.values = WeakKeyDictionary[Storage, Value | Unknown]()
        # For each storage, the writes to its aliases that it has not seen yet.
        self._missed = WeakKeyDictionary[Storage, dict[int, tuple[Link, Value | Unknown]]]()

    def is_older(self, birth: int) -> bool:
        return birth < self.start

    def chain(self) -> list[Region]:
        """This one, and those around it."""
        regions = [self]
        while parent := regions[-1].parent:
            regions.append(parent)
        return regions

    def new_storage(self, value: Value, kind: TensorType | None = None) -> Storage:
        storage = Storage(next(clock), kind or value.type)
        self.values[storage] = storage.latest = value
        return storage

    def read(self, storage: Storage) -> Value | Unknown:
        region, missed = self, list(self._missed.pop(storage, {}).values())
        while storage not in region.values and region.parent and not region.is_loop:
            region = region.parent
            missed[:0] = region._missed.get(storage, {}).values()
        if (value := region.values.get(storage)) is None:
            is_carried = region.is_loop and region.is_older(storage.birth)
            value = region.carry(storage) if is_carried else self._initial(storage)
        for link, written in missed:
            value = _select(link, written, value, storage.type)
        self.values[storage] = value
        if isinstance(value, Value) and not value.ssa.name_hint:
            suggest_name(value.ssa, storage.name)
        return value

    def _initial(self, storage: Storage) -> Value:
        if storage.array is None:
            assert storage.latest is not None
            return storage.latest
        array = storage.array
        if storage.is_outer and state.as_input:
            return state.as_input(array)
        is_uniform = type(array) is np.ndarray and array.size > 1 and array.dtype.kind in "biufc"
        parts = (array.real, array.imag) if array.dtype.kind == "c" else (array,)
        if is_uniform and all(np.ptp(x.view(f"u{x.itemsize}")) == 0 for x in parts):
            return cast(Value, pd_op.full(array.shape, array.flat[0], array.dtype))
        return cast(Value, as_tensor(array))

    def unknown(self, storage: Storage) -> Unknown | None:
        """Without reading it, why it cannot be read after the writes in this region."""
        missed = (x for write in self._missed.get(storage, {}).values() for x in write)
        return next((x for x in (self.values.get(storage), *missed) if type(x) is Unknown), None)

    def carry(self, storage: Storage) -> Value | Unknown:
        """The body may write it further down. If it does not, the argument is dropped again."""
        assert self.op is not None and self.parent is not None
        with Builder.before(self.op):
            start = self.parent.read(storage)
        if isinstance(start, Unknown):
            return start
        argument = self.arguments[storage] = self.add_argument(start, storage.type)
        self.values.setdefault(storage, argument)
        return argument

    def add_argument(self, start: Value, kind: TensorType) -> Value:
        assert self.op is not None
        (body,), self.op.operands = self.op.blocks, [*self.op.operands, start.ssa]
        return Value.of(body.insert_arg(kind, len(body.args)))

    def write(self, storage: Storage, value: Value | Unknown, aware: Any = ()) -> None:
        """The aliases in `aware` have seen this write already."""
        self.values[storage] = value
        self._missed.pop(storage, None)
        storage.latest = value if isinstance(value, Value) else storage.latest
        self._changes(storage)
        if is_older := self.is_older(storage.birth):
            self.written[storage] = None
        for alias, link in list(storage.aliases.items()) if storage.changes_aliases else ():
            if alias not in aware:
                self._changes(alias)
                missed = self._missed.setdefault(alias, {})
                missed.pop(id(storage), None)
                missed[id(storage)] = link, value
                if self.is_older(alias.birth) and not is_older:  # the link ends with this region
                    self.written[alias] = None

    def _changes(self, storage: Storage) -> None:
        for region in self.chain() if storage.is_constant else ():
            region.needs_retry |= region.is_loop and storage in region.constants_read
        storage.is_constant, storage.is_written = False, True

    def read_constant(self, storage: Storage) -> None:
        for region in self.chain():
            if region.is_loop and region.is_older(storage.birth):
                region.constants_read.add(storage)

    def changed(self) -> list[Storage]:
        """What a finished region yields. A loop also passes on the writes that a read missed."""
        missed = (
            x
            for x in self.arguments
            if x in self._missed or self.values[x] is not self.arguments[x]
        )
        return list({**self.written, **dict.fromkeys(missed)})

    def undo(self) -> dict[Location, Any]:
        """Puts back what older locations held, and gives what they held at the region's end."""
        ends = {location: location.get() for location in self.saved}
        for location, before in reversed(self.saved.items()):
            location.set(before)
        return ends

    def close(self) -> None:
        """Older storages forget their links to this region's own, whose flags end with it."""
        for storage in list(self.values):
            for alias in list(storage.aliases):
                own, older = sorted((storage, alias), key=lambda x: self.is_older(x.birth))
                if self.is_older(older.birth) and not self.is_older(own.birth):
                    older.aliases.pop(own, None)
