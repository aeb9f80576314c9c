"""Batching the iterations of an independent loop, as `vmap` batches calls.

The counter is the one input that varies. A subscript that is linear in it becomes a slice. Shared
variables get no batch axis: a write changes a slice of one, and a sum adds the terms of all.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, cast

from xdsl.ir import SSAValue

from pir.analysis.integer_ranges import Linear, Ranges, evaluate
from pir.analysis.loop_dependence import (
    READS,
    Access,
    IndependentLoop,
    NotVectorisable,
    fits_of,
    positions_of,
    subscript_of,
)
from pir.batching.batcher import Batcher, Mask
from pir.batching.divergence import Divergence
from pir.core.building.operands import as_tensor
from pir.core.building.value import Tensor, Value
from pir.core.definition.op_def import safe_operands_of
from pir.core.ir.interfaces import IfLike
from pir.core.ir.types import tensor_type
from pir.core.operation import Op, ops_of, producer
from pir.dialects import pd_op
from pir.dialects.pd_op.indexing.fixed_size_slices import Window
from pir.dialects.pd_op.indexing.read_write import indices_of, selection_of
from pir.dialects.pd_op.indexing.subscript_encoding import fill
from pir.dialects.pd_op.shape.dynamic_shapes import size_of
from pir.dialects.pd_op.support.batching import Batched


def is_in_range(op: Op, ranges: Ranges) -> bool:
    """Whether a subscript is made of integers that are sure to fit, and of plain slices."""
    fits = fits_of(op, ranges)
    picked = sum(axis in fits for entry, axis in subscript_of(op) if isinstance(entry, SSAValue))
    return picked == len(indices_of(op)) and all(fit.is_inside for fit in fits.values())


def strided_axis(loop: IndependentLoop, op: Op, varying: Divergence) -> int | None:
    """The axis along which the iterations access evenly spaced elements, if nothing else varies."""
    indices = indices_of(op)
    if op.operands[0] in varying or (op.definition not in READS and op not in loop.writes):
        return None  # each iteration has an array of its own
    if sum(x in varying for x in indices) != 1 or any(tensor_type(x).ndim for x in indices):
        return None
    for axis, position in positions_of(op, loop.ranges).items():
        if [x for x in position.terms if x in varying] == [loop.counter]:
            return axis if loop.ranges.least(position) >= 0 else None
    return None


def factors_of(term: SSAValue, varying: Divergence) -> tuple[SSAValue, SSAValue] | None:
    """A scalar and a part of an array, if the sum of their products is a matrix product."""
    op = producer(term)
    if op is None or op.definition is not pd_op.multiply or not tensor_type(term).is_inexact:
        return None

    def is_read(x: SSAValue) -> bool:
        return (read := producer(x)) is not None and read.definition in READS

    for scalar, part in (op.operands, op.operands[::-1]):
        rank = tensor_type(part).ndim
        is_pair = scalar in varying and part in varying and not tensor_type(scalar).ndim
        if is_pair and is_read(part) and (rank == 1 or (not rank and is_read(scalar))):
            return scalar, part
    return None


class _Slice(NamedTuple):
    subscript: list[Any]
    #: The axis of the selected part along which the iterations lie, and whether backward.
    axis: int
    is_reversed: bool


class Iterations(Batcher):
    """Builds `count` iterations, from the one in which the counter is `first`."""

    def __init__(
        self, loop: IndependentLoop, varying: Divergence, first: Linear, count: Linear
    ) -> None:
        self.plan, self.first, self.count = loop, first, count
        counter, start = pd_op.iota(evaluate(count)), evaluate(first)
        if loop.step < 0 or first != Linear(0):
            counter = start + counter if loop.step > 0 else start - counter
        super().__init__(varying, {loop.counter: counter}, None, may_chunk=False)

    def __call__(self, starts: Mapping[SSAValue, Value]) -> list[Value]:
        """What becomes of these arguments of the body."""
        self.define(list(starts), list(starts.values()))
        self.run(ops_of(self.plan.loop.body)[:-1], ())
        nexts = (self.operand(x.next) for x in self.plan.loop.variables if x.arg in starts)
        return [x.value[-1] if x.varies else x.value for x in nexts]

    def run(self, ops: Sequence[Op], kept: Sequence[SSAValue]) -> None:
        super().run([op for op in ops if op not in self.plan.absorbed], kept)

    def sequentially(self, ops: Sequence[Op], kept: Sequence[SSAValue]) -> None:
        if ops:
            raise NotVectorisable

    def branch(self, op: Op) -> Sequence[Value]:
        """Under masks, the second side takes shared variables over from the first."""
        if op not in self.varying:
            return super().branch(op)
        holds, sides = self.as_mask(IfLike(op).condition), []
        for block, taking in zip(op.blocks, (holds, ~holds)):
            with self.under(Mask(self.among_active(taking), True)):
                sides.append(self.region(ops_of(block), op.results))
            for result, state in zip(op.results, sides[-1]):
                if result in self.plan.shared:
                    self.define([self.plan.states.before_branch[result]], [state])
        return self.select(~holds, sides[1], sides[0], op.results)

    def ordinary(self, op: Op) -> Any:
        if access := self.plan.writes.get(op):
            return self.write(access)
        if op.definition is pd_op.index and (part := self.as_slice(op)):
            return self.read(op, part)
        return super().ordinary(op)

    def as_slice(self, op: Op) -> _Slice | None:
        axis, is_safe = strided_axis(self.plan, op, self.varying), is_in_range(op, self.plan.ranges)
        if axis is None or (self.mask and not is_safe):
            return None
        counter, position = self.plan.counter, positions_of(op, self.plan.ranges)[axis]
        x, stride = self.cloner[op.operands[0]], position[counter] * self.plan.step
        copies = {x: Linear.of(self.cloner[x].ssa) for x in position.terms}
        start = position.substituted(copies | {counter: self.first})
        reach = (self.count - 1) * abs(stride)
        first, last = (start, start + reach) if stride > 0 else (start - reach, start)
        low = evaluate(first)
        subscript = list(fill(op.attrs["key"], [self.cloner[x] for x in indices_of(op)]))
        place = next(
            k for k, (x, a) in enumerate(subscript_of(op)) if a == axis and isinstance(x, SSAValue)
        )
        if not is_safe:  # a slice would shrink, so raise what the first iteration to fail would
            size, high = as_tensor(size_of(x, axis)), evaluate(last)
            failing = pd_op.clip(size, low, high) if stride == 1 else high
            subscript[place] = as_tensor(failing)
            pd_op.index.select(x, subscript)
        is_constant = isinstance(low, int) and is_safe
        if not (reach.terms or is_constant):
            subscript[place] = Window(as_tensor(low), reach.constant + 1, abs(stride))
        else:
            subscript[place] = slice(
                low, evaluate(last + 1), abs(stride) if abs(stride) > 1 else None
            )
        picked = sum(isinstance(x, int | Value) for x in subscript[:place])
        return _Slice(
            subscript, axis - picked + sum(x is None for x in subscript[:place]), stride < 0
        )

    def read(self, op: Op, part: _Slice) -> Tensor:
        found = pd_op.index.select(self.cloner[op.operands[0]], part.subscript)
        if part.axis:
            found = pd_op.transpose(found, sorted(range(found.ndim), key=part.axis.__ne__))
        return found[::-1] if part.is_reversed else found

    def write(self, access: Access) -> Tensor:
        op, given = access.op, cast(SSAValue, access.value)
        x = self.cloner[next(x for x in op.operands if x in self.plan.shared)]
        if "key" not in op.attributes:
            return op.definition(x, self.total(given))
        if not any(index in self.varying for index in indices_of(op)):
            total, indices = self.total(given), self.safe_indices(op)
            subscript = fill(op.attrs["key"], [index.value for index in indices])
            return pd_op.index_add.update(x, subscript, total if access.sign > 0 else -total)
        value = self.operand(given)
        if access.sign:  # adding -0.0 changes nothing, not even the sign of a zero
            signed = value if access.sign > 0 else value._replace(value=-value.value)
            value = self.masked(signed, -0.0)
        if part := self.as_slice(op):
            return self.write_slice(access, x, value, part)
        if not access.sign:
            raise NotVectorisable
        whole = Batched(x, False, self.batch)
        return pd_op.index_add.for_batch(whole, value, *self.safe_indices(op), key=op.attrs["key"])

    def write_slice(self, access: Access, x: Value, value: Batched, part: _Slice) -> Tensor:
        rank = len(selection_of(access.op).shape)
        rows = value.aligned(rank)
        if self.mask and not access.sign:
            active = Batched.of(self.mask.active).aligned(rank)
            rows = pd_op.where(active, rows, self.read(access.op, part))
        if rows.ndim <= rank:
            rows = pd_op.unsqueeze(rows, range(rank + 1 - rows.ndim)) if rows.ndim else rows
        elif part.is_reversed:
            rows = rows[::-1]
        if part.axis and rows.ndim:
            rows = pd_op.transpose(
                rows, [*range(1, part.axis + 1), 0, *range(part.axis + 1, rank + 1)]
            )
        return (pd_op.index_add if access.sign else pd_op.index_put).update(x, part.subscript, rows)

    def safe_indices(self, op: Op) -> list[Batched]:
        """With zeros for the iterations that do not get here."""
        indices = list(map(self.operand, indices_of(op)))
        if self.mask is None or is_in_range(op, self.plan.ranges):
            return indices
        if safe_operands_of(op) is None:
            raise NotVectorisable
        anyone = self.mask.active.any()
        return [
            self.masked(x, 0) if x.varies else x._replace(value=pd_op.where(anyone, x.value, 0))
            for x in indices
        ]

    def masked(self, x: Batched, otherwise: float) -> Batched:
        if self.mask is None:
            return x
        active, filler = Batched.of(self.mask.active), pd_op.full((), otherwise, x.value.dtype)
        return Batched.of(pd_op.where(active.aligned(x.ndim), x.stacked(), filler))

    def total(self, term: SSAValue) -> Tensor:
        if not self.mask and (factors := factors_of(term, self.varying)):
            return pd_op.matmul(*map(self.stacked, factors))
        terms = self.masked(self.operand(term), 0).stacked()
        return pd_op.sum(terms, 0, dtype=terms.dtype)
