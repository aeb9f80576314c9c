"""Dependence analysis: whether a counted loop may run op by op, each for all iterations at once.

    for i in range(1, n):                       for i in range(1, n):
        y[i] = x[i - 1]; s += x[i]    may;          x[i] = x[i - 1]     may not.

A loop variable that iterations pass on is *shared*. Only subscripts and sums may touch it, and two
of those must never meet at one element in the wrong order.
"""

from __future__ import annotations

from itertools import combinations_with_replacement
from typing import Any, NamedTuple, cast

from xdsl.ir import SSAValue

from pir.analysis.integer_ranges import Linear, Ranges, is_integer_scalar
from pir.analysis.loop_states import Forked, LoopStates, adds_onto
from pir.core.building.value import Value
from pir.core.ir.interfaces import LoopLike
from pir.core.ir.types import tensor_type
from pir.core.operation import (
    Op,
    ancestors,
    defined_by,
    producer,
    walk,
)
from pir.dialects import pd_op
from pir.dialects.pd_op.indexing.read_write import indices_of
from pir.dialects.pd_op.indexing.subscript_encoding import fill, with_axes
from pir.dialects.pd_op.support.constant_analysis import constant_of

READS = pd_op.index, pd_op.slice
_MAX_ACCESSES = 64  # of one variable, since each pair is tested


class NotVectorisable(Exception):
    """The loop stays as it is."""


class Access(NamedTuple):
    """An op that touches a shared variable. A write puts `value` there, or adds `sign * value`."""

    op: Op
    value: SSAValue | None = None
    sign: int = 0


def subscript_of(op: Op) -> list[tuple[Any, int]]:
    """Each entry, with SSA values for its operands, and its axis. A plain sum has none."""
    if "key" not in op.attributes:
        return []
    subscript = fill(op.attrs["key"], indices_of(op))
    return list(with_axes(subscript, tensor_type(op.operands[0]).ndim))


def positions_of(op: Op, ranges: Ranges) -> dict[int, Linear]:
    """For each axis that a single integer subscripts, that integer."""
    return {
        axis: Linear(entry) if isinstance(entry, int) else ranges.form(entry)
        for entry, axis in subscript_of(op)
        if isinstance(entry, int) or (isinstance(entry, SSAValue) and is_integer_scalar(entry))
    }


class Fit(NamedTuple):
    """What is sure of an integer subscript."""

    is_inside: bool = False
    is_from_front: bool = False


def fits_of(op: Op, ranges: Ranges) -> dict[int, Fit]:
    """For the same axes as `positions_of`."""

    def fit(axis: int, position: Linear) -> Fit:
        size, is_from_front = ranges.size(op.operands[0], axis), ranges.least(position) >= 0
        if size is None or ranges.least(size - position) < 1:
            return Fit(False, is_from_front)
        return Fit(is_from_front or ranges.least(size + position) >= 0, is_from_front)

    return {axis: fit(axis, position) for axis, position in positions_of(op, ranges).items()}


