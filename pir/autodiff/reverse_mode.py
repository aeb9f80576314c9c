"""Reverse mode: visit ops last to first, turning cotangents of results into those of operands.

    %y = sin(%x)                %y = sin(%x)
    %z = multiply(%y, %x)  ->   %z = multiply(%y, %x)
                                %dy, %dx0 = multiply_grad(%y, %x, %dz)
                                %dx = add_n(%dx0, sin_grad(%x, %dy))

A loop gets a second loop and a branch a second branch, which read forward values from a `Tape`.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import cast

from xdsl.ir import Block, SSAValue

from pir.autodiff.activity import Activity
from pir.autodiff.carried_cotangents import Packing
from pir.autodiff.checkpoints import Replay, reverse_from_checkpoints
from pir.autodiff.cotangents import NO_COTANGENT, Cotangent, Cotangents
from pir.autodiff.custom_vjp import apply_rule
from pir.autodiff.invariant_hoisting import hoist_invariants
from pir.autodiff.live_elements import cut, union
from pir.autodiff.row_reads import read_through_views, scattered
from pir.autodiff.shadow_stacks import ShadowStacks
from pir.autodiff.tape import Tape
from pir.autodiff.undo_log import UndoLog, undo_logs
from pir.autodiff.vjp_rules import operand_cotangents
from pir.core.building.builder import Builder, current_builder, derived_from
from pir.core.building.transactions import prune, transaction
from pir.core.building.value import Value, handles
from pir.core.definition.composite import expand
from pir.core.diagnostics.errors import Error
from pir.core.ir.interfaces import IfLike, LoopLike
from pir.core.ir.traits import Trait
from pir.core.operation import Op, ops_of, read_in_regions, terminator
from pir.dialects import cf, pd_op
from pir.transforms.loop_utils import extend_results


def backpropagate(
    ops: Sequence[Op],
    seeds: Iterable[tuple[Value, Cotangent]],
    activity: Activity,
    grads: Cotangents | None = None,
) -> Cotangents:
    """Build the backward pass of `ops`, which share a block, from the cotangents of outputs.

    It leaves masks behind that nothing applies, for the caller to `prune`.
    """
    grads = grads or Cotangents()
    for output, seed in seeds:
        if output.ssa in activity:
            grads.add(output.ssa, *seed)
    if ops:
        ops = hoist_invariants(ops, activity)
        _ReversePass(ops, activity).run(ops, grads)
    return grads


class _ReversePass:
    def __init__(self, ops: Sequence[Op], activity: Activity) -> None:
        self.activity = activity
        self.root = cast(Block, ops[0].parent)
        self.chains = read_through_views(ops, activity)
        self.shadows = ShadowStacks(activity)
        #: The masks that each loop was last found to need, in case it is built again.
        self.packings: dict[Op, Packing] = {}
        #: Those of the outermost loop that is being reversed.
        self.logs: list[UndoLog] = []
        self.rules = {
            LoopLike: self.loop,
            IfLike: self.branch,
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
                    self.rules.get(op.kind, self.ordinary)(op, grads)

    def arrived(self, value: SSAValue, grads: Cotangents) -> Cotangent:
        return grads.get(value, with_mask=value in self.activity.masked)

    def ordinary(self, op: Op, grads: Cotangents) -> None:
        definition, inputs, entering = op.definition, op.inputs, set(self.activity.sources[op])
        if not entering.isdisjoint(read_in_regions(op)):
            raise Error(
                "a gradient has to pass through a value that the region of this op captures",
                hint="make the value an operand, or cut the path with stop_gradient",
            ).at(op)
        if definition.vjp is None:
            return self.composite(op, grads)
        incoming = [
            NO_COTANGENT
            if op.has(Trait.OPTIONAL_GRADIENTS) and x not in grads
            else self.arrived(x, grads)
            for x in op.results
        ]
        with_masks = not self.activity.masked.isdisjoint(entering)
        if chain := self.chains.get(op):
            return grads.add(chain[0].operands[0], *scattered(chain, incoming[0], with_masks))
        ignored = definition.shape_only(op)
        wrt = [k for k, x in enumerate(inputs) if x in entering and k not in ignored]
        for position, cotangent in zip(wrt, operand_cotangents(op, incoming, wrt, with_masks)):
            grads.add(inputs[position], *cotangent)

    def composite(self, op: Op, grads: Cotangents) -> None:
        """With no rule of its own, an op has the derivative of its expansion."""
        if op.definition.expand is None:
            raise Error(
                "a gradient has to pass through this op, which has no derivative",
                hint="give the op a `vjp`, or cut the path with stop_gradient",
            ).at(op)
        incoming = [self.arrived(x, grads) if x in grads else None for x in op.results]
        with transaction() as built:
            results = expand(op.definition, handles(op.inputs), op.attrs)
        ops = [inner for inner in built if inner.parent is current_builder().block]
        seeds = [(result, seed) for result, seed in zip(results, incoming) if seed is not None]
        sources, outputs = self.activity.sources[op], [result.ssa for result, _ in seeds]
        masked = self.activity.masked.intersection(sources)
        backpropagate(ops, seeds, Activity(ops, sources, outputs, masked=masked), grads)
        prune(built, [])

    def region(self, forward: Block, seeds: Mapping[int, Cotangent], grads: Cotangents) -> None:
        """Differentiate a region, given the cotangents of what it yields by position."""
        yielded = terminator(forward).operands
        for position, seed in seeds.items():
            if yielded[position] in self.activity:
                grads.add(yielded[position], *seed)
        self.run(ops_of(forward), grads)

    def custom(self, op: Op, grads: Cotangents) -> None:
        entering, live = set(self.activity.sources[op]), union(list(map(grads.live, op.results)))
        live = None if live is None or live.ndim else live  # a rule may mix elements in any way
        for x, grad in zip(op.operands, apply_rule(op, list(map(grads.rounded, op.results)))):
            if x in entering and grad is not None:
                grads.add(x, cut(grad, live), live)
            elif x in entering:
                raise Error(
                    f"{op.attrs['rule']} closes over a value whose gradient is needed",
                    hint="pass that value as an argument, and return its gradient from the rule",
                ).at(op)

    def loop(self, op: Op, grads: Cotangents) -> None:
        """A second loop, which goes through the iterations of the first in reverse."""
        variables, carried = LoopLike(op).variables, self.activity.carried(op)
        # The sums for outer values go on inside the loop, so that a row added costs only that row.
        outer = self.activity.captured(op)
        groups = [*((variables[k].result, variables[k].arg) for k in carried), *zip(outer)]
        packing = self.packings.setdefault(op, self.activity.packing(groups))
        starts = packing.read(grads, (group[0] for group in groups))
        build = partial(self.backward_loop, op, carried, outer, packing, starts)
        if op.parent is self.root and starts:
            self.logs = list(undo_logs(op))
        packed = packing.build_loop(starts, build)
        if op.parent is self.root:
            while self.logs:
                self.logs.pop().connect(cast(Op, packed[0].op))
        results = packing.unpack(packed)
        for value, cotangent in zip(outer, results[len(carried) :]):
            grads.replace(value, cotangent)
        for k, cotangent in zip(carried, results):
            if (start := variables[k].start) in self.activity:
                grads.add(start, *cotangent)

    def backward_loop(
        self,
        op: Op,
        carried: Sequence[int],
        outer: Sequence[SSAValue],
        packing: Packing,
        starts: Sequence[Cotangent],
    ) -> Sequence[Value]:
        (body,), activity = op.blocks, self.activity
        variables = [*(body.args[k] for k in carried), *outer]

        def step_back(replay: Replay | None, packed: Sequence[Value]) -> list[Value]:
            """Differentiate the ops of `replay`, or else the body, whose values are on the tape."""
            incoming = packing.unpack(packed)
            inner, inputs = Cotangents(zip(outer, incoming[len(carried) :])), variables
            with transaction() as built:
                if replay is None:
                    self.region(body, {k + 1: seed for k, seed in zip(carried, incoming)}, inner)
                else:
                    inputs = [*(replay.before[k].ssa for k in carried), *outer]
                    nexts = [replay.after[k] for k in carried]
                    inactive = {copy for x, copy in replay.copies.items() if x not in activity}
                    masked = [copy for x, copy in zip(variables, inputs) if x in activity.masked]
                    again = Activity(replay.ops, inputs, [x.ssa for x in nexts], inactive, masked)
                    backpropagate(replay.ops, zip(nexts, incoming), again, inner)
                results = packing.pack_next(packing.read(inner, inputs))
            prune(built, [x.ssa for x in results])
            return results

        if "checkpoints" in op.attributes:
            return reverse_from_checkpoints(op, step_back, packing.pack(starts), packing.types)
        tape = Tape(op, self.root)
        backward = pd_op.while_(tape.has_iterations(), packing.pack(starts), packing.types)
        with Builder(backward.body):
            totals = step_back(None, backward.args)
            cf.yield_([tape.has_iterations(), *totals])
        self.connect(tape, body, backward.body)
        results: Sequence[Value] = backward.results
        return results

    def connect(self, tape: Tape, forward: Block, backward: Block) -> None:
        for log in self.logs:
            log.read_again(forward, backward)
        tape.connect(forward, backward)

    def branch(self, op: Op, grads: Cotangents) -> None:
        """A second branch on the same condition, giving the cotangent of each outer value."""
        outer = self.activity.captured(op)
        seeds = {k: self.arrived(x, grads) for k, x in enumerate(op.results) if x in grads}
        running_sums = {x: self.arrived(x, grads) for x in outer if x in grads}
        backward = pd_op.if_(Value.of(IfLike(op).condition)).op
        packing = self.activity.packing(list(zip(outer)))
        sides = []
        for forward_block, backward_block in zip(op.blocks, backward.blocks):
            with Builder(backward_block):
                inner = Cotangents(running_sums.items())
                self.region(forward_block, seeds, inner)
                sides.append(packing.read(inner, outer))
            packing.widen(sides[-1])
        results = extend_results(backward, packing.types)
        for forward_block, backward_block, side in zip(op.blocks, backward.blocks, sides):
            with Builder(backward_block):
                cf.yield_(packing.pack(side))
            prune(ops_of(backward_block), [])
            self.connect(Tape(op, self.root), forward_block, backward_block)
        for value, cotangent in zip(outer, packing.unpack(results)):
            grads.replace(value, cotangent)

    def pop(self, op: Op, grads: Cotangents) -> None:
        transposed, positions, packing = self.shadows.of(op)
        entry = packing.read(grads, (op.results[k] for k in positions))
        cf.tuple_push(transposed.inlet, packing.pack(entry))

    def push(self, op: Op, grads: Cotangents) -> None:
        transposed, positions, packing = self.shadows.of(op)
        pushed = [op.operands[k + 1] for k in positions]
        # Tuples that were never popped lie at the bottom, and have no gradient to take.
        branch = pd_op.if_(cf.has_elements(transposed.stack), packing.types)
        with Builder(branch.then_block):
            cf.yield_(cf.tuple_pop(transposed.outlet, packing.types))
        with Builder(branch.else_block):
            cf.yield_(packing.pack(packing.read(Cotangents(), pushed)))
        for x, cotangent in zip(pushed, packing.unpack(branch.results)):
            if x in self.activity:
                grads.add(x, *cotangent)
