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
    ancestors,
    block_of,
    erase,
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
from pir.lowering.cuda.copies import computing, copy_before, may_print
from pir.lowering.cuda.guards import (
    Flattener,
    can_flatten,
    can_guard,
    guard,
    is_little_work,
    truth_of,
)
from pir.lowering.cuda.placement import HOST, MOST_ON_HOST, Placement, host_readers
from pir.transforms.dce import dce
from pir.transforms.specialise import building_kernels


def read_ahead(program: Program) -> None:
    by_depth: defaultdict[int, list[Op]] = defaultdict(list)
    for loop in (op for op in program.walk() if op.definition.is_loop):
        by_depth[sum(op.definition.is_loop for op in ancestors(loop))].append(loop)
    with building_kernels():
        flattener = Flattener()
        for depth in sorted(by_depth, reverse=True):
            # A flat branch leaves its counters on the device, which may make more decisions.
            while (planner := _Planner(program, flattener)).gather(by_depth[depth]):
                pass
            for loop in by_depth[depth]:
                planner.rotate(loop)
    dce(program)


def _arms(block: Block) -> Iterator[tuple[Op, Block]]:
    """Those that a trip may run, inner ones first."""
    for branch in (op for op in ops_of(block) if op.definition is pd_op.if_):
        for arm in branch.blocks:
            yield from _arms(arm)
            yield branch, arm


def _takers_of_copy(decision: SSAValue) -> list[Op]:
    """A number serves any op from the host. An array would have to be uploaded again."""
    return users(decision) if tensor_type(decision).size == 1 else host_readers(decision)


class _Planner:
    def __init__(self, program: Program, flattener: Flattener) -> None:
        self._placement, self._flattener = Placement(program.block), flattener
        self._has_flattened = False

    def gather(self, loops: Sequence[Op]) -> bool:
        """Get decisions to where they can share a wait. Tells whether a branch became flat."""
        for (body,) in (loop.blocks for loop in loops):
            arms = list(_arms(body))
            if sum(len(self._decisions(x)) for x in (body, *(arm for _, arm in arms))) > 1:
                for branch, arm in arms:
                    self._flatten_obstacles(arm)
                    self._hoist(branch, arm)
                self._flatten_obstacles(body)
        return self._has_flattened

    def _decisions(self, block: Block) -> list[SSAValue]:
        """What comes from a tape needs no wait: it was fetched when it was pushed."""
        made = (x for op in ops_of(block) if op.definition is not cf.tuple_pop for x in op.results)
        return [
            x
            for x in (*block.args, *made)
            if isinstance(x.type, TensorType) and 0 < x.type.size <= MOST_ON_HOST
            if not self._placement.is_on_host(x) and host_readers(x)
        ]

    def _early(self, block: Block, through_branches: bool) -> tuple[list[SSAValue], list[Op]]:
        """The decisions that can be made before `block` starts, and the ops that it takes.

        The condition for a loop's next trip is not among them.
        """
        early: dict[Op, None] = {}

        def is_early(x: SSAValue) -> bool:
            return block_of(x) is not block or producer(x) is None or producer(x) in early

        has_printed = False
        for op in ops_of(block)[:-1]:
            has_printed |= may_print(op)
            if has_printed and any(x.definition.can_raise(x) for x in walk([op])):
                continue
            can_move = can_guard(op) or (through_branches and can_flatten(op))
            if can_move and all(map(is_early, outer_values([op]))):
                early[op] = None
        decisions = [
            x for x in self._decisions(block) if is_early(x) and host_readers(x) != [block.last_op]
        ]
        work = computing(decisions, early)
        return decisions, [op for op in early if op in work]

    def _flatten_obstacles(self, block: Block) -> None:
        early, work = self._early(block, through_branches=True)
        late = (x for x in self._decisions(block) if x not in early)
        deciding = (readers for x in late if all(map(can_flatten, readers := host_readers(x))))
        for branch in [*(op for op in work if op.regions), *(op for x in deciding for op in x)]:
            if branch.parent is not None:  # or it was in one that is flat by now
                self._flattener.flatten(branch)
                self._has_flattened = True

    def _hoist(self, branch: Op, arm: Block) -> None:
        _, work = self._early(arm, through_branches=False)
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

    def _on_device(self, work: Sequence[Op]) -> list[Op]:
        """The others stay where they are as well, since a guard would take them off the host."""
        return [op for op in work if not self._placement.runs_on_host(op)]

    def rotate(self, loop: Op) -> None:
        (body,) = loop.blocks
        if self._placement.is_on_host(terminator(body).operands[0]):
            return
        decisions, work = self._early(body, through_branches=False)
        if not decisions:
            return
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
