"""Forward mode: each op is followed by those that give the tangents of its results.

No op declares a rule for it. A `vjp` is linear in its gradient, and its transpose is the rule.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from typing import Any

from xdsl.ir import OpResult, SSAValue

from pir.autodiff.activity import Activity
from pir.autodiff.carried_cotangents import Packing
from pir.autodiff.cotangents import Cotangent, Cotangents
from pir.autodiff.pullback import Recording
from pir.autodiff.reverse_mode import backpropagate
from pir.autodiff.shadow_stacks import ShadowStacks
from pir.core.building.builder import Builder, derived_from
from pir.core.building.transactions import discard, prune, transaction
from pir.core.building.value import Value, handles
from pir.core.cloning import Cloner
from pir.core.definition.composite import expand
from pir.core.ir.interfaces import IfLike, LoopLike, RegionBranch
from pir.core.ir.types import working_dtype
from pir.core.operation import Op, ops_of, terminator, walk
from pir.core.support.graphs import FlowGraph
from pir.dialects import cf, pd_op
from pir.dialects.pd_op.control.loops import count_up
from pir.dialects.pd_op.elementwise.complex_numbers import real_part
from pir.dialects.pd_op.support.promotion import convert
from pir.transforms.loop_utils import add_variables, also_yield, extend_results


def push_forward(
    ops: Sequence[Op], seeds: Sequence[tuple[Value, Cotangent]], outputs: Sequence[Value]
) -> list[Value]:
    """The tangents of `outputs`, given pairs of a value that `ops` read and its tangent."""
    activity = Activity(ops, [x.ssa for x, _ in seeds], [x.ssa for x in outputs], is_forward=True)
    with Builder.before(ops[0]) if ops else nullcontext():  # where float16 is widened
        tangents = Cotangents((x.ssa, tangent) for x, tangent in seeds)
    _ForwardPass(activity, tangents).run(ops)
    return [tangents.rounded(x.ssa) for x in outputs]


class _ForwardPass:
    def __init__(self, activity: Activity, tangents: Cotangents) -> None:
        self.activity, self.tangents = activity, tangents
        self.shadows = ShadowStacks(activity)
        #: The masks that each loop was last found to need, in case it is built again.
        self.packings: dict[Op, Packing] = {}
        self.rules = {
            LoopLike: self.loop,
            IfLike: self.branch,
            cf.stack_create: self.shadows.create,
            cf.tuple_push: self.push,
            cf.tuple_pop: self.pop,
        }

    def known(self, values: Iterable[SSAValue]) -> Cotangents:
        """A copy, so that the zeros which it makes for the other values stay in their region."""
        return Cotangents(
            (x, self.tangents.get(x, True)) for x in set(values) if x in self.tangents
        )

    def define(self, values: Iterable[SSAValue], tangents: Iterable[Cotangent]) -> None:
        for value, tangent in zip(values, tangents):
            self.tangents.replace(value, tangent)

    def run(self, ops: Sequence[Op]) -> None:
        activity = self.activity
        for op in ops:
            if op in activity.sources or op in activity.mirrored or op in activity.stacks:
                with Builder.after(op), derived_from(op):
                    self.rules.get(op.kind, self.ordinary)(op)

    def ordinary(self, op: Op) -> None:
        kind, sources = op.definition, list(dict.fromkeys(self.activity.sources[op]))
        is_composite = kind.expand and not kind.vjp and kind is not pd_op.custom_vjp
        results = [x for x in op.results if x in self.activity]
        with transaction() as built:
            derive = self.expanded if is_composite else self.transposed
            tangents, drafts = derive(op, sources, results, built)
        prune(built, [x.ssa for tangent in tangents for x in tangent if x is not None], drafts)
        self.define(results, tangents)

    def expanded(
        self, op: Op, sources: list[SSAValue], results: list[OpResult], built: list[Op]
    ) -> tuple[list[Cotangent], list[Op]]:
        expansion = expand(op.definition, handles(op.inputs), op.attrs)
        ops = [inner for inner in built if inner.parent is op.parent]
        outputs = {x: expansion[x.index].ssa for x in results}
        masked = [outputs[x] for x in results if x in self.activity.masked]
        activity = Activity(ops, sources, outputs.values(), masked=masked, is_forward=True)
        _ForwardPass(activity, tangents := self.known(sources)).run(ops)
        return [tangents.get(outputs[x], x in self.activity.masked) for x in results], []

    def transposed(
        self, op: Op, sources: list[SSAValue], results: list[OpResult], built: list[Op]
    ) -> tuple[list[Cotangent], list[Op]]:
        """The tangents of `results`, and the ops of the `vjp`, which must not run."""
        stand_ins = [pd_op.zeros_like(x, working_dtype(x.dtype)) for x in handles(results)]
        with Recording() as vjp:
            grads = backpropagate(
                [op], zip(handles(results), map(Cotangent, stand_ins)), self.activity
            )
            outputs = list(map(grads.total, sources))
        ops, known = vjp.ops, self.known(sources)
        if _steers(stand_ins, ops):
            pairs = [(output, known.total(x)) for output, x in zip(outputs, sources)]
            by_rows = [Cotangent(_row_by_row(ops, x, pairs)) for x in stand_ins]
            discard(ops)
            return by_rows, []
        seeds = [(output, known.get(x, True)) for output, x in zip(outputs, sources)]
        inputs = {x: stand_in.ssa for x, stand_in in zip(results, stand_ins)}
        masked = [inputs[x] for x in results if x in self.activity.masked]
        activity = Activity(ops, inputs.values(), [x.ssa for x in outputs], masked=masked)
        found = backpropagate(ops, seeds, activity)
        tangents = [found.get(inputs[x], x in self.activity.masked) for x in results]
        _read_shapes_from_zeros(built, {x for each in ops for x in each.results})
        return tangents, ops

    def read(self, packing: Packing, values: Sequence[SSAValue]) -> list[Cotangent]:
        return packing.read(self.known(values), values)

    def loop(self, op: Op) -> None:
        loop = LoopLike(op)
        variables = loop.variables
        active = [variables[k] for k in self.activity.carried(op)]
        packing = self.activity.packing([(x.result, x.arg) for x in active])
        packing = self.packings.setdefault(op, packing)

        def build() -> list[Value]:
            with Builder.before(op):
                args, results = add_variables(op, packing.pack(starts), packing.types)
            self.define((x.arg for x in active), packing.unpack(args))
            self.run(ops_of(loop.body))
            with Builder(loop.body):
                also_yield(op, 0, packing.pack_next(self.read(packing, [x.next for x in active])))
            return results

        with Builder.before(op):
            starts = self.read(packing, [x.start for x in active])
        self.define((x.result for x in active), packing.unpack(packing.build_loop(starts, build)))

    def branch(self, op: Op) -> None:
        active = [x for x in op.results if x in self.activity]
        packing, sides = self.activity.packing(list(zip(active))), []
        for block in op.blocks:
            self.run(ops_of(block))
            with Builder(block):
                sides.append(
                    self.read(packing, [terminator(block).operands[x.index] for x in active])
                )
            packing.widen(sides[-1])
        self.define(active, packing.unpack(extend_results(op, packing.types)))
        for position, (block, side) in enumerate(zip(op.blocks, sides)):
            with Builder(block):
                also_yield(op, position, packing.pack(side))

    def push(self, op: Op) -> None:
        stack, positions, packing = self.shadows.of(op)
        entry = self.read(packing, [op.operands[k + 1] for k in positions])
        cf.tuple_push(stack.inlet, packing.pack(entry))

    def pop(self, op: Op) -> None:
        stack, positions, packing = self.shadows.of(op)
        entry = packing.unpack(cf.tuple_pop(stack.outlet, packing.types))
        self.define((op.results[k] for k in positions), entry)


def _steers(grads: Sequence[Value], ops: Sequence[Op]) -> bool:
    """Whether a condition depends on `grads`, as in a rule that iterates until it converges.

    Such a rule cannot be transposed, since for zeros it would not iterate at all.
    """
    deciding = [x for op in walk(ops) if op.regions for x in RegionBranch.of(op).conditions]
    graph = FlowGraph(
        flow for op in walk(ops if deciding else []) for flow in op.definition.flows(op)
    )
    return not graph.downstream_of(x.ssa for x in grads).isdisjoint(deciding)


def _row_by_row(ops: Sequence[Op], grad: Value, pairs: Sequence[tuple[Value, Value]]) -> Any:
    """A tangent, by running the `vjp` in `ops` once for each element of its incoming `grad`.

    `pairs` holds each outgoing gradient, with the tangent of that operand.
    """

    def add_row(k: Value, tangent: Value) -> list[Value]:
        for unit in (1, 1j) if grad.type.is_complex else (1,):
            basis = convert(pd_op.positions(grad) == k, grad.dtype) * unit
            cloner = Cloner([(grad.ssa, basis)])
            cloner.copy(ops)
            slope = sum(real_part(pd_op.sum(cloner[x] * along)) for x, along in pairs)
            tangent = pd_op.where(basis != 0, tangent + convert(slope, grad.dtype) / unit, tangent)
        return [tangent]

    return count_up(pd_op.numel(grad), add_row, [grad])[0]


def _read_shapes_from_zeros(built: Sequence[Op], unwanted: set[SSAValue]) -> None:
    """So that nothing is left of the `vjp` that was transposed."""
    for op in list(built):
        for position in op.definition.shape_only(op) if op.parent else ():
            if (x := op.operands[position]) in unwanted and Value.of(x).type.is_static:
                with Builder.before(op):
                    op.operands[position] = pd_op.zeros_like(Value.of(x)).ssa
