"""Stores and reductions over one shape that share a loop nest, element by element."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from itertools import combinations, pairwise
from typing import Any, NamedTuple

from pir.core.ir.types import working_dtype
from pir.lowering.codegen.llvm.affine import Position
from pir.lowering.codegen.llvm.vector import Vector
from pir.lowering.codegen.schedule.loop_order import Traversal
from pir.lowering.codegen.schedule.reductions import Fold, Partials
from pir.lowering.codegen.schedule.tasks import Task
from pir.lowering.codegen.tensors.accesses import (
    SEAM,
    Access,
    Footprint,
    Index,
    can_merge,
    long_axes,
)
from pir.lowering.codegen.tensors.arena import Arena, Buffer
from pir.lowering.codegen.tensors.tensor import STORES_ARE_KNOWN, Memory, Tensor

_MOST_ACCESSES = 24  # in one loop; more would spill its pointers
_MOST_STATEMENTS = 64
_MOST_PARTIALS = 4096  # elements that each block may leave for a reduction across blocks


class Statement(NamedTuple):
    """`target[i] = source[i]`; with a `fold`, over the axes along which `target` does not move."""

    target: Memory
    source: Tensor
    fold: Fold | None = None

    @classmethod
    def of(cls, target: Memory, source: Tensor, fold: Fold | None = None) -> Statement:
        """Without axes of size 1, which would tell equal loops apart."""
        shape = tuple(source.shape[axis] for axis in long_axes(source.shape)) or (1,)
        return cls(target.reshaped(shape), source.reshaped(shape), fold)

    @property
    def reduced(self) -> tuple[int, ...]:
        strides = enumerate(self.target.strides)
        return tuple(axis for axis, stride in strides if not stride) if self.fold else ()


class Sweep(Task):
    def __init__(self, arena: Arena, first: Statement) -> None:
        self.fn, self.shape, self._arena = first.source.fn, first.source.shape, arena
        self.statements: list[Statement] = []
        self.accesses: dict[Access, None] = {}
        self.touched, self.written = {}, {}
        #: Buffers that it loads from ahead of any store.
        self.read: set[Buffer] = set()
        self.reduced: tuple[int, ...] = ()
        #: Buffers whose contents no other code reads, so that they are never stored.
        self.private: set[Buffer] = set()
        self._partials: dict[Statement, Memory] = {}
        self.add(first)

    def add(self, statement: Statement) -> None:
        stored = {each.target.access for each in self.statements}
        self.read.update(x.buffer for x in statement.source.accesses if x not in stored)
        self.statements.append(statement)
        self.accesses |= dict.fromkeys([*statement.source.accesses, statement.target.access])
        self.touched |= dict.fromkeys([*statement.source.buffers, statement.target.buffer])
        self.written[statement.target.buffer] = None
        self.reduced = self.reduced or statement.reduced

    def accepts(self, new: Statement) -> bool:
        """Whether `new` meets what is written here only at the very element being visited."""
        accesses = {*self.accesses, *new.source.accesses, new.target.access}
        if new.source.shape != self.shape or len(self.statements) >= _MOST_STATEMENTS:
            return False
        if len(accesses) > _MOST_ACCESSES or len({self.reduced, new.reduced} - {()}) > 1:
            return False
        totals = {each.target.buffer for each in self.statements if each.fold}
        if not totals.isdisjoint([*new.source.buffers, new.target.buffer]):
            return False
        if new.fold and new.target.buffer in self.touched:
            return False
        written = {*self.written, new.target.buffer}
        return all(
            a.buffer is not b.buffer or a.is_apart_from(b, self.shape)
            for a, b in combinations((x for x in accesses if x.buffer in written), 2)
        )

    # As a task, once all of its statements are in.

    @cached_property
    def sizes(self) -> dict[int, int]:
        """The loops, outermost first. Axes that can be walked as one go by the last of them."""
        sizes = {0: self.shape[0]}
        for outer, inner in pairwise(range(len(self.shape))):
            merges = can_merge(self.accesses, self.shape, outer, inner)
            sizes[inner] = self.shape[inner] * (sizes.pop(outer) if merges else 1)
        first, kept = next(iter(sizes)), [axis for axis in sizes if axis not in self.reduced]
        if (
            first in self.reduced
            and kept
            and (sizes[first] < 64 or math.prod(sizes[k] for k in kept) > _MOST_PARTIALS)
        ):
            return {kept[0]: sizes[kept[0]], **sizes}
        return sizes

    @property
    def _leading(self) -> int:
        return next(iter(self.sizes))

    def stored(self) -> Iterable[Buffer]:
        return (buffer for buffer in self.touched if buffer not in self.private)

    def close(self, private: set[Buffer]) -> None:
        totals = {each.target.buffer for each in self.statements if each.fold}
        self.private = private - totals - self.read
        self.rows, elements = self.sizes[self._leading], math.prod(self.shape)
        self.row_bytes = (
            elements // self.rows * max(4, *(s.source.dtype.itemsize for s in self.statements))
        )
        if len(self.sizes) > 1:
            steps = ([a.strides[k] for k in self.sizes] for a in self.accesses if a.strides)
            rows_are_lanes = any(first == 1 and any(others) for first, *others in steps)
            if rows_are_lanes or self._leading in self.reduced:
                self.least_rows = 64 if rows_are_lanes and self.reduced else 32
        seams = (access.strides for access in self.accesses if access.buffer is SEAM)
        if len(self.sizes) == 1 and any(seams):  # the vectors must know where the seams are
            self.least_rows = self.rows

    def footprints(self) -> Iterable[tuple[Buffer, Footprint | None]]:
        shape = tuple(self.sizes.values())
        for buffer, strides, offset, _ in (access for access in self.accesses if access.is_memory):
            in_order = [strides[k] for k in self.sizes] if strides else None
            yield buffer, Footprint.of(in_order, shape, offset) if in_order else None

    def prepare(self, blocks: int) -> None:
        """Where blocks cut a reduced axis, each leaves a partial result."""
        if blocks > 1 and self._leading in self.reduced:
            shape = (blocks, *(1 if k in self.reduced else n for k, n in enumerate(self.shape)))
            for statement in (each for each in self.statements if each.fold):
                dtype = working_dtype(statement.source.dtype)
                buffer = self._arena.reserve(shape, dtype)
                buffer.touch(self.fn)
                self._partials[statement] = Memory(self.fn, shape, dtype, buffer)

    def finish(self) -> None:
        for (target, _, fold), partials in self._partials.items():
            spread = target.view(partials.shape, lambda index: index[1:])
            Sweep(self._arena, Statement.of(spread, partials, fold)).emit_whole()

    def emit_whole(self) -> None:
        self.emit(0, self.sizes[self._leading], 0)

    def emit(self, start: Position, count: int, block: Position) -> None:
        leading, rank = self._leading, len(self.shape)
        reductions = [statement for statement in self.statements if statement.fold]
        scalars = dict(self._scalars())

        def placed(index: Index) -> Index:
            return [
                position + start if k == leading else position for k, position in enumerate(index)
            ]

        def visit(
            index: Index,
            loaded: Mapping[Access, Vector] = {},
            rooms: Mapping[Access, tuple[Memory, Index]] = {},
        ) -> Partials:
            index = placed(index)
            known = {self.memory(access).key(index): lanes for access, lanes in loaded.items()}
            return self.visit(index, scalars | known, rooms)

        def keep(index: Index, totals: Partials) -> None:
            for statement, total in zip(reductions, totals):
                if statement in self._partials:
                    self._partials[statement].store([block, *index], total)
                else:
                    statement.target.store(placed(index), total)

        moved = [a for a in self.accesses if a.buffer not in self.private]
        origin = placed([0] * rank)
        Traversal(self, {**self.sizes, leading: count}, moved, origin, visit, keep).emit()

    def visit(
        self,
        index: Index,
        known: Mapping[Any, object] = {},
        rooms: Mapping[Access, tuple[Memory, Index]] = {},
    ) -> Partials:
        """Make the stores at `index`, and give the terms of the reductions there."""
        fn, terms = self.fn, []
        with fn.aside({STORES_ARE_KNOWN: True, **known}):
            for target, source, fold in self.statements:
                element = source.load(index)
                if fold:
                    terms.append(element.astype(working_dtype(source.dtype)))
                    continue
                fn.known[target.key(index)] = element = element.astype(target.dtype)
                if target.buffer not in self.private:
                    memory, place = rooms.get(target.access, (target, index))
                    memory.store(place, element)
        assert not any(x.is_used for x in self.private), "a load from memory that is never stored"
        return terms

    def memory(self, access: Access) -> Memory:
        assert access.dtype is not None
        return Memory(
            self.fn, self.shape, access.dtype, access.buffer, access.strides, access.offset
        )

    def _scalars(self) -> Iterator[tuple[object, object]]:
        """What is the same for every element is loaded once."""
        for access in self.accesses:
            is_fixed = access.is_memory and access.strides and not any(access.strides)
            if is_fixed and access.buffer not in self.written:
                yield self.memory(access).key(()), self.memory(access).load(())
