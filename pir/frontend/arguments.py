"""The arguments of one call, split into those that are traced and those that are fixed."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from pir.core.attributes import exact_key
from pir.core.errors import Error
from pir.core.value import is_weak
from pir.frontend.callables import signature_of
from pir.frontend.trees import Structure, flatten
from pir.interpreter.feeds import as_feed

# Given the position or keyword of an argument and a leaf of it, whether tracing fixes that leaf.
StaticRule = Callable[[int | str, Any], bool]

_PLAIN = frozenset({bool, int, float, str})
_DEEPEST_FIELDS = 4  # objects may hold each other


def is_numeric(leaf: Any) -> bool:
    is_array = hasattr(type(leaf), "__array__") or hasattr(type(leaf), "__dlpack__")
    return is_array or isinstance(leaf, int | float | complex)


def static_at(function: Any, positions: Collection[int]) -> StaticRule:
    """These arguments are fixed, also if passed by keyword; so is what cannot be an array."""
    names = list(signature_of(function).parameters) if positions else []
    named = [k % len(names) for k in positions if -len(names) <= k < len(names)]
    fixed: set[int | str] = {*positions, *named, *(names[k] for k in named)}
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


def static_key(leaf: Any, depth: int = _DEEPEST_FIELDS) -> Hashable:
    """Objects that say they are equal must also hold the same, since `==` may skip a field."""
    key: Hashable = exact_key(leaf)
    try:
        hash(key)
    except TypeError:
        return id(leaf)
    kind: Any = type(leaf)
    if kind in _PLAIN or kind.__eq__ is object.__eq__ or not depth:
        return key
    held = (id(x) if isinstance(x, np.ndarray) else static_key(x, depth - 1) for x in _fields(leaf))
    return key, *held


def _fields(leaf: Any) -> list[Any]:
    if dataclasses.is_dataclass(leaf):  # it may have slots
        return [getattr(leaf, field.name, None) for field in dataclasses.fields(leaf)]
    return list(getattr(leaf, "__dict__", {}).values())


class Arguments:
    def __init__(self, args: Sequence[Any], kwargs: Mapping[str, Any], rule: StaticRule) -> None:
        self.leaves: list[Any] = []
        self.places: list[int | str] = []
        structures = []
        given: list[tuple[int | str, Any]] = [*enumerate(args), *kwargs.items()]
        for place, tree in given:
            leaves, structure = flatten(tree)
            self.leaves += leaves
            self.places += [place] * len(leaves)
            structures.append(structure)
        by_position = Structure(tuple, (), tuple(structures[: len(args)]))
        by_keyword = Structure(dict, tuple(kwargs), tuple(structures[len(args) :]))
        #: That of `(args, kwargs)`.
        self.structure = Structure(tuple, (), (by_position, by_keyword))
        self.is_static = list(map(rule, self.places, self.leaves))
        self.static = [leaf for leaf, fixed in zip(self.leaves, self.is_static) if fixed]
        #: The traced leaves, by their position among all leaves.
        self.arrays = {k: self._array(k) for k, fixed in enumerate(self.is_static) if not fixed}

    def _array(self, position: int) -> Any:
        try:
            return as_feed(self.leaves[position])
        except Error as error:
            error.message = f"argument {self.places[position]}: {error.message}"
            raise

    @property
    def fixed(self) -> list[Any]:
        """All the objects in the arguments that the function sees as they are."""
        return [*self.static, *self.structure.parts()]

    def signature(self) -> Hashable:
        """Calls with equal signatures trace to the same program."""
        types = ((k, x.shape, x.dtype, is_weak(self.leaves[k])) for k, x in self.arrays.items())
        return self.structure, *types, *map(static_key, self.static)

    def sizes(self) -> Hashable:
        """The shapes and the fixed numbers, which unlike objects are the same in a repeated call."""
        numbers = (exact_key(x) for x in self.static if is_weak(x))
        return *(x.shape for x in self.arrays.values()), *numbers
