"""The successive states of loop variables that are changed in place, as an array or a sum is."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.ir import Block, SSAValue

from pir.core.ir.interfaces import IfLike, LoopLike
from pir.core.ir.traits import Trait
from pir.core.ir.types import BOOL, tensor_type
from pir.core.operation import Op, contents_read, ops_of, terminator
from pir.dialects import pd_op


class Forked(Exception):
    """A variable has two states at once, or is replaced as a whole."""


def adds_onto(state: SSAValue, op: Op) -> bool:
    """Whether `op` is `state + x`, `x + state` or `state - x`."""
    if op.definition is not pd_op.add and (
        op.definition is not pd_op.subtract or op.operands[0] is not state
    ):
        return False
    kind = tensor_type(state)  # a dynamic size might be broadcast
    return op.result_types == (kind,) and kind.is_static and kind.dtype != BOOL


class LoopStates:
    """Follows these arguments of a loop's body through updates, sums, branches and inner loops."""

    def __init__(self, loop: Op, variables: Sequence[SSAValue]) -> None:
        self.variable_of = dict(zip(variables, variables))
        #: For each variable, the ops that read or change it, in order.
        self.uses: dict[SSAValue, list[Op]] = {x: [] for x in variables}
        #: For the results of branches, the state that both sides start from.
        self.before_branch: dict[SSAValue, SSAValue] = {}
        self._follow_iteration(LoopLike(loop), dict(self.variable_of))

    def _follow(self, block: Block, states: dict[SSAValue, SSAValue]) -> None:
        """Go through `block`, and keep the current state of each variable in `states`."""
        for op in ops_of(block)[:-1]:
            used = [x for x in contents_read(op) if x in self.variable_of]
            if any(states[self.variable_of[x]] is not x for x in used):
                raise Forked
            if op.implements(LoopLike):
                self._follow_loop(LoopLike(op), states)
            elif op.implements(IfLike):
                self._follow_branch(op, states)
            elif len(used) > 1 or op.regions:
                raise Forked
            elif used:
                self._follow_use(op, used[0], states)

    def _follow_use(self, op: Op, state: SSAValue, states: dict[SSAValue, SSAValue]) -> None:
        variable, is_copy = self.variable_of[state], op.definition is pd_op.assign
        if not is_copy:
            self.uses[variable].append(op)
        if is_copy or adds_onto(state, op) or (op.has(Trait.UPDATE) and op.operands[0] is state):
            self.variable_of[op.results[0]], states[variable] = variable, op.results[0]

    def _follow_iteration(self, loop: LoopLike, states: dict[SSAValue, SSAValue]) -> None:
        expected = dict(states)
        self._follow(loop.body, states)
        for _, arg, following, _ in loop.variables:
            if arg in self.variable_of:
                expected[self.variable_of[arg]] = following
            elif following in self.variable_of:
                raise Forked
        if states != expected or loop.next_condition in self.variable_of:
            raise Forked

    def _follow_loop(self, loop: LoopLike, states: dict[SSAValue, SSAValue]) -> None:
        carried = [x for x in loop.variables if x.start in self.variable_of]
        variables = [self.variable_of[x.start] for x in carried]
        if loop.condition in self.variable_of or len(set(variables)) < len(variables):
            raise Forked
        for x, variable in zip(carried, variables):
            self.variable_of[x.arg] = self.variable_of[x.result] = variable
        self._follow_iteration(loop, states | {v: x.arg for x, v in zip(carried, variables)})
        states.update((v, x.result) for x, v in zip(carried, variables))

    def _follow_branch(self, op: Op, states: dict[SSAValue, SSAValue]) -> None:
        before = dict(states)
        sides = [dict(states) for _ in op.blocks]
        for block, side in zip(op.blocks, sides):
            self._follow(block, side)
        for result, *given in zip(op.results, *(terminator(x).operands for x in op.blocks)):
            if variable := next(
                (self.variable_of[x] for x in given if x in self.variable_of), None
            ):
                if given != [side[variable] for side in sides] or states[variable] in op.results:
                    raise Forked
                self.variable_of[result], states[variable] = variable, result
                self.before_branch[result] = before[variable]
        is_lost = (
            side[x] is not before[x] for side in sides for x in before if states[x] is before[x]
        )
        if IfLike(op).condition in self.variable_of or any(is_lost):
            raise Forked
