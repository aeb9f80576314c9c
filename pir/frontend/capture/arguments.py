"""The arguments of one call, split into those that are traced and those that are static."""

from __future__ import annotations

import gc
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from enum import Enum
from functools import partial
from inspect import Parameter
from numbers import Number
from typing import Any, cast

import numpy as np

from pir.core.building.value import ANY_INTEGER, is_weak
from pir.core.building.weak_scalar import unwrapped
from pir.core.diagnostics.errors import Error
from pir.core.ir.attributes import exact_key
from pir.core.ir.types import DYNAMIC, Shape
from pir.frontend.capture.callables import signature_of
from pir.frontend.trees import Structure, flatten
from pir.interpreter.executor.feeds import as_feed

# Given the position or keyword of an argument and a leaf of it, whether that leaf is static.
StaticRule = Callable[[int | str, Any], bool]

_ATOMS = frozenset({bool, int, float, complex, str, bytes, type(None)})


def is_numeric(leaf: Any) -> bool:
    is_array = hasattr(type(leaf), "__array__") or hasattr(type(leaf), "__dlpack__")
    return (is_array or isinstance(leaf, int | float | complex)) and not isinstance(leaf, Enum)


def is_scalar(leaf: Any) -> bool:
    return isinstance(leaf, int | float | complex | np.generic)


def _kind_of_scalar(leaf: Any) -> tuple[bool, bool]:
    return is_scalar(leaf), is_weak(leaf)


def static_at(
    function: Any, positions: Collection[int], keywords: Collection[str] = ()
) -> StaticRule:
    """These arguments are static, also if passed by keyword; so is what cannot be an array."""
    parameters = signature_of(function).parameters if positions or keywords else {}
    names, kinds = list(parameters), [x.kind for x in parameters.values()]
    if (unknown := set(keywords) - {*names}) and Parameter.VAR_KEYWORD not in kinds:
        raise Error(f"static_argnames has {min(unknown)!r}, which is no parameter of the function")
    named = [k % len(names) for k in positions if -len(names) <= k < len(names)]
    named += [
        k for k, x in enumerate(names) if x in keywords and kinds[k] < Parameter.VAR_POSITIONAL
    ]
    fixed: set[int | str] = {*positions, *keywords, *named, *(names[k] for k in named)}
    return partial(_is_static, fixed)


def _is_static(fixed: Collection[int | str], place: int | str, leaf: Any) -> bool:
    return place in fixed or not is_numeric(leaf)


def positions_among(count: int, numbers: Sequence[int], what: str) -> list[int]:
    """Which of `count` arguments `numbers` names. A negative number counts from the end."""
    if not all(-count <= k < count for k in numbers):
        raise Error(f"{what} is {list(numbers)}, but the call has {count} positional arguments")
    positions = [k % count for k in numbers]
    if len(set(positions)) < len(positions):
        raise Error(f"{what} {list(numbers)} names an argument twice")
    return positions


def static_key(leaf: Any) -> Hashable:
    """Equal objects have equal keys only if all that they hold has the same types and bits too.

    `==` takes 2 for 2.0 and 0.0 for -0.0 at any depth, and may skip a field.
    """
    if type(leaf) in _ATOMS or type(leaf) is np.ndarray:
        return cast(Hashable, exact_key(leaf))
    if not _is_hashable(leaf):  # so it may change, which a guard notices
        return id(leaf)
    key: list[Hashable] = []
    pending, seen = [leaf], dict[int, int]()
    while pending:  # not by recursion: objects may hold each other, or form a long chain
        kind: Any = type(part := pending.pop())
        if kind in _ATOMS or isinstance(part, np.number | np.bool | np.dtype):
            key.append((kind, exact_key(part)))
        elif kind.__eq__ is object.__eq__:
            key.append(part if _is_hashable(part) else id(part))
        elif id(part) in seen:
            key.append(("back reference", seen[id(part)]))
        elif kind in (tuple, list, dict) or _is_hashable(part):
            if kind is not tuple:
                seen[id(part)] = len(key)
            pending += (held := _held_by(part))
            key.append((kind, len(held), _own_value(part)))
        else:
            key.append(id(part))
    return tuple(key)


