"""Padding each group of dynamic values that allows it. Trials on copies show which those are."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field

from xdsl.ir import SSAValue

from pir.core.building.builder import Builder, derived_from
from pir.core.building.transactions import transaction
from pir.core.building.value import Value
from pir.core.definition.inputs_outputs import Output
from pir.core.diagnostics.errors import Error
from pir.core.ir.types import DYNAMIC, tensor_type
from pir.core.operation import (
    Op,
    ends_iteration,
    erase,
    loop_around,
    replace_uses,
    terminator,
)
from pir.core.program import Program
from pir.dialects import cf, pd_op
from pir.lowering.bounded_sizes.agreement import resized
from pir.lowering.bounded_sizes.bounds import Bounds
from pir.lowering.bounded_sizes.costs import work
from pir.lowering.bounded_sizes.rules import bounded
from pir.lowering.bounded_sizes.variables import Room, Variable, channels, deliver
from pir.lowering.padding.padded import Padded
from pir.transforms.cost_model import FOR_NATIVE_CODE
from pir.transforms.mask_predication.groups import Group, groups_of, hands_on, is_dynamic
from pir.transforms.mask_predication.masks import selects_rows

_MAX_TRIALS = 12
_MAX_OUTGROWN = 4  # a variable that outgrows its room this often grows with every trip


@dataclass
class _Plan:
    """What the trials so far have shown. Ops go by their numbers, and groups by a source's."""

    groups: set[int]
    #: By op, position and axis, for the variables that needed more than their first value showed.
    capacities: dict[tuple[int, int, int], int] = field(default_factory=dict)
    times_outgrown: Counter[tuple[int, int, int]] = field(default_factory=Counter)


def bound_sizes(program: Program, gains: Callable[[Group], bool]) -> bool:
    """Tells whether any group that `gains` could be padded. No gradient may be taken later."""
    numbers = {op: number for number, op in enumerate(program.walk())}
    if not any(map(_makes_size, numbers)):
        return False
    groups = filter(gains, groups_of(program.block, _makes_size))
    plan = _Plan({numbers[group.sources[0]] for group in groups})
    for _ in range(_MAX_TRIALS):
        if plan.groups and _Rewriter(program.clone(), plan).succeeds():
            has_succeeded = _Rewriter(program, plan).succeeds()
            assert has_succeeded, "it did on a copy"
            return True
    return False


def _makes_size(op: Op) -> bool:
    return selects_rows(op) or op.definition in (pd_op.iota, pd_op.full_with_tensor)


