"""Forward mode: each op is followed by those that give the tangents of its results.

No op declares a rule for it. A `vjp` is linear in its gradient, and its transpose is the rule.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from xdsl.ir import SSAValue

from pir.autodiff.activity import Activity
from pir.autodiff.recording import Recording
from pir.autodiff.structured import add_result, add_variable, also_yield
from pir.autodiff.sweep import backpropagate
from pir.core.builder import Builder, derived_from
from pir.core.errors import Error
from pir.core.expansion import expand
from pir.core.operation import Op, ops_of, terminator
from pir.core.transactions import prune, transaction
from pir.core.value import Value, handles
from pir.dialects import cf, pd_op


def push_forward(
    ops: Sequence[Op], seeds: Sequence[tuple[Value, Value]], outputs: Sequence[Value]
) -> list[Value]:
    """The tangents of `outputs`, given pairs of a value that `ops` read and its tangent."""
    forward = _Forward(Activity(ops, [x.ssa for x, _ in seeds], [x.ssa for x in outputs]))
    forward.tangents.update((x.ssa, tangent) for x, tangent in seeds)
    forward.run(ops)
    return [forward.tangent(x.ssa) for x in outputs]


class _Forward:
    def __init__(self, activity: Activity) -> None:
        self.activity = activity
        self.tangents: dict[SSAValue, Value] = {}
        self.stacks: dict[Op, Any] = {}
        self.rules = {
            pd_op.while_: self.loop,
            pd_op.if_: self.branch,
            cf.stack_create: self.stack_create,
            cf.tuple_push: self.push,
            cf.tuple_pop: self.pop,
        }

    def tangent(self, value: SSAValue) -> Value:
        known = self.tangents.get(value)
        return pd_op.zeros_like(Value.of(value)) if known is None else known

    def run(self, ops: Sequence[Op]) -> None:
        activity = self.activity
        for op in ops:
            if op in activity.sources or op in activity.mirrored or op in activity.stacks:
                with Builder.after(op), derived_from(op):
                    self.rules.get(op.definition, self.ordinary)(op)

    def composite(self, op: Op) -> None:
        with transaction() as built:
            results = expand(op.definition, handles(op.inputs), op.attrs)
            ops = [inner for inner in built if inner.parent is op.parent]
            seeds = [(Value.of(x), self.tangent(x)) for x in self.activity.sources[op]]
            tangents = push_forward(ops, seeds, results)
        prune(built, [x.ssa for x in tangents])
        self.tangents.update(zip(op.results, tangents))

    def ordinary(self, op: Op) -> None:
        kind = op.definition
        if kind.expand and not kind.vjp and kind is not pd_op.custom_vjp:
            return self.composite(op)
        results = [x for x in handles(op.results) if x.ssa in self.activity]
        sources = list(dict.fromkeys(self.activity.sources[op]))
        with transaction() as built:
            stand_ins = [pd_op.zeros_like(x) for x in results]
            with Recording(stand_ins) as transposed:
                grads = backpropagate([op], list(zip(results, stand_ins)), self.activity)
                seeds = [(grads.total(x), self.tangent(x)) for x in sources]
            _require_linear(op, ops := transposed.ops)
            tangents = transposed.pull_back(seeds)
            _read_shapes_from_zeros(built, {x for each in ops for x in each.results})
        prune(built, [x.ssa for x in tangents], drafts=ops)
        self.tangents.update(zip((x.ssa for x in results), tangents))

    def region(self, op: Op, position: int, yielded: Sequence[SSAValue]) -> None:
        self.run(ops_of(op.blocks[position]))
        with Builder(op.blocks[position]):
            also_yield(op, position, [self.tangent(x) for x in yielded])

    def loop(self, op: Op) -> None:
        (body,) = op.blocks
        variables = zip(op.operands[1:], body.args, terminator(body).operands[1:], op.results)
        nexts = []
        for start, arg, again, result in list(variables):
            if arg in self.activity or result in self.activity:
                with Builder.before(op):
                    added = add_variable(op, self.tangent(start), Value.of(arg).type)
                self.tangents[arg], self.tangents[result] = added
                nexts.append(again)
        self.region(op, 0, nexts)

    def branch(self, op: Op) -> None:
        active = [x for x in op.results if x in self.activity]
        self.tangents.update((x, add_result(op, Value.of(x).type)) for x in active)
        for position, block in enumerate(op.blocks):
            self.region(op, position, [terminator(block).operands[x.index] for x in active])

    def stack_create(self, op: Op) -> None:
        self.stacks[op] = cf.stack_create(tape=True)

    def parallel(self, op: Op) -> tuple[Any, list[int]]:
        """The stack of tangents beside the one that `op` works on, and the positions it holds."""
        stack = cf.stack_of(op)
        if stack not in self.stacks:
            raise Error("its stack must be created inside the function being differentiated").at(op)
        return self.stacks[stack], self.activity.stacks[stack]

    def push(self, op: Op) -> None:
        stack, positions = self.parallel(op)
        cf.tuple_push(stack.inlet, [self.tangent(op.operands[k + 1]) for k in positions])

    def pop(self, op: Op) -> None:
        stack, positions = self.parallel(op)
        popped = [op.results[k] for k in positions]
        self.tangents.update(
            zip(popped, cf.tuple_pop(stack.outlet, [x.type for x in handles(popped)]))
        )


def _require_linear(op: Op, backward_ops: Sequence[Op]) -> None:
    if any(inner.regions for inner in backward_ops):
        raise Error(
            "forward mode cannot pass through a gradient rule that has a loop or branch",
            hint="use pir.grad, pir.vjp or pir.jacobian",
        ).at(op)


def _read_shapes_from_zeros(built: Sequence[Op], unwanted: set[SSAValue]) -> None:
    """So that nothing is left of the `vjp` that was transposed."""
    for op in list(built):
        for position in op.definition.shape_only(op) if op.parent else ():
            if (x := op.operands[position]) in unwanted and Value.of(x).type.is_static:
                with Builder.before(op):
                    op.operands[position] = pd_op.zeros_like(Value.of(x)).ssa
