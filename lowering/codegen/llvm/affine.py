"""Affine indices. They stay symbolic so that a load can tell the stride between its lanes."""

from __future__ import annotations

from collections.abc import Hashable
from typing import TypeAlias

from pir.core.ir.types import INT64
from pir.lowering.codegen.llvm.function import Function
from pir.lowering.codegen.llvm.vector import Vector


class Affine:
    """`constant + sum(factor * register) + step * lane`. A constant alone is a Python int."""

    __slots__ = ("constant", "step", "terms")

    def __init__(self, constant: int, terms: dict[Vector, int], step: int) -> None:
        self.constant, self.terms, self.step = constant, terms, step

    @staticmethod
    def of(register: Vector) -> Affine:
        return Affine(0, {register.astype(INT64): 1}, 0)

    @property
    def varies_by_lane(self) -> bool:
        return bool(self.step) or any(register.width > 1 for register in self.terms)

    def __add__(self, other: Position) -> Position:
        if isinstance(other, int):
            return Affine(self.constant + other, self.terms, self.step)
        terms = {r: self.terms.get(r, 0) + other.terms.get(r, 0) for r in self.terms | other.terms}
        terms = {register: factor for register, factor in terms.items() if factor}
        constant, step = self.constant + other.constant, self.step + other.step
        return Affine(constant, terms, step) if terms or step else constant

    def __mul__(self, factor: int) -> Position:
        terms = {register: mine * factor for register, mine in self.terms.items()}
        return Affine(self.constant * factor, terms, self.step * factor) if factor else 0

    __radd__, __rmul__ = __add__, __mul__

    def _key(self) -> Hashable:
        return self.constant, self.step, frozenset((r.name, k) for r, k in self.terms.items())

    def __eq__(self, other: object) -> bool:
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


def bounds_of(fn: Function, position: Position) -> tuple[int, int] | None:
    """The least and the greatest value in any active lane, where they are known."""
    if isinstance(position, int):
        return position, position
    if not all(register.name in fn.bounds for register in position.terms):
        return None
    ranges = [(fn.bounds[register.name], factor) for register, factor in position.terms.items()]
    ends = [
        sorted((low * k, high * k))
        for (low, high), k in [*ranges, ((0, fn.active - 1), position.step)]
    ]
    low, high = (position.constant + sum(side) for side in zip(*ends))
    return low, high


def as_vector(fn: Function, position: Position) -> Vector:
    """The position as int64 lanes."""
    if isinstance(position, int):
        return Vector.constant(fn, position, INT64)
    parts = [r if factor == 1 else r * factor for r, factor in position.terms.items()]
    if position.step or position.constant or not parts:
        lanes = range(fn.width if position.step else 1)
        parts.append(
            Vector.constants(fn, [position.constant + position.step * k for k in lanes], INT64)
        )
    return sum(parts[1:], parts[0])