class _Rewriter:
    """A failure leaves the program broken, and the plan better."""

    def __init__(self, program: Program, plan: _Plan) -> None:
        self._plan, self._p = plan, Bounds()
        self._numbers = {op: number for number, op in enumerate(program.walk())}
        self._group_of: dict[Hashable, int] = {}
        for group in groups_of(program.block, _makes_size):
            if (number := self._numbers[group.sources[0]]) in plan.groups:
                members = *filter(is_dynamic, group.values), *group.ops
                self._group_of |= dict.fromkeys(members, number)
        self._padded: dict[SSAValue, Padded] = {}
        #: By the loop, branch or stack and by position. Found now, while all types are as declared.
        self._variables = {
            op: dict(self._declared(op)) for op in self._numbers if op.regions or _is_stack(op)
        }
        #: By group and loop: the time that is spared, as work.
        self._balances: Counter[tuple[int, Op | None]] = Counter()
        self._failed: set[int] = set()
        self._replaced: list[Op] = []

    def succeeds(self) -> bool:
        for op in self._numbers:
            if hands_on(op):
                self._hand_on(op)
            elif op in self._group_of:
                self._attempt(self._group_of[op], self._rewrite, op)
                continue
            self._p.numbering.note(op)
        for op in reversed(self._replaced):
            erase(op)
        self._failed |= {group for (group, _), balance in self._balances.items() if balance < 0}
        self._weigh_tapes()
        has_learnt = self._learn_rooms()
        self._plan.groups -= self._failed
        if has_learnt or self._failed:
            return False
        for variables in self._variables.values():
            deliver(self._p, variables.values())
        return True

    def _attempt(self, group: int, step: Callable[..., None], *arguments: object) -> None:
        try:
            if group not in self._failed:
                step(*arguments)
        except Error:  # such as an op with no rule, or shapes that fit only in a branch not taken
            self._failed.add(group)

    def _operand(self, x: SSAValue) -> Padded:
        if x not in self._padded and is_dynamic(x):
            raise Error("its size has no bound")
        return self._padded.get(x) or Padded(Value.of(x), tensor_type(x).shape)

    def _rewrite(self, op: Op) -> None:
        operands = list(map(self._operand, op.operands))
        with Builder.before(op), derived_from(op), transaction() as built:
            if isinstance(op.definition, Output):
                parts = (pd_op.index.select(x, self._p.real_part(shape)) for x, shape in operands)
                op.operands = [x.ssa for x in parts]
                return
            if op.definition is not pd_op.concat and not all(x.value.size for x in operands):
                raise Error("there is no element for the padding to read")
            found = bounded(op.definition, op, self._p, *operands)
            for old, new in zip(op.results, [found] if isinstance(found, Padded) else found):
                sizes = zip(new.shape, tensor_type(old).shape)
                new = resized(self._p, new, tuple(a if b == DYNAMIC else b for a, b in sizes))
                if is_dynamic(old):
                    self._padded[old] = new
                else:
                    replace_uses(old, new.value.ssa)
        self._replaced.append(op)
        for new_op in built:
            self._p.numbering.note(new_op)
        spared = FOR_NATIVE_CODE.per_op - sum(map(work, built))
        self._balances[self._group_of[op], loop_around(op)] += spared

    def _hand_on(self, op: Op) -> None:
        kind, owner = op.definition, cf.owner_of(op)
        if (op.regions or ends_iteration(op)) and op.operands[0] in self._group_of:
            self._failed.add(self._group_of[op.operands[0]])  # a condition with padding
        lead = int(owner.definition is not pd_op.if_)  # the condition or the inlet
        for position, variable in self._variables[owner].items():
            if kind in (pd_op.while_, cf.yield_, cf.tuple_push):
                self._attempt(variable.group, self._admit, variable, op, lead + position)
            for x in _given_at(op, owner)[position : position + 1]:
                self._attempt(variable.group, self._give, variable, x)

    def _declared(self, owner: Op) -> Iterator[tuple[int, Variable]]:
        # What a user's stack gives may be from any trip, so its size is like no other.
        least = 1 if _is_stack(owner) and not cf.is_mirrored(owner) else 0
        for position, (shape, values) in enumerate(channels(owner)):
            for group in {self._group_of[x] for x in values if x in self._group_of}:
                variable = Variable(group, shape)
                for axis in variable.axes:
                    key = self._numbers[owner], position, axis
                    if capacity := self._plan.capacities.get(key, least):
                        variable.rooms[axis] = Room(capacity)
                yield position, variable

    def _admit(self, variable: Variable, op: Op, position: int) -> None:
        variable.admit(self._p, op, position, self._operand(op.operands[position]))

    def _give(self, variable: Variable, x: SSAValue) -> None:
        self._padded[x] = variable.give(self._p, x)

    def _weigh_tapes(self) -> None:
        for stack in filter(_is_stack, self._variables):
            variables, pops = self._variables[stack], cf.pops(stack)
            kept = {k: x for pop in pops for k in variables if (x := pop.results[k]).first_use}
            growth = sum(tensor_type(x).nbytes for x in kept.values())
            for push in cf.pushes(stack) if kept else ():
                held = [x for k, x in enumerate(push.operands[1:]) if k not in variables]
                if not FOR_NATIVE_CODE.allows_growth(push, held, growth):
                    self._failed |= {variables[k].group for k in kept}

    def _learn_rooms(self) -> bool:
        plan, has_learnt = self._plan, False
        for owner, variables in self._variables.items():
            for position, variable in variables.items():
                for axis in variable.outgrown:
                    key, has_learnt = (self._numbers[owner], position, axis), True
                    plan.capacities[key] = variable.rooms[axis].capacity
                    plan.times_outgrown[key] += 1
                    if plan.times_outgrown[key] == _MAX_OUTGROWN:
                        self._failed.add(variable.group)
        return has_learnt


def _is_stack(op: Op) -> bool:
    return op.definition is cf.stack_create


def _given_at(op: Op, owner: Op) -> Sequence[SSAValue]:
    """A loop or branch has its results once all that they may be is known."""
    if op.definition is pd_op.while_:
        return op.blocks[0].args
    if op.definition is cf.tuple_pop:
        return op.results
    return owner.results if owner.regions and op is terminator(owner.blocks[-1]) else ()
