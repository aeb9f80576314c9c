"""Running ops whether or not their branch is taken, or their trip comes, with no harm done."""

from __future__ import annotations

from collections.abc import Sequence
from typing import cast

from xdsl.ir import Block

from pir.core.builder import Builder, derived_from
from pir.core.copying import Copier
from pir.core.operation import Op, ancestors, move_before, ops_of, replace, terminator, users, walk
from pir.core.types import TensorType, tensor_type
from pir.core.value import Tensor, Value, handles
from pir.dialects import cf, pd_op
from pir.lowering.cuda.placement import read_on_host
from pir.lowering.cuda.unrolling import (
    MOST_UNROLLED,
    outermost_loops,
    trips_of,
    unroll,
    unrolled_length,
)
from pir.transforms.constants import splat_of
from pir.transforms.idling import idle_operands

_MOST_UNROLLED_IN_BRANCH = 64  # ops
_MOST_WASTED = 1 << 20  # elements; on more, an op that runs for nothing costs more than a wait


def can_guard(op: Op) -> bool:
    """Whether `guard` makes `op` harmless. An update would no longer be in place."""
    definition = op.definition
    if op.regions or definition.has_effect or not definition.is_built_in or read_on_host(op):
        return False
    is_static = all(tensor_type(x).is_static for x in (*op.operands, *op.results))
    return (
        is_static
        and idle_operands(op) is not None
        and (is_little_work(op) or not definition.is_update)
    )


def is_little_work(op: Op) -> bool:
    reads_all = not (op.definition.is_view or op.definition is pd_op.index)
    kinds = (*op.result_types, *(op.operand_types if reads_all else ()))
    return all(kind.size <= _MOST_WASTED for kind in kinds if isinstance(kind, TensorType))


def guard(ops: Sequence[Op], holds: Value) -> None:
    """Unless `holds`, none of `ops` raises, and their results mean nothing."""
    for op in ops:
        with Builder.before(op), derived_from(op):
            for k, idle in (idle_operands(op) or {}).items():
                op.operands[k] = pd_op.where(holds, Value.of(op.operands[k]), idle()).ssa


def truth_of(cond: Value) -> Tensor:
    return cond.all() if cond.ndim else cond


def can_flatten(region: Op) -> bool:
    """Whether it is a branch that may run both arms, or a counted loop short enough to unroll."""

    def can_run_anyway(op: Op) -> bool:
        if op.regions:
            is_static = all(tensor_type(x).is_static for x in op.results)
            return is_static and is_little_work(op) and tensor_type(op.operands[0]).size == 1
        if op.definition is cf.tuple_push:
            return _may_hold_void_entries(cf.stack_of(op))
        is_harmless = op.definition.is_terminator or op.definition is cf.stack_size
        return is_harmless or (can_guard(op) and is_little_work(op))

    if not (region.regions and all(map(can_run_anyway, walk([region])))):
        return False
    # What is in a branch may run for nothing on every trip, and not just after the last.
    always_runs = region.definition.is_loop and next(ancestors(region)).definition.is_loop
    most = MOST_UNROLLED if always_runs else _MOST_UNROLLED_IN_BRANCH
    return sum(map(unrolled_length, outermost_loops(region))) <= most


def _may_hold_void_entries(stack: Op) -> bool:
    """The size of an inner loop's tape only marks where a run of it began, and none is empty."""
    is_tape = "mirrored" in stack.attributes
    return all(is_tape and op.definition is cf.stack_size for op in users(stack.results[0]))


class Flattener:
    """Replaces a branch by both of its arms and a `where`, and a counted loop by its trips.

    An arm that is not taken still pushes. A second stack says which entries are void, and the
    pops skip those.
    """

    def __init__(self) -> None:
        #: The stacks that have such a second one, and those that are one.
        self._marked: set[Op] = set()
        self._marks: set[Op] = set()

    def flatten(self, region: Op) -> None:
        if not region.definition.is_loop:
            return self._select(region)
        trips = cast(int, trips_of(region))
        for op in (op for op in ops_of(region.blocks[0]) if op.regions):
            self.flatten(op)
        unroll(region, trips)

    def _select(self, branch: Op) -> None:
        with Builder.before(branch), derived_from(branch):
            holds = truth_of(Value.of(branch.operands[0]))
            fails = ~holds
            self._lift(branch.blocks[0], branch, holds, fails)
            self._lift(branch.blocks[1], branch, fails, holds)
            pairs = zip(*(handles(terminator(block).operands) for block in branch.blocks))
            replace(branch, [(a if a is b else pd_op.where(holds, a, b)).ssa for a, b in pairs])

    def _lift(self, arm: Block, branch: Op, is_taken: Value, is_void: Value) -> None:
        for op in (op for op in ops_of(arm) if op.regions):
            self.flatten(op)
        for push in (op for op in ops_of(arm) if op.definition is cf.tuple_push):
            self._add_marks(cf.stack_of(push))
        for op in ops_of(arm)[:-1]:
            move_before(op, branch)
            guard([op], is_taken)
            if op.definition is cf.tuple_push and cf.stack_of(op) in self._marks:
                mark = op.operands[1]
                with Builder.before(op):
                    mark = (Value.of(mark) | is_void if splat_of(mark) is None else is_void).ssa
                op.operands[1] = mark

    def _add_marks(self, stack: Op) -> None:
        if stack in self._marked or stack in self._marks:
            return
        with Builder.before(stack):
            marks = cf.stack_create(**stack.attrs)
        self._marked.add(stack)
        self._marks.add(marks.stack.op)
        for push in cf.pushes(stack):
            with Builder.before(push):
                cf.tuple_push(marks.inlet, [False])
        for pop in cf.pops(stack):
            with Builder.before(pop), derived_from(pop):
                skipping = pd_op.while_(cf.tuple_pop(marks.outlet)[0], [])
                with Builder(skipping.body):
                    Copier().copy([pop])
                    cf.yield_(cf.tuple_pop(marks.outlet))
