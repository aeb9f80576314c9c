"""Joining what two paths leave in a variable, so that a loop or branch can yield it.

`join` gives a description that fits both. With that, `flatten` takes each apart into values, and
`build` makes one object of the op's results.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from pir.core.building.value import Value, is_weak
from pir.core.diagnostics.errors import Error
from pir.core.ir.attributes import exact_key
from pir.core.ir.types import BOOL, DTYPES, INT64, DType, TensorType
from pir.core.support.instances import has_only_attributes
from pir.core.support.interception import on_values
from pir.dialects import pd_op
from pir.dialects.pd_op.support.promotion import convert, limits
from pir.frontend.guards.guard import ABSENT
from pir.frontend.guards.libraries import is_library, module_of
from pir.frontend.guards.reachable import is_atom
from pir.frontend.heap.locations import NO_RESULT, UNBOUND, Location
from pir.frontend.heap.regions import OUTER, Control, Link, Region, Storage, Unknown, overlap
from pir.frontend.heap.views import Key, Subscript, holds_values, is_scalar
from pir.frontend.tracers.alternatives import Maybe, OneOf, code_of, codes_of, is_symbol
from pir.frontend.tracers.boundary import read_children, rebuilt, seen
from pir.frontend.tracers.session import current
from pir.frontend.tracers.tracer import Array, Proxy, Scalar, Tracer, refuse
from pir.frontend.trees import Structure, is_container

# The descriptions.


@dataclass(frozen=True, eq=False)
class Same:
    value: Any

    def __eq__(self, other: Any) -> bool:
        return type(other) is Same and _is_same(self.value, other.value)


class Number(NamedTuple):
    dtype: DType
    weak: bool

    @staticmethod
    def of(x: Any) -> Number | None:
        if isinstance(x, Tracer):
            return None if x.ndim else Number(x.dtype, isinstance(x, Scalar) and x.value.weak)
        if is_weak(x):
            return Number(np.dtype(type(x)), True) if type(x) is not int or abs(x) < 2**63 else None
        return Number(x.dtype, False) if isinstance(x, np.generic) and x.dtype in DTYPES else None

    def joined(self, other: Number) -> Number:
        kinds = (x.dtype.type().item() if x.weak else x.dtype for x in (self, other))
        return Number(np.result_type(*kinds), self.weak and other.weak)


class Elements(NamedTuple):
    type: TensorType
    is_row_major: bool


class Row(NamedTuple):
    """A view such as `a[i]` or `a[1:, j]` of one array on both paths. Its indices are yielded."""

    storage: Storage
    #: With `int` in place of each index.
    key: Key

    @staticmethod
    def of(x: Any) -> Row | None:
        if type(x) is not Array or [type(step) for step in x.steps] != [Subscript]:
            return None
        key = tuple(int if is_scalar(entry) else entry for entry in _key_of(x))
        return Row(x.storage, key) if int in key and not holds_values(key) else None


def _key_of(view: Any) -> Key:
    key: Key = view.steps[0].key
    return key


class Node(NamedTuple):
    structure: Structure
    items: tuple[Any, ...]
    #: Whether the container that is built stands for one that other names refer to.
    is_copy: bool


class Symbols(NamedTuple):
    codes: frozenset[int]


class Option(NamedTuple):
    inner: Any
    missing: Same


@dataclass(frozen=True)
class Conflict:
    problem: str = field(compare=False)
    #: The loops that built the lists in it, which would be plain ones had Python run those.
    controls: Sequence[Control] = field(default=(), compare=False)
    #: For one that an earlier merge found.
    earlier: Unknown | None = field(default=None, compare=False)


FLAG, INDEX = Number(BOOL, True), Number(INT64, True)
#: A tracer, a number or `NO_RESULT`, with its description.
Leaf = tuple[Any, Any]
#: A leaf by its position, and another one or an older storage.
Pair = tuple[int, int | Storage]


def _is_same(a: Any, b: Any) -> bool:
    return a is b or (is_atom(a) and type(a) is type(b) and bool(exact_key(a) == exact_key(b)))


def is_number(x: Any) -> bool:
    return type(x) is not Array and Number.of(x) is not None


def _join_numbers(a: Any, b: Any, kind: Number) -> Number:
    low, high = limits(kind.dtype)
    fits = all(type(x) is not int or low <= x <= high for x in (a, b))
    return kind if fits else kind._replace(dtype=INT64)


def _describe(x: Any) -> str:
    if isinstance(x, Array):
        return f"an array of {x.dtype}{list(x.static_shape)}"
    if is_number(x):
        return "a number"
    if x is ABSENT or x is None or type(x) is str:
        return "missing" if x is ABSENT else f"{x!r:.30}"
    return f"a {x.__class__.__name__}" + (f" of {len(x)}" if type(x) in (list, tuple, dict) else "")


def _seen(x: Any) -> Any:
    return x if type(x) is Unknown else seen(x)


def _option(x: Any, missing: Any) -> tuple[Any, Any]:
    """Its value, and whether it has one."""
    if type(x) is Maybe and x.missing is missing:
        return x.value, x.flag
    return (NO_RESULT, False) if x is missing or x is NO_RESULT else (x, True)


class Merge:
    """For a loop or branch whose `first` region is given. `controls` give way if it fails."""

    def __init__(self, controls: Sequence[Control], first: Region, changed: Any = ()) -> None:
        self._controls, self._first = controls, first
        self._changed = {id(location.holder) for location in changed}
        self._met: set[int] = set()

    def join(self, a: Any, b: Any, is_yielded: bool = False) -> Any:
        """With `is_yielded`, even a tracer that both hold passes through the op."""
        a, b = _seen(a), _seen(b)
        if a is NO_RESULT or b is NO_RESULT:
            a = b = b if a is NO_RESULT else a
            is_yielded = True
        if _is_same(a, b) and not (is_yielded and self._may_be_inner(a)):
            return Same(a)
        for x in (a, b):
            if type(x) is Unknown:
                return Conflict(x.problem, earlier=x)
        for missing in (UNBOUND, None):
            if any(x is missing or (type(x) is Maybe and x.missing is missing) for x in (a, b)):
                inner = self.join(_option(a, missing)[0], _option(b, missing)[0], is_yielded)
                return inner if type(inner) is Conflict else Option(inner, Same(missing))
        if is_symbol(a) and is_symbol(b):
            return Symbols(codes_of(a) | codes_of(b))
        if (row := Row.of(a)) and row == Row.of(b) and self._first.is_older(row.storage.birth):
            return row
        if type(a) is type(b) is Array and a.dtype == b.dtype and a.dtype in DTYPES:
            first, second = (TensorType(x.static_shape, x.dtype) for x in (a, b))
            if kind := first.join(second):
                return Elements(kind, a.is_row_major and b.is_row_major)
        if (number := Number.of(a)) and (other_number := Number.of(b)):
            return _join_numbers(a, b, number.joined(other_number))
        if type(a) is type(b) and self._is_node(a) and self._is_node(b):
            (structure, firsts), (other, seconds) = read_children(a), read_children(b)
            if structure == other and len(firsts) == len(seconds):
                is_copy = self._is_shared(a) | (b is not a and self._is_shared(b))
                items = tuple(self.join(x, y, is_yielded) for x, y in zip(firsts, seconds))
                return Node(structure, items, is_copy)
        controls = [each for x in (a, b) if isinstance(x, Proxy) for each in x.controls]
        return Conflict(f"{_describe(a)} on one path and {_describe(b)} on another", controls)

    def _may_be_inner(self, x: Any) -> bool:
        """Whether it may hold values that cannot be seen outside the region."""
        if isinstance(x, Array):
            return bool(x.steps) or not self._first.is_older(x.storage.birth)
        if isinstance(x, Proxy):
            return not x.is_older_than(self._first)
        if isinstance(x, Tracer | tuple):
            return True
        return not is_atom(x) and current().births.of(x) >= self._first.start

    def _is_node(self, x: Any) -> bool:
        if id(x) in self._changed or isinstance(x, Proxy):
            return False
        is_users = not is_library(module_of(type(x))) and has_only_attributes(type(x))
        return is_container(x) or (is_users and current().births.of(x) != OUTER)

    def _is_shared(self, node: Any) -> bool:
        session = current()
        if isinstance(node, tuple):
            return False
        is_shared = id(node) in self._met or id(node) in session.frozen
        self._met.add(id(node))
        return is_shared or self._first.is_older(session.births.of(node))

    def freeze(self, node: Any) -> None:
        problem = f"a {type(node).__name__} is changed that may have another name by now"
        hint = "build a new one instead, or copy it where the loop or branch assigns it"
        current().frozen[id(node)] = partial(refuse, Unknown.here(problem, hint, self._controls))

    def flatten(self, kind: Any, x: Any) -> Iterator[Any]:
        """What to yield for `x`: tracers, numbers and flags, or `NO_RESULT` for anything."""
        x = x if type(x) is Value else _seen(x)
        if type(kind) in (Number, Elements):
            yield kind, x
        elif type(kind) is Row:
            indices = [x] * kind.key.count(int) if x is NO_RESULT else filter(is_scalar, _key_of(x))
            yield from ((INDEX, index) for index in indices)
        elif type(kind) is Symbols:
            yield INDEX, x if x is NO_RESULT else code_of(x)
        elif type(kind) is Option:
            inner, flag = _option(x, kind.missing.value)
            yield FLAG, flag
            yield from self.flatten(kind.inner, inner)
        elif type(kind) is Node:
            items = [x] * len(kind.items) if x is NO_RESULT else read_children(x)[1]
            if kind.is_copy and x is not NO_RESULT:
                self.freeze(x)
            for inner, item in zip(kind.items, items):
                yield from self.flatten(inner, item)

    def build(self, kind: Any, leaves: Iterator[Any], location: Location | str) -> Any:
        if type(kind) is Same:
            return kind.value
        if type(kind) is Row:
            key = tuple(next(leaves).value if entry is int else entry for entry in kind.key)
            return Array(kind.storage, (Subscript(key, kind.storage.type.shape),))
        if type(kind) is Symbols:
            return OneOf(kind.codes, next(leaves))
        if type(kind) is Option:
            flag, inner = next(leaves), self.build(kind.inner, leaves, location)
            if type(flag) is bool:
                return inner if flag else kind.missing.value
            return Maybe(inner, flag.read(), kind.missing.value)
        if type(kind) is Node:
            node = rebuilt(kind.structure, [self.build(x, leaves, location) for x in kind.items])
            if kind.is_copy:
                self.freeze(node)
            return node
        if type(kind) is Conflict:
            hint = "give it one type and shape, starting before the loop or branch"
            controls = [*kind.controls, *self._controls]
            return kind.earlier or Unknown.here(f"{location} is {kind.problem}", hint, controls)
        return next(leaves)

    def leaves(self, kinds: Iterable[Any], values: Iterable[Any]) -> list[Leaf]:
        return [leaf for kind, x in zip(kinds, values) for leaf in self.flatten(kind, x)]

    def rebuild(self, kinds: dict[Any, Any], leaves: Sequence[Any], pairs: dict[Pair, bool]) -> Any:
        """What each location gets. The last of `leaves` are the flags of `pairs`."""
        remaining = iter(leaves)
        built = {
            location: self.build(kind, remaining, location) for location, kind in kinds.items()
        }
        for (k, other), has_flag in pairs.items():
            link = next(remaining) if has_flag else overlap(self._controls)
            if link is not False:
                storage = other if isinstance(other, Storage) else leaves[other].storage
                leaves[k].storage.link(storage, link.value if isinstance(link, Scalar) else link)
        return built


def type_of(kind: Number | Elements) -> TensorType:
    return kind.type if isinstance(kind, Elements) else TensorType((), kind.dtype)


@on_values
def value_of(kind: Number | Elements, x: Any) -> Any:
    wanted = type_of(kind)
    if x is NO_RESULT:
        return pd_op.full([max(size, 0) for size in wanted.shape], 0, wanted.dtype)
    if isinstance(x, Tracer | Value):
        return convert(x.read() if isinstance(x, Tracer) else x, wanted.dtype)
    return pd_op.full((), x, wanted.dtype)


def tracer_for(kind: Number | Elements, value: Value) -> Tracer:
    if isinstance(kind, Number):
        value.weak = kind.weak
        return Scalar(value)
    storage = current().region.new_storage(value, kind.type)
    storage.is_row_major = kind.is_row_major
    return Array(storage)


def links_of(leaves: Sequence[Leaf], region: Region) -> dict[Pair, Link]:
    """Which of the arrays that one path yields are the same as others, or overlap them."""
    arrays = {
        k: x for k, (kind, x) in enumerate(leaves) if type(kind) is Elements and x is not NO_RESULT
    }
    links: dict[Pair, Link] = {}

    def link(a: Array, storage: Storage, is_whole: bool) -> Link:
        found = a.storage.aliases.get(storage, storage.aliases.get(a.storage, a.storage is storage))
        return found if found is False or (is_whole and not a.steps) else overlap()

    for k, array in arrays.items():
        for storage in (array.storage, *array.storage.aliases):
            if region.is_older(storage.birth):
                links[k, storage] = link(array, storage, True)
    for (j, a), (k, b) in combinations(arrays.items(), 2):
        links[j, k] = True if a is b else link(a, b.storage, not b.steps)
    return {pair: found for pair, found in links.items() if found is not False}


def needs_flag(*paths: dict[Pair, Link], known: Mapping[Pair, bool] = {}) -> dict[Pair, bool]:
    """Each pair that is linked on some path, and whether a flag can say how."""
    pairs = dict(known)
    for pair, link in (item for links in paths for item in links.items()):
        pairs[pair] = pairs.get(pair, True) and type(link) is not Unknown
    return pairs


def flags_of(pairs: dict[Pair, bool], links: dict[Pair, Link]) -> list[Leaf]:
    return [(FLAG, links.get(pair, False)) for pair, has in pairs.items() if has]


def require_present(location: Location, *values: Any) -> None:
    if len({x is ABSENT for x in values}) > 1:
        raise MergeError(
            f"{location} is created or deleted in a loop or branch that depends on traced values",
            hint="give it a value beforehand",
        )


class MergeError(Error):
    """The paths through a loop or branch cannot be joined."""
