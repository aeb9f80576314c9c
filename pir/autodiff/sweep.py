"""Reverse mode: visit ops last to first, turning gradients of results into those of operands."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import count
from typing import cast

from xdsl.ir import Block, SSAValue

from pir.autodiff.activity import Activity
from pir.autodiff.checkpoints import Replay, undo_from_checkpoints
from pir.autodiff.cotangents import Cotangent, Cotangents
from pir.autodiff.custom import apply_rule
from pir.autodiff.invariants import hoist_invariants
from pir.autodiff.packing import MaskForm, Packing
from pir.autodiff.row_reads import read_through_views, scattered
from pir.autodiff.rules import operand_cotangents
from pir.autodiff.shadows import Shadows
from pir.autodiff.structured import extend_results
from pir.autodiff.tape import Tape
from pir.core.builder import Builder, current_builder, derived_from
from pir.core.errors import Error
from pir.core.expansion import expand
from pir.core.operation import Op, ops_of, read_in_regions, terminator
from pir.core.transactions import prune, transaction
from pir.core.types import tensor_type
from pir.core.value import Value, handles
from pir.dialects import cf, pd_op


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
        _Sweep(ops, activity).run(ops, grads)
    return grads


class _MasksOutgrewLoop(Exception):
    """The body of a backward loop gives masks for which the loop has no variables."""


class _Sweep:
    def __init__(self, ops: Sequence[Op], activity: Activity) -> None:
        self.activity = activity
        self.root = cast(Block, ops[0].parent)
        self.chains = read_through_views(ops, activity)
        self.shadows = Shadows(activity)
        #: The masks that each loop was last found to need, in case it is built again.
        self.packings: dict[Op, Packing] = {}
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

    def arrived(self, value: SSAValue, grads: Cotangents) -> Cotangent:
        is_masked = value in self.activity.masked
        return Cotangent(grads.total(value), grads.live(value) if is_masked else None)

    def ordinary(self, op: Op, grads: Cotangents) -> None:
        definition, inputs, entering = op.definition, op.inputs, set(self.activity.sources[op])
        if not entering.isdisjoint(read_in_regions(op)):
            raise Error(
                "a gradient has to pass through a value that the region of this op captures",
                hint="make the value an operand, or cut the path with stop_gradient",
            ).at(op)
        if definition.vjp is None:
            return self.composite(op, grads)
        incoming = [self.arrived(result, grads) for result in op.results]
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
        """Sweep a region, given the cotangents of what it yields by position."""
        yielded = terminator(forward).operands
        for position, seed in seeds.items():
            if yielded[position] in self.activity:
                grads.add(yielded[position], *seed)
        self.run(ops_of(forward), grads)

    def custom(self, op: Op, grads: Cotangents) -> None:
        entering = set(self.activity.sources[op])
        for x, grad in zip(op.operands, apply_rule(op, list(map(grads.rounded, op.results)))):
            if x in entering and grad is not None:
                grads.add(x, grad)
            elif x in entering:
                raise Error(
                    f"{op.attrs['rule']} closes over a value whose gradient is needed",
                    hint="pass that value as an argument, and return its gradient from the rule",
                ).at(op)

    def loop(self, op: Op, grads: Cotangents) -> None:
        """A second loop, which undoes the trips of the first, last to first.

        It starts with variables for the masks that enter it, and is built again while its body
        gives more. The third attempt has room for any mask.
        """
        carried = self.activity.carried(op)
        # The sums for outer values go on inside the loop, so that a row added costs only that row.
        outer = self.activity.captured(op)
        primals = [*(op.results[k] for k in carried), *outer]
        starts = [self.arrived(x, grads) for x in primals]
        packing = self.packings.setdefault(op, Packing(list(map(tensor_type, primals))))
        packing.widen(starts)
        for attempt in count(1):
            if attempt == 3:
                packing.forms = [self.widest_form(x) for x in primals]
            with suppress(_MasksOutgrewLoop), transaction():
                results = packing.unpack(self.backward_loop(op, carried, outer, packing, starts))
                break
        for value, cotangent in zip(outer, results[len(carried) :]):
            grads.replace(value, cotangent)
        for k, cotangent in zip(carried, results):
            if op.operands[k + 1] in self.activity:
                grads.add(op.operands[k + 1], *cotangent)

    def widest_form(self, node: Hashable) -> MaskForm:
        return MaskForm.WHOLE if node in self.activity.masked else MaskForm.NONE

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

        def undo(replay: Replay | None, packed: Sequence[Value]) -> list[Value]:
            """One step back: by the ops of `replay`, or else by the tape."""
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
                outgoing = [
                    Cotangent(inner.total(copy), inner.live(copy) if x in activity.masked else None)
                    for x, copy in zip(variables, inputs)
                ]
                if packing.widen(outgoing):
                    raise _MasksOutgrewLoop
                results = packing.pack(outgoing)
            prune(built, [x.ssa for x in results])
            return results

        if "checkpoints" in op.attributes:
            return undo_from_checkpoints(op, undo, packing.pack(starts), packing.types)
        tape = Tape(op, self.root)
        backward = pd_op.while_(tape.has_trips(), packing.pack(starts), packing.types)
        with Builder(backward.body):
            totals = undo(None, backward.args)
            cf.yield_([tape.has_trips(), *totals])
        tape.connect(body, backward.body)
        results: Sequence[Value] = backward.results
        return results

    def branch(self, op: Op, grads: Cotangents) -> None:
        """A second branch on the same condition, giving the cotangent of each outer value."""
        outer = self.activity.captured(op)
        seeds = {k: self.arrived(x, grads) for k, x in enumerate(op.results) if x in grads}
        running_sums = {x: self.arrived(x, grads) for x in outer if x in grads}
        backward = pd_op.if_(Value.of(op.operands[0])).op
        packing = Packing(list(map(tensor_type, outer)))
        sides = []
        for forward_block, backward_block in zip(op.blocks, backward.blocks):
            with Builder(backward_block):
                inner = Cotangents(running_sums.items())
                self.region(forward_block, seeds, inner)
                sides.append([self.arrived(x, inner) for x in outer])
            packing.widen(sides[-1])
        results = extend_results(backward, packing.types)
        for forward_block, backward_block, side in zip(op.blocks, backward.blocks, sides):
            with Builder(backward_block):
                cf.yield_(packing.pack(side))
            prune(ops_of(backward_block), [])
            Tape(op, self.root).connect(forward_block, backward_block)
        for value, cotangent in zip(outer, packing.unpack(results)):
            grads.replace(value, cotangent)

    def entry_packing(self, op: Op) -> Packing:
        """That of the tuples on the shadow of the stack that `op` works on."""
        stack, (_, positions) = cf.stack_of(op), self.shadows.of(op)
        popped = cf.joined_types([pop.results for pop in cf.pops(stack)])
        forms = (self.widest_form(cf.Slot(stack, k)) for k in positions)
        return Packing([popped[k] for k in positions], forms)

    def pop(self, op: Op, grads: Cotangents) -> None:
        transposed, positions = self.shadows.of(op)
        entry = [self.arrived(op.results[k], grads) for k in positions]
        cf.tuple_push(transposed.inlet, self.entry_packing(op).pack(entry))

    def push(self, op: Op, grads: Cotangents) -> None:
        (transposed, positions), packing = self.shadows.of(op), self.entry_packing(op)
        pushed = [op.operands[k + 1] for k in positions]
        # Tuples that were never popped lie at the bottom, and have no gradient to take.
        branch = pd_op.if_(cf.has_elements(transposed.stack), packing.types)
        with Builder(branch.then_block):
            cf.yield_(cf.tuple_pop(transposed.outlet, packing.types))
        with Builder(branch.else_block):
            cf.yield_(packing.pack([self.arrived(x, Cotangents()) for x in pushed]))
        for x, cotangent in zip(pushed, packing.unpack(branch.results)):
            if x in self.activity:
                grads.add(x, *cotangent)
