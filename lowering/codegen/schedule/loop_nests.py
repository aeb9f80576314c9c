"""Loop fusion: stores and reductions over one shape share a loop nest.

for i: t[i] = exp(x[i])        for i:
for i: s += t[i]          ->       s += exp(x[i])       # a private t is never stored
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from itertools import combinations, pairwise
from typing import Any, NamedTuple

from pir.core.ir.types import working_dtype
from pir.lowering.codegen.llvm.affine import Position
from pir.lowering.codegen.llvm.vector import Vector
from pir.lowering.codegen.schedule.loop_order import LoopOrder
from pir.lowering.codegen.schedule.reductions import Combiner, Partials, Reducer
from pir.lowering.codegen.schedule.tasks import MAX_FUSED_OPS, Task
from pir.lowering.codegen.tensors.accesses import (
    SPLIT_POINT,
    Access,
    Footprint,
    Index,
    can_merge,
    long_axes,
)
from pir.lowering.codegen.tensors.arena import Arena, Buffer
from pir.lowering.codegen.tensors.sizes import Size, are_static, estimate
from pir.lowering.codegen.tensors.tensor import STORES_ARE_KNOWN, Formula, Memory, Tensor

_MAX_ACCESSES = 24  # in one loop; more would spill its pointers
_MAX_STATEMENTS = 64
_MAX_PARTIALS = 4096  # elements that each block may leave for a reduction across blocks
# A long reduction down wide rows takes a few at a time, which the prefetcher can follow.
_MIN_STREAMED_ROWS, _MIN_STREAMED_WIDTH, _ROWS_PER_STRIP, _STRIPS_PER_BLOCK = 512, 1024, 8, 16


class Statement(NamedTuple):
    """`target[i] = source[i]`, or with a `combiner` a reduction over the target's stride-0 axes."""

    target: Memory
    source: Tensor
    combiner: Combiner | None = None

    @classmethod
    def of(cls, target: Memory, source: Tensor, combiner: Combiner | None = None) -> Statement:
        """Drops the axes of size 1, so that equal loops have equal shapes."""
        shape = tuple(source.shape[axis] for axis in long_axes(source.shape)) or (1,)
        return cls(target.reshaped(shape), source.reshaped(shape), combiner)

    @property
    def reduced(self) -> tuple[int, ...]:
        strides = enumerate(self.target.strides)
        return tuple(axis for axis, stride in strides if not stride) if self.combiner else ()


