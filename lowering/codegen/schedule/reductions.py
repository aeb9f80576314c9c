"""Reductions, summed as a tree so that rounding errors grow with the logarithm of the length."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from pir.core.ir.types import DType
from pir.lowering.codegen.llvm.affine import LANE, Position, as_vector
from pir.lowering.codegen.llvm.function import Function
from pir.lowering.codegen.llvm.vector import Variable, Vector, active_lanes, select
from pir.lowering.codegen.math import scalar_math
from pir.lowering.codegen.tensors.accesses import Index
from pir.lowering.codegen.tensors.loops import at_most, loop, unrolled, with_lanes, with_position
from pir.lowering.codegen.tensors.sizes import Size, is_within, last_block, most

_BLOCK = 8  # terms added one after another before their sum starts a new level
_UNBOUNDED_BLOCK = 32  # the same for a length with no bound, which gets three levels
_MAX_UNROLLED = 4

# One partial result for each of the reductions that share a loop.
Partials = list[Vector]


class Combiner(NamedTuple):
    """An associative and commutative scalar formula, `combine(m, x, y)`, and its identity."""

    combine: Callable[..., Vector]
    identity: Any


@dataclass
class Reducer:
    fn: Function
    combiners: Sequence[Combiner]
    dtypes: Sequence[DType]

    def identities(self) -> Partials:
        return [
            Vector.constant(self.fn, f.identity, t) for f, t in zip(self.combiners, self.dtypes)
        ]

    def combine(self, left: Partials, right: Partials) -> Partials:
        return [
            combiner.combine(scalar_math, x, y)
            for combiner, x, y in zip(self.combiners, left, right)
        ]

    def all_of(self, terms: Iterable[Partials]) -> Partials:
        """The identity comes first, since it makes a sum of negative zeros positive."""
        return functools.reduce(self.combine, terms, self.identities())

    def over(
        self, index: Index, sizes: Mapping[int, Size], leaf: Callable[[Index], Partials]
    ) -> Partials:
        """`leaf` combined, in each lane, over the axes in `sizes`."""
        if not sizes:
            return leaf(index)
        if is_within(math.prod(sizes.values()), _MAX_UNROLLED):
            return self.all_of(map(leaf, unrolled(index, sizes)))
        (axis, size), *rest = sizes.items()
        step, limit = 1, most(self.fn, size)
        while limit is not None and 2 * step * _BLOCK < limit:
            step *= _BLOCK
        step = _UNBOUNDED_BLOCK**2 if limit is None else step
        return self._level(
            0,
            size,
            step,
            size,
            lambda i: self.over(with_position(index, axis, i), dict(rest), leaf),
        )

    def _level(
        self,
        start: Position,
        stop: Position,
        step: int,
        count: Size,
        term: Callable[[Position], Partials],
    ) -> Partials:
        totals = [Variable(identity.widened(self.fn.width)) for identity in self.identities()]
        is_bounded = most(self.fn, count) is not None
        block = _BLOCK if is_bounded else _UNBOUNDED_BLOCK

        def add(position: Position) -> None:
            if step == 1:
                parts = term(position)
            else:
                end = position + step
                if not isinstance(count, int) or count % step:
                    end = at_most(self.fn, end, count)
                parts = self._level(position, end, step // block, count, term)
            for total, combined in zip(totals, self.combine(parts, [x.get() for x in totals])):
                total.set(combined)

        loop(self.fn, start, stop, add, step, block if is_bounded or step < block**2 else None)
        return [total.get() for total in totals]

    def along(
        self, index: Index, axis: int, size: Size, leaf: Callable[[Index], Partials]
    ) -> Partials:
        """One row reduced to a vector of partial results."""
        fn, width = self.fn, self.fn.width

        def strip(index: Index) -> Partials:
            return leaf(with_position(index, axis, index[axis] * width + LANE))

        def total(whole: Size, rest: Size) -> Partials:
            parts = [self.over(index, {axis: whole}, strip)] if whole else []
            if rest:
                with with_lanes(fn, width, rest):
                    tail = zip(strip(with_position(index, axis, whole)), self.identities())
                    parts.append([select(active_lanes(fn), x, identity) for x, identity in tail])
            return [x.widened(width) for x in (self.all_of(parts) if rest else parts[0])]

        if isinstance(size, int):
            return total(*divmod(size, width))
        totals = [Variable(identity.widened(width)) for identity in self.identities()]
        with fn.when((as_vector(fn, size) > 0).name):
            for variable, found in zip(totals, total(*last_block(fn, size, width))):
                variable.set(found)
        return [variable.get() for variable in totals]

    def across(self, parts: Partials, width: int = 1) -> Partials:
        """A horizontal reduction of each part, until `width` lanes are left."""
        while (half := parts[0].width // 2) >= width:
            parts = self.combine(
                [x.part(0, half) for x in parts], [x.part(half, half) for x in parts]
            )
        return parts

    def across_each(self, rows: Sequence[Partials]) -> Partials:
        """For as many rows as there are lanes, lane k holds the lanes of row k combined.

        That takes three instructions a row, where `across` takes two for each halving.
        """
        width = len(rows)

        def every_other(left: Partials, right: Partials, first: int) -> Partials:
            return [a.shuffled(range(first, 2 * width, 2), b) for a, b in zip(left, right)]

        while len(rows) > 1:
            rows = [
                self.combine(every_other(a, b, 0), every_other(a, b, 1))
                for a, b in zip(rows[::2], rows[1::2])
            ]
        return rows[0]