def _is_hashable(value: Any) -> bool:
    try:
        hash(value)
    except TypeError:
        return False
    return True


def _held_by(value: Any) -> list[Any]:
    """Its items, slots and attributes, also those of a class that is written in C."""
    if type(value) is dict:
        return [*value, *value.values()]
    if type(value).__dictoffset__:
        getattr(value, "__dict__", None)  # Python makes it on demand, which changes the referents
    return gc.get_referents(value)


def _own_value(value: Any) -> Hashable:
    """The `repr` covers state that is not a Python object, such as the digits of a `Decimal`."""
    if type(value) in (tuple, list, dict):
        return None
    return value, repr(value) if isinstance(value, Number) or not gc.is_tracked(value) else None


def _keys_in(structure: Structure) -> list[Any]:
    inner = (key for child in structure.children if child.children for key in _keys_in(child))
    return [*structure.keys, *inner]


class Arguments:
    def __init__(self, args: Sequence[Any], kwargs: Mapping[str, Any], rule: StaticRule) -> None:
        self.leaves: list[Any] = []
        self.places: list[int | str] = []
        structures = []
        given: list[tuple[int | str, Any]] = [*enumerate(args), *kwargs.items()]
        for place, tree in given:
            leaves, structure = flatten(tree)
            self.leaves += map(unwrapped, leaves)
            self.places += [place] * len(leaves)
            structures.append(structure)
        by_position = Structure(tuple, (), tuple(structures[: len(args)]))
        by_keyword = Structure(dict, tuple(kwargs), tuple(structures[len(args) :]))
        #: The structure of `(args, kwargs)`.
        self.structure = Structure(tuple, (), (by_position, by_keyword))
        self.is_static = list(map(rule, self.places, self.leaves))
        #: The traced leaves, by their position among all leaves.
        self.arrays = {k: self._array(k) for k, fixed in enumerate(self.is_static) if not fixed}
        #: Those that the trace gives the arrays of rank 1 and up.
        self.shapes: dict[int, Shape] = {k: x.shape for k, x in self.arrays.items() if x.ndim}

    def _array(self, position: int) -> Any:
        try:
            if type(leaf := self.leaves[position]) is int and leaf >= ANY_INTEGER:
                raise Error(
                    f"{leaf} does not fit 64 bits", hint="pass a np.uint64, or make it static"
                )
            return as_feed(leaf)
        except Error as error:
            error.message = f"argument {self.places[position]}: {error.message}"
            raise

    @property
    def static(self) -> list[Any]:
        return [leaf for leaf, fixed in zip(self.leaves, self.is_static) if fixed]

    def fix(self, positions: Iterable[int]) -> None:
        """Make the leaves at `positions` static, if they are numbers."""
        for position in positions:
            if is_scalar(self.leaves[position]):
                self.is_static[position] = True
                self.arrays.pop(position, None)

    def generalise(self, shapes: Sequence[Shape]) -> None:
        """The arrays are to be traced with these `shapes`, in which sizes may be dynamic."""
        self.shapes = dict(zip(self.shapes, shapes))

    @property
    def has_dynamic_sizes(self) -> bool:
        return any(DYNAMIC in shape for shape in self.shapes.values())

    def specialise(self) -> None:
        self.generalise([self.arrays[k].shape for k in self.shapes])

    def signature(self) -> Hashable:
        """Calls with equal signatures trace to the same program."""
        types = ((k, x.dtype, _kind_of_scalar(self.leaves[k])) for k, x in self.arrays.items())
        fixed = [*self.static, *_keys_in(self.structure)]
        return self.structure, *self.shapes.items(), *types, *map(static_key, fixed)

    def sizes(self) -> Hashable:
        """The shapes and the static numbers. Objects are left out: each call may make new ones."""
        return *self.shapes.values(), *(exact_key(x) for x in self.static if is_weak(x))
