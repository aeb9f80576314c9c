"""Reverse mode: visit ops last to first, turning gradients of results into those of operands."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import cast

from xdsl.ir import Block

from pir.autodiff.activity import Activity
from pir.autodiff.checkpoints import Replay, undo_from_checkpoints
from pir.autodiff.cotangents import Cotangents
from pir.autodiff.custom import apply_rule
from pir.autodiff.invariants import hoist_invariants
from pir.autodiff.row_reads import read_through_views, scattered
from pir.autodiff.shadows import Shadows
from pir.autodiff.tape import Tape
from pir.core.builder import Builder, current_builder, derived_from
from pir.core.definition import unpack
from pir.core.derivative import apply_vjp, by_name
from pir.core.errors import Error
from pir.core.expansion import expand
from pir.core.operation import Op, ops_of, terminator
from pir.core.transactions import prune, transaction
from pir.core.value import Value, handles
from pir.dialects import cf, pd_op


def backpropagate(
    ops: Sequence[Op],
    seeds: Sequence[tuple[Value, Value]],
    activity: Activity,
    grads: Cotangents | None = None,
) -> Cotangents:
    """Build the backward pass of `ops`, which share a block, from (output, gradient) pairs."""
    grads = grads or Cotangents()
    for output, seed in seeds:
        if output.ssa in activity:
            grads.add(output.ssa, seed)
    if ops:
        ops = hoist_invariants(ops, activity)
        _Sweep(ops, activity).run(ops, grads)
    return grads


class _Sweep:
    def __init__(self, ops: Sequence[Op], activity: Activity) -> None:
        self.activity = activity
        self.root = cast(Block, ops[0].parent)
        self.chains = read_through_views(ops, activity)
        self.shadows = Shadows(activity)
        self.rules = {
            pd_op.while_: self.loop,
            pd_op.if_: self.branch,
            pd_op.custom_vjp: self.custom,
            cf.tuple_push: self.push,
            cf.tuple_pop: self.pop,
        }

    def run(self, ops: Sequence[Op], grads: Cotangents) -> None:
        for op in ops:
            if op in self.activity.stacks:
                with derived_from(op, is_derivative=True):
                    self.shadows.create(op)
        for op in reversed(ops):
            is_reached = op in self.activity.sources and any(x in grads for x in op.results)
            if is_reached or op in self.activity.mirrored:
                with derived_from(op, is_derivative=True):
                    self.rules.get(op.definition, self.ordinary)(op, grads)

    def ordinary(self, op: Op, grads: Cotangents) -> None:
        definition, inputs = op.definition, op.inputs
        if chain := self.chains.get(op):
            return grads.add(chain[0].operands[0], scattered(chain, grads.total(op.results[0])))
        if definition.vjp is None:
            return self.composite(op, grads)
        entering, ignored = set(self.activity.sources[op]), definition.shape_only(op)
        wrt = [k for k, x in enumerate(inputs) if x in entering and k not in ignored]
        forward = by_name(definition.operand_names, handles(inputs))
        forward |= {name: [x] for name, x in zip(definition.result_names, handles(op.results))}
        incoming = [grads.total(result) for result in op.results]
        if definition.grad_op:
            read = [x for name in definition.vjp_reads for x in forward[name]]
            outgoing = unpack(definition.grad_op.build(*read, *incoming, **op.attrs, wrt=wrt))
        else:
            with transaction() as built:
                outgoing = apply_vjp(definition, forward, incoming, op.attrs, wrt)
            prune(built, [grad.ssa for grad in outgoing])
        for position, grad in zip(wrt, outgoing):
            grads.add(inputs[position], grad)

    def composite(self, op: Op, grads: Cotangents) -> None:
        """With no rule of its own, an op has the derivative of its expansion."""
        if op.definition.expand is None:
            raise Error(
                "a gradient has to pass through this op, which has no derivative",
                hint="give the op a `vjp`, or cut the path with stop_gradient",
            ).at(op)
        incoming = [grads.total(result) if result in grads else None for result in op.results]
        with transaction() as built:
            results = expand(op.definition, handles(op.inputs), op.attrs)
        ops = [inner for inner in built if inner.parent is current_builder().block]
        seeds = [(result, grad) for result, grad in zip(results, incoming) if grad is not None]
        activity = Activity(ops, self.activity.sources[op], [result.ssa for result, _ in seeds])
        backpropagate(ops, seeds, activity, grads)
        prune(built, [])

    def region(self, forward: Block, seeds: Mapping[int, Value], grads: Cotangents) -> None:
        """Sweep a region, given the gradients of what it yields by position."""
        yielded = terminator(forward).operands
        for position, seed in seeds.items():
            if yielded[position] in self.activity:
                grads.add(yielded[position], seed)
        self.run(ops_of(forward), grads)

    def custom(self, op: Op, grads: Cotangents) -> None:
        entering = set(self.activity.sources[op])
        for x, grad in zip(op.operands, apply_rule(op, [grads.total(x) for x in op.results])):
            if x in entering and grad is not None:
                grads.add(x, grad)
            elif x in entering:
                raise Error(
                    f"{op.attrs['rule']} closes over a value whose gradient is needed",
                    hint="pass that value as an argument, and return its gradient from the rule",
                ).at(op)

    def loop(self, op: Op, grads: Cotangents) -> None:
        """A second loop, which undoes the trips of the first, last to first."""
        (body,), activity = op.blocks, self.activity
        carried = activity.carried(op)
        # The sums for outer values go on inside the loop, so that a row added costs only that row.
        outer = activity.captured(op)
        primals = [*(op.results[k] for k in carried), *outer]
        starts, types = [grads.total(x) for x in primals], [x.type for x in handles(primals)]

        def running_sums(incoming: Sequence[Value]) -> Cotangents:
            return Cotangents(zip(outer, incoming[len(carried) :]))

        def undo_taped(*incoming: Value) -> list[Value]:
            inner = running_sums(incoming)
            self.region(body, {k + 1: seed for k, seed in zip(carried, incoming)}, inner)
            return [inner.total(x) for x in (*(body.args[k] for k in carried), *outer)]

        def undo_repeated(replay: Replay, incoming: Sequence[Value]) -> list[Value]:
            inputs = [*(replay.before[k].ssa for k in carried), *outer]
            nexts = [replay.after[k] for k in carried]
            inactive = {copy for x, copy in replay.copies.items() if x not in activity}
            again = Activity(replay.ops, inputs, [x.ssa for x in nexts], inactive)
            seeds = list(zip(nexts, incoming))
            inner = backpropagate(replay.ops, seeds, again, running_sums(incoming))
            return [inner.total(x) for x in inputs]

        if "checkpoints" in op.attributes:
            results = undo_from_checkpoints(op, undo_repeated, starts, types)
        else:
            tape = Tape(op, self.root)
            backward = pd_op.while_(tape.has_trips(), starts, types)
            with Builder(backward.body):
                totals = undo_taped(*backward.args)
                cf.yield_([tape.has_trips(), *totals])
            tape.connect(body, backward.body)
            results = backward.results

        for value, grad in zip(outer, results[len(carried) :]):
            grads.replace(value, grad)
        for k, grad in zip(carried, results):
            if op.operands[k + 1] in activity:
                grads.add(op.operands[k + 1], grad)

    def branch(self, op: Op, grads: Cotangents) -> None:
        """A second branch on the same condition, giving the gradient of each outer value."""
        outer = self.activity.captured(op)
        seeds = {k: grads.total(x) for k, x in enumerate(op.results) if x in grads}
        running_sums = {x: grads.total(x) for x in outer if x in grads}
        backward = pd_op.if_(Value.of(op.operands[0]), [x.type for x in handles(outer)])
        for forward_block, backward_block in zip(op.blocks, backward.op.blocks):
            with Builder(backward_block):
                inner = Cotangents(running_sums.items())
                self.region(forward_block, seeds, inner)
                cf.yield_([inner.total(x) for x in outer])
            Tape(op, self.root).connect(forward_block, backward_block)
        for value, grad in zip(outer, backward.results):
            grads.replace(value, grad)

    def pop(self, op: Op, grads: Cotangents) -> None:
        transposed, positions = self.shadows.of(op)
        cf.tuple_push(transposed.inlet, [grads.total(op.results[k]) for k in positions])

    def push(self, op: Op, grads: Cotangents) -> None:
        transposed, positions = self.shadows.of(op)
        pushed = handles(op.operands[k + 1] for k in positions)
        popped = cf.joined_types([pop.results for pop in cf.pops(cf.stack_of(op))])
        types = [popped[k] for k in positions]
        # Tuples that were never popped lie at the bottom, and have no gradient to take.
        branch = pd_op.if_(cf.has_elements(transposed.stack), types)
        with Builder(branch.then_block):
            cf.yield_(cf.tuple_pop(transposed.outlet, types))
        with Builder(branch.else_block):
            cf.yield_([pd_op.zeros_like(x) for x in pushed])
        for x, grad in zip(pushed, branch.results):
            if x.ssa in self.activity:
                grads.add(x.ssa, grad)
