"""Affine indices. They stay symbolic so that a load can tell the stride between its lanes.

A size or a stride that is known only at run time is an `Affine` too. An index times such a stride
has products of registers among its terms, as in MLIR's semi-affine maps.
"""

from __future__ import annotations

import math
from collections.abc import Hashable
from typing import Any, TypeAlias

from pir.core.ir.types import INT64
from pir.lowering.codegen.llvm.function import Function
from pir.lowering.codegen.llvm.vector import Vector


class _LaneNumber:
    """As a factor, where the stride between lanes is not a constant."""

    name, width = "lane", 2


#: The factors of a term, sorted by name.
Monomial: TypeAlias = tuple[Any, ...]
_LANE: Monomial = (_LaneNumber(),)


class Affine:
    """`constant + sum(factor * monomial) + step * lane`. A constant alone is a Python int."""

    __slots__ = ("constant", "step", "terms")

    def __init__(self, constant: int, terms: dict[Monomial, int], step: int) -> None:
        self.constant, self.terms, self.step = constant, terms, step

    @staticmethod
    def of(register: Vector) -> Affine:
        return Affine(0, {(register.astype(INT64),): 1}, 0)

    @staticmethod
    def of_terms(terms: dict[Monomial, int]) -> Position:
        """The inverse of `all_terms`."""
        terms = {monomial: factor for monomial, factor in terms.items() if factor}
        constant, step = terms.pop((), 0), terms.pop(_LANE, 0)
        return Affine(constant, terms, step) if terms or step else constant

    @property
    def has_vector_terms(self) -> bool:
        return any(register.width > 1 for monomial in self.terms for register in monomial)

    @property
    def varies_by_lane(self) -> bool:
        return bool(self.step) or self.has_vector_terms

    def __add__(self, other: Position) -> Position:
        if isinstance(other, int):
            return Affine(self.constant + other, self.terms, self.step)
        terms = {r: self.terms.get(r, 0) + other.terms.get(r, 0) for r in self.terms | other.terms}
        terms = {monomial: factor for monomial, factor in terms.items() if factor}
        constant, step = self.constant + other.constant, self.step + other.step
        return Affine(constant, terms, step) if terms or step else constant

    def __mul__(self, other: Position) -> Position:
        if isinstance(other, int):
            terms = {monomial: mine * other for monomial, mine in self.terms.items()}
            return Affine(self.constant * other, terms, self.step * other) if other else 0
        terms = {}
        for left, mine in all_terms(self).items():
            for right, theirs in all_terms(other).items():
                monomial = tuple(sorted(left + right, key=lambda register: register.name))
                terms[monomial] = terms.get(monomial, 0) + mine * theirs
        return Affine.of_terms(terms)

    __radd__, __rmul__ = __add__, __mul__

    def _key(self) -> Hashable:
        terms = ((k, *[x.name for x in monomial]) for monomial, k in self.terms.items())
        return self.constant, self.step, frozenset(terms)

    def __eq__(self, other: object) -> bool:
        """Whether they are known to be equal."""
        return isinstance(other, Affine) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def __neg__(self) -> Position:
        return self * -1

    def __sub__(self, other: Position) -> Position:
        return self + -other

    def __rsub__(self, other: Position) -> Position:
        return -self + other


Position: TypeAlias = int | Affine
#: Counts the lanes of the vector that is being emitted.
LANE = Affine(0, {}, 1)


def all_terms(position: Position) -> dict[Monomial, int]:
    """With the constant and the step among them."""
    if isinstance(position, int):
        return {(): position} if position else {}
    terms = {(): position.constant, _LANE: position.step, **position.terms}
    return {monomial: factor for monomial, factor in terms.items() if factor}


def exact_quotient(dividend: Position, divisor: Position) -> Position | None:
    """None unless the symbols show that nothing is left over."""
    if dividend == divisor:
        return 1
    if len(divisors := all_terms(divisor)) != 1:
        return None
    ((registers, number),), terms = divisors.items(), {}
    for monomial, factor in all_terms(dividend).items():
        names = [register.name for register in monomial]
        for register in registers:
            if register.name not in names:
                return None
            names[names.index(register.name)] = ""
        if factor % number:
            return None
        terms[tuple(x for x, name in zip(monomial, names) if name)] = factor // number
    return Affine.of_terms(terms)


def at_lane(position: Position, lane: int) -> Position | None:
    """The position in one lane, unless a register differs between the lanes."""
    terms: dict[Monomial, int] = {}
    for monomial, factor in all_terms(position).items():
        rest = tuple(x for x in monomial if x is not _LANE[0])
        if any(x.width > 1 for x in rest):
            return None
        terms[rest] = terms.get(rest, 0) + factor * lane ** (len(monomial) - len(rest))
    return Affine.of_terms(terms)


def content_of(position: Position) -> int:
    """The greatest constant that divides every term."""
    return math.gcd(*all_terms(position).values())


def bounds_of(fn: Function, position: Position) -> tuple[int, int] | None:
    """The least and the greatest value in any active lane, where they are known."""
    if isinstance(position, int):
        return position, position
    if not all(len(x) == 1 and x[0].name in fn.bounds for x in position.terms):
        return None
    ranges = [(fn.bounds[register.name], factor) for (register,), factor in position.terms.items()]
    lanes = fn.active if isinstance(fn.active, int) else fn.width
    ends = [
        sorted((low * k, high * k)) for (low, high), k in [*ranges, ((0, lanes - 1), position.step)]
    ]
    low, high = (position.constant + sum(side) for side in zip(*ends))
    return low, high


def as_vector(fn: Function, position: Position) -> Vector:
    """The position as int64 lanes."""
    if isinstance(position, int):
        return Vector.constant(fn, position, INT64)

    def product(monomial: Monomial, factor: int) -> Vector:
        first, *others = (as_vector(fn, LANE) if x is _LANE[0] else x for x in monomial)
        return math.prod(others + [factor] * (factor != 1), start=first)

    parts = [product(*term) for term in position.terms.items()]
    if position.step or position.constant or not parts:
        lanes = range(fn.width if position.step else 1)
        parts.append(
            Vector.constants(fn, [position.constant + position.step * k for k in lanes], INT64)
        )
    return sum(parts[1:], parts[0])
