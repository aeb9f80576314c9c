"""A sweep spread over threads, none of which ever waits for another.

Each thread visits one element, or folds a few. What is left to fold then goes to another launch.
So sums are accurate and repeatable, and a kernel means the same in whatever order its threads run.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping

from pir.dialects.pd_op.promotion import working_dtype
from pir.lowering.codegen import nests
from pir.lowering.codegen.accesses import Index
from pir.lowering.codegen.emitter import Emitter
from pir.lowering.codegen.index import Affine, Position, as_lanes
from pir.lowering.codegen.lanes import Lanes, Variable
from pir.lowering.codegen.reductions import Folder, Partials
from pir.lowering.codegen.sweeps import Statement, Sweep

# A thread folds four chains of eight terms. One chain of 32 would be less accurate than NumPy.
_CHAINS, _MOST_TERMS = 4, 32


class Grid:
    def __init__(self, g: Emitter, sweep: Sweep) -> None:
        self._g, self._sweep = g, sweep
        sizes = sorted(sweep.sizes.items())
        self._folded = {axis: size for axis, size in sizes if axis in sweep.reduced}
        kept = {axis: size for axis, size in sizes if axis not in sweep.reduced}
        self._terms = math.prod(self._folded.values())
        #: The threads that share one result. They lie along one of the folded axes.
        self._parts, self._axis = -(-self._terms // _MOST_TERMS), max(self._folded, default=-1)
        parts = {self._axis: self._parts} if self._folded else {}
        # In the order of the axes, so that neighbouring threads read neighbouring elements.
        self._layout = dict(sorted((kept | parts).items()))
        self.threads = math.prod(self._layout.values())
        self._folds = [statement for statement in sweep.statements if statement.fold]
        shape = tuple(self._layout.values())
        unfinished = self._folds if self._parts > 1 else []
        self._partials = [g.scratch(shape, working_dtype(x.source.dtype)) for x in unfinished]
        totals = {statement.target.buffer for statement in unfinished}
        self.buffers = [x for x in sweep.stored() if x not in totals]
        self.buffers += [partial.buffer for partial in self._partials]

    def rest(self) -> Sweep | None:
        """What folds the partial results, if this leaves any."""
        if not self._partials:
            return None
        first, *others = (
            Statement.of(target.view(partial.shape, self._in_sweep), partial, fold)
            for (target, _, fold), partial in zip(self._folds, self._partials)
        )
        sweep = Sweep(self._g.arena, first)
        for statement in others:
            sweep.add(statement)
        return sweep

    def _in_sweep(self, places: Index) -> Index:
        positions = dict(zip(self._layout, places))
        return [positions.get(axis, 0) for axis in range(len(self._sweep.shape))]

    def emit(self, thread: Lanes) -> None:
        places = list(_unravelled(thread, self._layout).values())
        index = self._in_sweep(places)
        if not self._folds:
            self._sweep.visit(index)
            return
        totals = self._fold(index)
        for partial, total in zip(self._partials, totals):
            partial.store(places, total)
        for statement, total in zip(self._folds, () if self._partials else totals):
            statement.target.store(index, total)

    def _fold(self, index: Index) -> Partials:
        fn, dtypes = self._g.fn, [working_dtype(each.source.dtype) for each in self._folds]
        folder = Folder(fn, [each.fold for each in self._folds if each.fold], dtypes)
        stride = _CHAINS * self._parts

        def total(
            first: Position, stop: int, step: int, term: Callable[[Position], Partials]
        ) -> Partials:
            totals = list(map(Variable, folder.identities()))

            def add(position: Position) -> None:
                terms = term(position)
                for each, new in zip(totals, folder.combine([x.get() for x in totals], terms)):
                    each.set(new)

            nests.loop(fn, first, stop, add, step)
            return [each.get() for each in totals]

        def element(position: Position) -> Partials:
            within = _unravelled(as_lanes(fn, position), self._folded)
            return self._sweep.visit([within.get(k, place) for k, place in enumerate(index)])

        def chain(first: Position) -> Partials:
            return total(first, self._terms, stride, element)

        return total(index[self._axis], min(stride, self._terms), self._parts, chain)


def _unravelled(number: Lanes, sizes: Mapping[int, int]) -> dict[int, Position]:
    """The row-major position of an element, by axis. A GPU divides 32 bits much faster than 64."""
    number = number.astype("int32" if math.prod(sizes.values()) < 2**31 else "int64")
    positions: dict[int, Position] = {}
    outermost, *inner = sizes
    for axis in reversed(inner):
        positions[axis] = Affine.of(number.like(f"urem {number}, {sizes[axis]}"))
        number = number.like(f"udiv {number}, {sizes[axis]}")
    positions[outermost] = Affine.of(number)
    return {axis: positions[axis] for axis in sizes}
