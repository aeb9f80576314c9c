"""One wait a trip, for a loop that makes several decisions on device data.

A decision is a value that Python must read: a condition, a size, or what it prints. All that follow
from the loop's variables are computed at the end of the trip before, and come to the host together
with the loop's condition. For that they leave the branches that they are in, and a branch that they
depend on runs both of its arms. So does a branch whose own condition cannot be known that early.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from xdsl.ir import Block, SSAValue

from pir.core.builder import Builder, derived_from
from pir.core.copying import Copier
from pir.core.operation import (
    Op,
    add_results,
    erase,
    loop_depth,
    ops_of,
    outer_values,
    producer,
    replace_uses,
    terminator,
    users,
    walk,
)
from pir.core.program import Program
from pir.core.types import TensorType, tensor_type
from pir.core.value import Value, handles
from pir.dialects import cf, pd_op
from pir.lowering.cuda.copies import checks_ahead_of, computing, copy_before, may_print
from pir.lowering.cuda.guards import (
    Flattener,
    can_flatten,
    can_guard,
    guard,
    is_little_work,
    truth_of,
)
from pir.lowering.cuda.placement import HOST, MOST_ON_HOST, Placement, host_readers
from pir.lowering.cuda.trip_tapes import deciders, has_trip_tape, skip_tapes
from pir.lowering.cuda.unrolling import outermost_loops, unroll_gradient
from pir.transforms.dce import dce
from pir.transforms.specialise import building_kernels


def read_ahead(program: Program) -> None:
    flattener = Flattener()
    with building_kernels():
        for depth in range(max(_loops_by_depth(program), default=-1), -1, -1):
            # A flat branch leaves its counters on the device, which may make more decisions.
            while (planner := _Planner(program, flattener)).gather(depth):
                skip_tapes(program)
                dce(program)
            for loop in _loops_by_depth(program)[depth]:
                planner.rotate(loop)
    dce(program)


def _loops_by_depth(program: Program) -> defaultdict[int, list[Op]]:
    by_depth: defaultdict[int, list[Op]] = defaultdict(list)
    for loop in (op for op in program.walk() if op.definition.is_loop):
        by_depth[loop_depth(loop)].append(loop)
    return by_depth


def _arms(block: Block) -> Iterator[tuple[Op, Block]]:
    """Those that a trip may run, inner ones first."""
    for branch in (op for op in ops_of(block) if op.definition is pd_op.if_):
        for arm in branch.blocks:
            yield from _arms(arm)
            yield branch, arm


def _takers_of_copy(decision: SSAValue) -> list[Op]:
    """A number serves any op from the host. An array would have to be uploaded again."""
    return users(decision) if tensor_type(decision).size == 1 else host_readers(decision)


class _Wait:
    """A wait in a block, and the ops after it that could run before it."""

    def __init__(self, through_branches: bool) -> None:
        self._through_branches, self._has_printed = through_branches, False
        self._movable: dict[Op, None] = {}
        self._stuck: set[Op] = set()
        self._behind_loops: set[Op] = set()
        self.decisions: list[SSAValue] = []
        self.passed: list[Op] = []

    def can_bring(self, x: SSAValue) -> bool:
        return producer(x) not in self._stuck

    def must_unroll_for(self, x: SSAValue) -> bool:
        return producer(x) in self._behind_loops

    def pass_by(self, op: Op) -> None:
        self._has_printed |= may_print(op)
        may_cut_off = self._has_printed and any(x.definition.can_raise(x) for x in walk([op]))
        can_move = can_guard(op) or (self._through_branches and can_flatten(op))
        if can_move and not may_cut_off and all(map(self.can_bring, read := outer_values([op]))):
            self._movable[op] = None
            if outermost_loops(op) or any(map(self.must_unroll_for, read)):
                self._behind_loops.add(op)
        else:
            self._stuck.add(op)
        self.passed.append(op)

    @property
    def work(self) -> list[Op]:
        """What must move for its decisions."""
        needed = computing(self.decisions, self._movable)
        needed |= checks_ahead_of(needed, self._movable)
        return [op for op in self._movable if op in needed]


class _Planner:
    def __init__(self, program: Program, flattener: Flattener) -> None:
        self._program, self._flattener = program, flattener
        self._placement, self._has_changed = Placement(program.block), False

    def gather(self, depth: int) -> bool:
        """Get decisions to where they can share a wait. Tells whether any op has moved."""
        for (body,) in (loop.blocks for loop in _loops_by_depth(self._program)[depth]):
            arms = list(_arms(body))
            if sum(len(self._decisions(x)) for x in (body, *(arm for _, arm in arms))) > 1:
                stacks = [op for op in walk(body) if op.definition is cf.stack_create]
                if sum(map(unroll_gradient, stacks)):
                    self._has_changed = True
                    continue  # with the places of the new values
                for branch, arm in arms:
                    self._flatten_obstacles(arm, follows_wait=True)
                    self._hoist(branch, arm)
                self._flatten_obstacles(body, follows_wait=self._waits_for_trips(body))
        return self._has_changed

    def _waits_for_trips(self, body: Block) -> bool:
        return not self._placement.is_on_host(terminator(body).operands[0])

    def _decisions(self, block: Block) -> list[SSAValue]:
        """What comes from a tape needs no wait: it was fetched when it was pushed."""
        made = (x for op in ops_of(block) if op.definition is not cf.tuple_pop for x in op.results)
        return [
            x
            for x in (*block.args, *made)
            if isinstance(x.type, TensorType) and 0 < x.type.size <= MOST_ON_HOST
            if not self._placement.is_on_host(x) and deciders(x)
        ]

    def _early(self, block: Block) -> _Wait:
        """With the decisions that can be made before `block` starts, but for a loop's next trip."""
        wait = _Wait(through_branches=False)
        for op in ops_of(block)[:-1]:
            wait.pass_by(op)
        inner = (x for x in self._decisions(block) if deciders(x) != [block.last_op])
        wait.decisions = list(filter(wait.can_bring, inner))
        return wait

    def _flatten_obstacles(self, block: Block, follows_wait: bool) -> None:
        """Those that keep a decision from the wait before it, or that alone need a late one."""
        due: defaultdict[Op, list[SSAValue]] = defaultdict(list)
        ops = ops_of(block)
        order = {inner: k for k, op in enumerate(ops) for inner in walk([op])}
        for x in self._decisions(block):
            due[ops[min(order[op] for op in deciders(x))]].append(x)
        waits, branches = [_Wait(through_branches=True)], []
        for op in ops[:-1]:
            for x in due[op]:
                is_late = not waits[-1].can_bring(x)
                # Flattening a late branch is less work than unrolling what it waits for.
                is_loopless = not any(map(outermost_loops, deciders(x)))
                is_dear = is_loopless and waits[-1].must_unroll_for(x)
                if (is_late or is_dear) and all(map(can_flatten, deciders(x))):
                    branches += deciders(x)
                elif is_late or not (follows_wait or waits[1:]):
                    # A tape holds its branch and that one's gradient in place, until it is flat.
                    suspects = [*waits[-1].passed, *deciders(x)] if is_late else []
                    branches += filter(has_trip_tape, filter(can_flatten, suspects))
                    waits.append(_Wait(through_branches=True))
                    waits[-1].decisions.append(x)
                else:
                    waits[-1].decisions.append(x)
            waits[-1].pass_by(op)
        if len(waits) > 2 and not follows_wait:  # the first may serve only light branches
            first = [op for x in waits[1].decisions for op in deciders(x)]
            branches += first if all(map(can_flatten, first)) else ()
        for branch in [*(op for wait in waits for op in wait.work if op.regions), *branches]:
            if branch.parent is not None:  # or it was in one that is flat by now
                self._flattener.flatten(branch)
                self._has_changed = True

    def _hoist(self, branch: Op, arm: Block) -> None:
        work = self._early(arm).work
        if not work or not all(map(is_little_work, work)):
            return
        with Builder.before(branch), derived_from(branch):
            holds = truth_of(Value.of(branch.operands[0]))
            is_taken, copier = holds if arm is branch.blocks[0] else ~holds, Copier()
            guard(copier.copy(work), is_taken)
        for op in self._on_device(work):
            for x in op.results:
                replace_uses(x, copier[x].ssa)
            erase(op)
            self._has_changed = True

    def _on_device(self, work: Sequence[Op]) -> list[Op]:
        """The others stay where they are as well, since a guard would take them off the host."""
        return [op for op in work if not self._placement.runs_on_host(op)]

    def rotate(self, loop: Op) -> None:
        (body,) = loop.blocks
        if not self._waits_for_trips(body) or not (early := self._early(body)).decisions:
            return
        decisions, work = early.decisions, early.work
        moved = dict.fromkeys(self._on_device(work))
        on_host = {x: _takers_of_copy(x) for x in decisions}
        results = (x for op in moved for x in op.results)
        kept = [x for x in results if set(users(x)).difference(moved, on_host.get(x, ()))]
        for edge in (loop, terminator(body)):
            cond, *values = edge.operands
            copier = Copier(zip(body.args, handles(values)))
            with Builder.before(edge), derived_from(loop):
                goes_on = truth_of(Value.of(cond))
                guard(copier.copy(work), goes_on)
            cond, *read = copy_before(edge, [cond, *(copier[x].ssa for x in decisions)], HOST)
            edge.operands = [cond, *values, *read, *(copier[x].ssa for x in kept)]
        for x in decisions:
            copy = body.insert_arg(x.type, len(body.args))
            for user in _takers_of_copy(x):
                user.operands = [copy if each is x else each for each in user.operands]
        for x in kept:
            replace_uses(x, body.insert_arg(x.type, len(body.args)))
        add_results(loop, [x.type for x in (*decisions, *kept)])
        for op in reversed(moved):
            erase(op)
