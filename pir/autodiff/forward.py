"""Forward mode: each op is followed by those that give the tangents of its results.

No op declares a rule for it. A `vjp` is linear in its gradient, and its transpose is the rule.
"""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.ir import SSAValue

from pir.autodiff.activity import Activity
from pir.autodiff.cotangents import Cotangent
from pir.autodiff.recording import Recording
from pir.autodiff.shadows import Shadows
from pir.autodiff.structured import add_variables, also_yield, extend_results
from pir.autodiff.sweep import backpropagate
from pir.core.builder import Builder, derived_from
from pir.core.errors import Error
from pir.core.expansion import expand
from pir.core.operation import Op, ops_of, terminator
from pir.core.transactions import prune, transaction
from pir.core.types import tensor_type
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
        self.shadows = Shadows(activity)
        self.rules = {
            pd_op.while_: self.loop,
            pd_op.if_: self.branch,
            cf.stack_create: self.shadows.create,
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
                grads = backpropagate([op], zip(results, map(Cotangent, stand_ins)), self.activity)
                seeds = [(grads.total(x), Cotangent(self.tangent(x))) for x in sources]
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
        active, nexts = self.activity.carried(op), terminator(body).operands[1:]
        with Builder.before(op):
            starts = [self.tangent(op.operands[k + 1]) for k in active]
        args, results = add_variables(op, starts, [tensor_type(op.results[k]) for k in active])
        for k, arg, result in zip(active, args, results):
            self.tangents[body.args[k]], self.tangents[op.results[k]] = arg, result
        self.region(op, 0, [nexts[k] for k in active])

    def branch(self, op: Op) -> None:
        active = [x for x in op.results if x in self.activity]
        self.tangents.update(zip(active, extend_results(op, list(map(tensor_type, active)))))
        for position, block in enumerate(op.blocks):
            self.region(op, position, [terminator(block).operands[x.index] for x in active])

    def push(self, op: Op) -> None:
        stack, positions = self.shadows.of(op)
        cf.tuple_push(stack.inlet, [self.tangent(op.operands[k + 1]) for k in positions])

    def pop(self, op: Op) -> None:
        stack, positions = self.shadows.of(op)
        popped = [op.results[k] for k in positions]
        tangents = cf.tuple_pop(stack.outlet, list(map(tensor_type, popped)))
        self.tangents.update(zip(popped, tangents))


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
