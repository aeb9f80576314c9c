"""Activity analysis: a value needs a derivative if it lies between an input and an output."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable, Sequence
from typing import cast

from xdsl.ir import SSAValue

from pir.autodiff.carried_cotangents import Packing
from pir.core.ir.traits import Trait
from pir.core.ir.types import TensorType, tensor_type
from pir.core.operation import Op, ancestors, block_of, walk
from pir.core.support.graphs import FlowGraph
from pir.dialects import cf


class Activity:
    """Reachability in the graph of data flows. Loops and stacks are only more edges in it."""

    def __init__(
        self,
        ops: Sequence[Op],
        inputs: Iterable[SSAValue],
        outputs: Iterable[SSAValue],
        blocked: Collection[SSAValue] = (),
        masked: Iterable[Hashable] = (),
        is_forward: bool = False,
    ) -> None:
        """Nothing flows through `blocked`. Ops outside `ops` want the masks of `masked`."""

        def carries(node: Hashable) -> bool:
            if not isinstance(node, SSAValue):
                return True
            return (
                isinstance(node.type, TensorType) and node.type.is_inexact and node not in blocked
            )

        flows = [
            (op, list(filter(carries, sources)), list(filter(carries, targets)))
            for op in walk(ops)
            if op.definition.differentiable
            for sources, targets in op.definition.flows(op)
        ]
        graph = FlowGraph((sources, targets) for _, sources, targets in flows)
        start: list[Hashable] = list(filter(carries, inputs))
        end: list[Hashable] = list(filter(carries, outputs))
        # Whatever this rank needs of a collective, another's inputs and outputs may lie behind it.
        collectives = {
            number: op
            for number, (op, _, _) in enumerate(flows)
            if op.has(Trait.COLLECTIVE) and tensor_type(op.results[0]).is_inexact
        }
        start += collectives
        end += collectives
        self._active = graph.downstream_of(start) & graph.upstream_of(end)
        needing = (k for k, (op, _, _) in enumerate(flows) if k in self._active and _needs_mask(op))
        #: The values and slots whose masks of live elements the derivative would go on to apply.
        self.masked = (graph.upstream_of if is_forward else graph.downstream_of)(
            [*masked, *needing]
        )

        #: For each op that a derivative passes through, the values by which it enters.
        self.sources: dict[Op, list[SSAValue]] = {}
        #: For each stack that a derivative passes through, those positions of its tuples.
        self.stacks: dict[Op, list[int]] = {}
        for number, (op, sources, targets) in enumerate(flows):
            if number in self._active:
                entering = (x for x in sources if isinstance(x, SSAValue) and x in self._active)
                self.sources.setdefault(op, []).extend(entering)
                for slot in targets:
                    if isinstance(slot, cf.Slot):
                        positions = {*self.stacks.get(slot.stack, ()), slot.position}
                        self.stacks[slot.stack] = sorted(positions)
        moves = (op for stack in self.stacks for op in cf.pushes(stack) + cf.pops(stack))
        #: The ops that a derivative mirrors even if none reaches them, and the regions around them:
        #: a transposed stack needs every push and pop, and the other ranks wait at each collective.
        self.mirrored = {
            holder for op in (*moves, *collectives.values()) for holder in (op, *ancestors(op))
        }

    def __contains__(self, value: SSAValue) -> bool:
        return value in self._active

    def packing(self, groups: Sequence[Sequence[SSAValue]]) -> Packing:
        """For one derivative of each group, such as the argument and result of a loop variable."""
        types = [tensor_type(group[0]) for group in groups]
        return Packing(types, [not self.masked.isdisjoint(group) for group in groups])

    def pass_through(self, op: Op, source: SSAValue, between: SSAValue) -> None:
        """`op` now reads `between`, which a new op has made of `source`."""
        self._active.add(between)
        if source in self.masked:
            self.masked.add(between)
        self.sources[cast(Op, between.owner)] = [source]
        self.sources[op] = [between if x is source else x for x in self.sources[op]]

    def carried(self, loop: Op) -> list[int]:
        """The positions of the loop variables that have a derivative."""
        variables = enumerate(zip(loop.blocks[0].args, loop.results))
        return [k for k, (arg, result) in variables if arg in self or result in self]

    def captured(self, op: Op) -> list[SSAValue]:
        """The outer values whose derivatives pass through the regions of `op`."""
        inside = list(walk([op]))
        blocks = {block for inner in inside for block in inner.blocks}
        read = (
            value
            for inner in inside[1:]
            for value in (
                inner.operands if inner.has(Trait.TERMINATOR) else self.sources.get(inner, ())
            )
        )
        return list(dict.fromkeys(x for x in read if x in self and block_of(x) not in blocks))


def _needs_mask(op: Op) -> bool:
    definition = op.definition
    is_expanded = definition.vjp is None and definition.expand is not None
    return is_expanded or definition.needs_mask(op)