class LoopNest(Task):
    def __init__(self, arena: Arena, first: Statement) -> None:
        self.fn, self.shape, self._arena = first.source.fn, first.source.shape, arena
        self.statements: list[Statement] = []
        self.reductions: list[Statement] = []
        self.accesses: dict[Access, None] = {}
        self.touched, self.written = {}, {}
        #: Buffers that it loads from before any store.
        self.read: set[Buffer] = set()
        self.reduced: tuple[int, ...] = ()
        #: Buffers whose contents no other code reads, so that they are never stored.
        self.private: set[Buffer] = set()
        self._partials: dict[Statement, Memory] = {}
        self._adds_to_partials = False
        self.add(first)

    def add(self, statement: Statement) -> None:
        stored = {each.target.access for each in self.statements}
        self.read.update(x.buffer for x in statement.source.accesses if x not in stored)
        self.statements.append(statement)
        self.ops += statement.source.depth
        if statement.combiner:
            self.reductions.append(statement)
        self.accesses |= dict.fromkeys([*statement.source.accesses, statement.target.access])
        self.touched |= dict.fromkeys([*statement.source.buffers, statement.target.buffer])
        self.written[statement.target.buffer] = None
        self.reduced = self.reduced or statement.reduced

    def try_fuse(self, other: Task) -> bool:
        """`other` is new, so if it is a loop nest it has one statement."""
        if not (isinstance(other, LoopNest) and self._can_fuse(*other.statements)):
            return False
        self.add(*other.statements)
        return True

    def _can_fuse(self, new: Statement) -> bool:
        """Whether every dependence between `new` and this nest stays within one iteration."""
        accesses = {*self.accesses, *new.source.accesses, new.target.access}
        if new.source.shape != self.shape or len(self.statements) >= _MAX_STATEMENTS:
            return False
        if len(accesses) > _MAX_ACCESSES or len({self.reduced, new.reduced} - {()}) > 1:
            return False
        if self.ops + new.source.depth > MAX_FUSED_OPS:
            return False
        totals = {each.target.buffer for each in self.reductions}
        if not totals.isdisjoint([*new.source.buffers, new.target.buffer]):
            return False
        if new.combiner and new.target.buffer in self.touched:
            return False
        written = {*self.written, new.target.buffer}
        return all(
            a.buffer is not b.buffer or a.is_disjoint_from(b, self.shape)
            for a, b in combinations((x for x in accesses if x.buffer in written), 2)
        )

    # As a task, once all of its statements are in.

    @cached_property
    def sizes(self) -> dict[int, Size]:
        """The loop sizes, outermost first. Collapsed axes are keyed by the last of them."""
        sizes = {0: self.shape[0]}
        for outer, inner in pairwise(range(len(self.shape))):
            merges = can_merge(self.accesses, self.shape, outer, inner)
            sizes[inner] = self.shape[inner] * (sizes.pop(outer) if merges else 1)
        first, kept = next(iter(sizes)), [axis for axis in sizes if axis not in self.reduced]
        totals = math.prod(estimate(sizes[k]) for k in kept)
        is_poor = estimate(sizes[first]) < 64 or totals > _MAX_PARTIALS
        if first in self.reduced and kept and is_poor and not self._is_streamed(sizes):
            return {kept[0]: sizes[kept[0]], **sizes}
        return sizes

    def _is_streamed(self, sizes: Mapping[int, Size]) -> bool:
        if len(sizes) != 2:
            return False
        (outer, rows), (inner, width) = sizes.items()
        steps = {x.strides[inner] for x in self.accesses if x.strides}
        is_wide = are_static(width) and width >= _MIN_STREAMED_WIDTH
        is_large = is_wide and estimate(rows) >= _MIN_STREAMED_ROWS
        return is_large and outer in self.reduced and inner not in self.reduced and steps <= {0, 1}

    @property
    def _leading(self) -> int:
        return next(iter(self.sizes))

    def reducer(self) -> Reducer:
        dtypes = [working_dtype(each.source.dtype) for each in self.reductions]
        return Reducer(
            self.fn, [each.combiner for each in self.reductions if each.combiner], dtypes
        )

    def stored(self) -> Iterable[Buffer]:
        return (buffer for buffer in self.touched if buffer not in self.private)

    def close(self, private: set[Buffer]) -> None:
        totals = {each.target.buffer for each in self.reductions}
        self.private = private - totals - self.read
        self.rows, *inner = self.sizes.values()
        self.iterations = math.prod(self.shape)
        itemsize = max(4, *(each.source.dtype.itemsize for each in self.statements))
        self.row_bytes = math.prod(map(estimate, inner)) * itemsize
        if len(self.sizes) > 1:
            steps = ([a.strides[k] for k in self.sizes] for a in self.accesses if a.strides)
            rows_are_lanes = any(first == 1 and any(others) for first, *others in steps)
            if rows_are_lanes or self._leading in self.reduced:
                self.min_rows = 64 if rows_are_lanes and self.reduced else 32
        if self._is_streamed(self.sizes):
            self.strip_rows, self.min_rows = _ROWS_PER_STRIP, _ROWS_PER_STRIP * _STRIPS_PER_BLOCK
        splits = (
            x.strides for x in self.accesses if x.buffer is SPLIT_POINT and are_static(self.rows)
        )
        if len(self.sizes) == 1 and any(splits):  # split points must be at constant offsets
            self.min_rows = self.rows

    def footprints(self) -> Iterable[tuple[Buffer, Footprint | None]]:
        shape = tuple(self.sizes.values())
        for buffer, strides, offset, _ in (access for access in self.accesses if access.is_memory):
            in_order = [strides[k] for k in self.sizes] if strides else None
            yield buffer, Footprint.of(in_order, shape, offset) if in_order else None

    def prepare(self, blocks: Size) -> None:
        """Where blocks cut a reduced axis, each leaves a partial result."""
        if blocks != 1 and self._leading in self.reduced:
            shape = (blocks, *(1 if k in self.reduced else n for k, n in enumerate(self.shape)))
            for statement in self.reductions:
                dtype = working_dtype(statement.source.dtype)
                buffer = self._arena.reserve(shape, dtype)
                buffer.touch(self.fn)
                self._partials[statement] = Memory(self.fn, shape, dtype, buffer)

    def begin_strips(self, block: Position) -> None:
        self._adds_to_partials = True
        for partials, identity in zip(self._partials.values(), self.reducer().identities()):
            row = partials.view(partials.shape[1:], lambda index: (block, *index))
            self._fill(row, identity)

    def _fill(self, target: Memory, value: Vector) -> None:
        source = Formula(self.fn, target.shape, target.dtype, lambda index: value, ())
        LoopNest(self._arena, Statement.of(target, source)).emit_whole()

    def finish(self) -> None:
        for (target, _, combiner), partials in self._partials.items():
            broadcast = target.view(partials.shape, lambda index: index[1:])
            LoopNest(self._arena, Statement.of(broadcast, partials, combiner)).emit_whole()

    def emit_whole(self) -> None:
        self.emit(0, self.sizes[self._leading], 0)

    def emit(self, start: Position, count: Size, block: Position) -> None:
        leading, rank = self._leading, len(self.shape)
        invariants = dict(self._invariants())

        def placed(index: Index) -> Index:
            return [
                position + start if k == leading else position for k, position in enumerate(index)
            ]

        def visit(
            index: Index,
            loaded: Mapping[Access, Vector] = {},
            redirected: Mapping[Access, tuple[Memory, Index]] = {},
        ) -> Partials:
            index = placed(index)
            known = {self.memory(access).key(index): lanes for access, lanes in loaded.items()}
            return self.visit(index, invariants | known, redirected)

        def store_totals(index: Index, totals: Partials) -> None:
            if self._adds_to_partials and self._partials:
                so_far = [x.load([block, *index]) for x in self._partials.values()]
                totals = self.reducer().combine(so_far, totals)
            for statement, total in zip(self.reductions, totals):
                if statement in self._partials:
                    self._partials[statement].store([block, *index], total)
                else:
                    statement.target.store(placed(index), total)

        origin = placed([0] * rank)
        LoopOrder(self, {**self.sizes, leading: count}, origin, visit, store_totals).emit()

    def visit(
        self,
        index: Index,
        known: Mapping[Any, object] = {},
        redirected: Mapping[Access, tuple[Memory, Index]] = {},
    ) -> Partials:
        """Make the stores at `index`, and give the terms of the reductions there."""
        fn, terms, work_before = self.fn, [], self.fn.work
        with fn.isolated({STORES_ARE_KNOWN: True, **known}):
            for target, source, combiner in self.statements:
                element = source.load(index)
                if combiner:
                    terms.append(element.astype(working_dtype(source.dtype)))
                    continue
                fn.known[target.key(index)] = element = element.astype(target.dtype)
                if target.buffer not in self.private:
                    memory, place = redirected.get(target.access, (target, index))
                    memory.store(place, element)
        self.work_per_iteration = (fn.work - work_before + len(terms)) / fn.width
        assert not any(x.is_used for x in self.private), "a load from memory that is never stored"
        return terms

    def memory(self, access: Access) -> Memory:
        assert access.dtype is not None
        return Memory(
            self.fn, self.shape, access.dtype, access.buffer, access.strides, access.offset
        )

    def _invariants(self) -> Iterator[tuple[object, object]]:
        """Loop-invariant loads, which are hoisted."""
        for access in self.accesses:
            is_fixed = access.is_memory and access.strides and not any(access.strides)
            if is_fixed and access.buffer not in self.written:
                yield self.memory(access).key(()), self.memory(access).load(())
