"""Thread mapping: spreads a loop nest over a grid of threads that never synchronise.

Each thread computes one element, or reduces a few. A further launch reduces the partial results.
So sums are accurate and repeatable, in whatever order the threads run.

    for i in range(8):                  thread (i, t) of 8 x 2:
        for j in range(64):        ->       partial[i, t] = sum of x[i, t::2]
            out[i] += x[i, j]           thread i of 8, in the next launch:
                                            out[i] = sum of partial[i, :]
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping

from pir.core.ir.types import working_dtype
from pir.core.support.integer_math import blocks_in
from pir.lowering.codegen.emitter import Emitter
from pir.lowering.codegen.llvm.affine import Affine, Position, as_vector
from pir.lowering.codegen.llvm.vector import Variable, Vector
from pir.lowering.codegen.schedule.loop_nests import LoopNest, Statement
from pir.lowering.codegen.schedule.reductions import Partials
from pir.lowering.codegen.tensors import loops
from pir.lowering.codegen.tensors.accesses import Index

# A thread reduces four chains of eight terms. One chain of 32 would be less accurate than NumPy.
_CHAINS, _MAX_TERMS = 4, 32


class Grid:
    def __init__(self, g: Emitter, nest: LoopNest) -> None:
        self._g, self._nest = g, nest
        sizes = sorted(nest.sizes.items())
        self._reduced = {axis: size for axis, size in sizes if axis in nest.reduced}
        kept = {axis: size for axis, size in sizes if axis not in nest.reduced}
        self._terms = math.prod(self._reduced.values())
        #: The threads that share one result. They lie along one of the reduced axes.
        self._parts, self._axis = blocks_in(self._terms, _MAX_TERMS), max(self._reduced, default=-1)
        parts = {self._axis: self._parts} if self._reduced else {}
        # In the order of the axes, so that neighbouring threads read neighbouring elements.
        self._layout = dict(sorted((kept | parts).items()))
        self.threads = math.prod(self._layout.values())
        shape = tuple(self._layout.values())
        unfinished = nest.reductions if self._parts > 1 else []
        self._partials = [g.scratch(shape, working_dtype(x.source.dtype)) for x in unfinished]
        totals = {statement.target.buffer for statement in unfinished}
        self.buffers = [x for x in nest.stored() if x not in totals]
        self.buffers += [partial.buffer for partial in self._partials]

    def next_stage(self) -> LoopNest | None:
        """The loop nest that reduces the partial results, if this leaves any."""
        if not self._partials:
            return None
        first, *others = (
            Statement.of(target.view(partial.shape, self._nest_index), partial, combiner)
            for (target, _, combiner), partial in zip(self._nest.reductions, self._partials)
        )
        nest = LoopNest(self._g.arena, first)
        for statement in others:
            nest.add(statement)
        return nest

    def _nest_index(self, places: Index) -> Index:
        positions = dict(zip(self._layout, places))
        return [positions.get(axis, 0) for axis in range(len(self._nest.shape))]

    def emit(self, thread: Vector) -> None:
        places = list(_unravelled(thread, self._layout).values())
        index = self._nest_index(places)
        if not self._nest.reductions:
            self._nest.visit(index)
            return
        totals = self._reduce(index)
        for partial, total in zip(self._partials, totals):
            partial.store(places, total)
        for statement, total in zip(self._nest.reductions, () if self._partials else totals):
            statement.target.store(index, total)

    def _reduce(self, index: Index) -> Partials:
        fn, reducer, stride = self._g.fn, self._nest.reducer(), _CHAINS * self._parts

        def total(
            first: Position, stop: int, step: int, term: Callable[[Position], Partials]
        ) -> Partials:
            totals = list(map(Variable, reducer.identities()))

            def add(position: Position) -> None:
                terms = term(position)
                for each, new in zip(totals, reducer.combine([x.get() for x in totals], terms)):
                    each.set(new)

            loops.loop(fn, first, stop, add, step)
            return [each.get() for each in totals]

        def element(position: Position) -> Partials:
            within = _unravelled(as_vector(fn, position), self._reduced)
            return self._nest.visit([within.get(k, place) for k, place in enumerate(index)])

        def chain(first: Position) -> Partials:
            return total(first, self._terms, stride, element)

        return total(index[self._axis], min(stride, self._terms), self._parts, chain)


def _unravelled(number: Vector, sizes: Mapping[int, int]) -> dict[int, Position]:
    """The row-major position of an element, by axis. A GPU divides 32 bits much faster than 64."""
    number = number.astype("int32" if math.prod(sizes.values()) < 2**31 else "int64")
    positions: dict[int, Position] = {}
    outermost, *inner = sizes
    for axis in reversed(inner):
        positions[axis] = Affine.of(number.like(f"urem {number}, {sizes[axis]}"))
        number = number.like(f"udiv {number}, {sizes[axis]}")
    positions[outermost] = Affine.of(number)
    return {axis: positions[axis] for axis in sizes}