class IndependentLoop:
    """Raises `NotVectorisable` unless `op` makes `count` iterations that are independent."""

    def __init__(self, op: Op, ranges: Ranges) -> None:
        self.op, self.loop, self.ranges = op, LoopLike(op), ranges
        if (counted := ranges.counter(op)) is None:
            raise NotVectorisable
        self.counter, self.step, self.count = counted
        passed_on = [x for x in self.loop.body.args if x is not self.counter and _is_read(x)]
        try:
            self.states = LoopStates(op, passed_on)
        except Forked:
            raise NotVectorisable from None
        self.shared = self.states.variable_of
        #: The ops that change a shared variable, and the reads and sums that are part of those.
        self.writes: dict[Op, Access] = {}
        self.absorbed: set[Op] = set()
        self.changing = changing_values(op)
        for uses in self.states.uses.values():
            accesses = list(map(self._access, uses))
            accesses = [x for x in accesses if x.op not in self.absorbed]
            self.writes |= {x.op: x for x in accesses if x.value is not None}
            pairs = combinations_with_replacement(accesses, 2)
            if len(accesses) > _MAX_ACCESSES or not all(self._may_reorder(*x) for x in pairs):
                raise NotVectorisable

    def _access(self, op: Op) -> Access:
        state = next(x for x in op.inputs if x in self.shared)
        if adds_onto(state, op):
            return _sum_onto(state, op)
        if op.definition in READS and op.operands[0] is state:
            return Access(op)
        if op.definition is pd_op.index_add and op.operands[0] is state:
            return Access(op, op.operands[1], 1)
        if op.definition is pd_op.index_put and op.operands[0] is state:
            return self._augmented_assignment(op) or Access(op, op.operands[1])
        raise NotVectorisable

    def _augmented_assignment(self, put: Op) -> Access | None:
        """`x[i] = x[i] + v`, as one access."""
        (state, total, *_), adding = put.operands, producer(put.operands[1])
        if adding is None or total.get_user_of_unique_use() is not put:
            return None
        for old in adding.operands:
            if (
                adds_onto(old, adding)
                and (read := producer(old))
                and read.definition in READS
                and read.parent is put.parent
                and old.get_user_of_unique_use() is adding
                and (read.operands[0], read.attrs) == (state, put.attrs)
                and all(map(self._are_equal, indices_of(read), indices_of(put)))
            ):
                self.absorbed |= {read, adding}
                return _sum_onto(old, adding)._replace(op=put)
        return None

    def _are_equal(self, x: SSAValue, y: SSAValue) -> bool:
        """False for index arrays, whose repeated elements `+=` adds only once."""
        form = self.ranges.form
        return is_integer_scalar(x) and is_integer_scalar(y) and form(x) == form(y)

    def _may_reorder(self, first: Access, second: Access) -> bool:
        """Whether all iterations may do `first` before any does `second`."""
        if (first.value is None and second.value is None) or (first.sign and second.sign):
            return True
        ours, theirs = (self._fixed_positions(x.op) for x in (first, second))
        is_repeated = not set(self._loops_around(first.op)).isdisjoint(
            self._loops_around(second.op)
        )
        return any(
            self._never_meet(ours[axis], theirs[axis])
            or self._meet_in_order(ours[axis], theirs[axis], is_repeated)
            for axis in ours.keys() & theirs.keys()
        )

    def _fixed_positions(self, op: Op) -> dict[int, Linear]:
        """Those that depend on the counter alone, and do not count from the end."""
        return {
            axis: position
            for axis, position in positions_of(op, self.ranges).items()
            if self.ranges.least(position) >= 0
            and all(x is self.counter or x not in self.changing for x in position.terms)
        }

    def _loops_around(self, op: Op) -> list[Op]:
        inner = (x for x in ancestors(op) if x is not self.op and self.op.is_ancestor(x))
        return [x for x in inner if x.implements(LoopLike)]

    def _never_meet(self, a: Linear, b: Linear) -> bool:
        if a[self.counter] and b[self.counter]:  # as odd and even elements
            gap = a - b
            return not gap.terms and gap.constant % a[self.counter] != 0
        low, high = self.ranges.interval(a - b)
        return low > 0 or high < 0

    def _meet_in_order(self, a: Linear, b: Linear, is_repeated: bool) -> bool:
        """Whether `b` reaches an element in the same iteration as `a`, or else in a later one."""
        stride, gap = a[self.counter] * self.step, a - b
        if not stride or gap[self.counter]:
            return False
        low, high = self.ranges.interval(gap * stride)
        return low == high == 0 or (low >= 0 and not is_repeated)


def _sum_onto(state: SSAValue, op: Op) -> Access:
    left, right = op.operands
    return Access(op, right if left is state else left, 1 if op.definition is pd_op.add else -1)


def _is_read(arg: SSAValue) -> bool:
    """False too if it only starts a variable that an inner loop is sure to overwrite."""

    def is_overwritten(op: Op, position: int) -> bool:
        if not (op.implements(LoopLike) and position and constant_of(Value.of(op.operands[0]))):
            return False
        return not _is_read(op.blocks[0].args[position - 1])

    return not all(is_overwritten(cast(Op, use.operation), use.index) for use in arg.uses)


def changing_values(loop: Op) -> set[SSAValue]:
    """Those that may differ from one iteration to the next."""
    changing = set[SSAValue](loop.blocks[0].args)
    for op in walk(loop.blocks[0]):
        if op.regions or op.definition.has_effect or not changing.isdisjoint(op.inputs):
            changing.update(defined_by(op))
    return changing
