"""Divergence analysis: which values vary across the batch, and which ops must run sequentially."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import cast

from xdsl.ir import SSAValue

from pir.analysis.carried_buffers import carried_from, is_large
from pir.analysis.size_dependence import bounds, is_static, selects, sizing_inputs
from pir.batching.predication import are_tapes_mirrored, can_run_masked, forward_loop_of, is_cheap
from pir.core.definition.grad_op import GradOp
from pir.core.diagnostics.errors import Error
from pir.core.ir.interfaces import LoopLike, RegionBranch
from pir.core.ir.traits import Trait
from pir.core.ir.types import TensorType
from pir.core.operation import Op, ancestors, outer_values, parent_of, producer, users, walk
from pir.core.support.graphs import reachable
from pir.dialects import cf, pd_op


@dataclass(frozen=True)
class _Sequential:
    op: Op


class Divergence:
    """Reachability from the inputs, in a graph of values, stack slots and ops.

    A loop or branch is reached if its condition varies, and so is the backward loop of such a loop.
    It is predicated if it can be and, unless `prefers_masks`, if it is cheap and has no tape.
    Otherwise it runs sequentially, and its results are stacked. A result that cannot be stacked (a
    stack, or a tensor whose size may vary) keeps all ops up to its last use in the same loop.
    """

    def __init__(
        self,
        ops: Sequence[Op],
        inputs: Iterable[SSAValue],
        prefers_masks: bool,
        shared: Container[Hashable] = (),
    ) -> None:
        """The `shared` values never vary, since the whole batch works on one of each."""
        self._inside = set(walk(ops))
        self._prefers_masks = prefers_masks
        self._with_tapes = prefers_masks and are_tapes_mirrored(self._inside)
        self._edges: defaultdict[Hashable, list[Hashable]] = defaultdict(list)
        self._reached: set[Hashable] = set()
        #: Ops within the live range of such a result. Those that do not vary are hoisted.
        self.spanned: set[Op] = set()
        #: For each backward loop, its first pop from the tape of the forward loop.
        self.first_pops: dict[Op, Op] = {}
        for op in walk(ops):
            self._connect(op)
        start: list[Hashable] = list(inputs)
        while start:
            self._reached |= reachable(
                start, lambda node: (x for x in self._successors(node) if x not in shared)
            )
            start = [
                _Sequential(op) for op in self._also_sequential() if not self.is_sequential(op)
            ]

    def __contains__(self, node: Hashable) -> bool:
        """Whether a value, a slot, or the condition of a loop or branch varies across the batch."""
        return node in self._reached

    def is_sequential(self, op: Op) -> bool:
        return _Sequential(op) in self._reached

    def _connect(self, op: Op) -> None:
        is_custom = op.definition is pd_op.custom_vjp
        flows = [(op.operands, op.results)] if is_custom else op.definition.flows(op)
        for sources, targets in flows:
            self._edges[flow := object()] = list(targets)  # a node, so the graph stays linear
            for source in sources:
                self._edges[source].append(flow)
        for condition in RegionBranch.of(op).conditions if op.implements(RegionBranch) else ():
            self._edges[condition].append(op)
        if op.definition is cf.tuple_pop and (forward := forward_loop_of(op)) in self._inside:
            self.first_pops.setdefault(_parent(op), op)
            self._edges[forward].append(_parent(op))
        for x in (*sizing_inputs(op), *bounds(op)):
            self._edges[x].append(_Sequential(op))

    def _successors(self, node: Hashable) -> Iterator[Hashable]:
        if node in self._reached:
            return
        if isinstance(node, _Sequential):
            yield from node.op.results
            yield from map(_Sequential, self._coupled_with(node.op))
        elif isinstance(node, Op):
            yield from (*node.results, *node.blocks[0].args, *self._edges[node])
            would_gain = self._prefers_masks or is_cheap(node)
            if not (would_gain and can_run_masked(node, self._with_tapes)):
                yield _Sequential(node)
        else:
            yield from self._edges[node]

    def _coupled_with(self, op: Op) -> Iterator[Op]:
        """The ops that share something with `op` that cannot be stacked."""
        for x in {*op.operands, *outer_values([op])}:
            if not isinstance(x.type, TensorType):
                if (source := cast(Op, producer(x))) in self._inside:
                    yield source
                elif source.definition is cf.stack_create:
                    raise Error("its stack must be created inside the function under vmap").at(op)
        uses = (user for x in op.results if not is_static(x) for user in users(x))
        left = {next(o for o in (use, *ancestors(use)) if o.parent is op.parent) for use in uses}
        yield from (_parent(use) if use.has(Trait.TERMINATOR) else use for use in left)
        while left:
            op = cast(Op, op.next_op)
            left.discard(op)
            if not op.has(Trait.TERMINATOR):
                self.spanned.add(op)

    def _also_sequential(self) -> Iterator[Op]:
        for op in self.spanned:
            has_effect = any(inner.definition.has_effect for inner in walk([op]))
            if has_effect or any(x in self for x in outer_values([op])):
                yield op
        # Unstacking and restacking a buffer in each iteration would copy all of it.
        for op in filter(self.is_sequential, self._inside):
            loops = [x for x in ancestors(op) if x.implements(LoopLike) and x in self._inside]
            if loops and _touches_part(op, self):
                yield loops[0]


def _parent(op: Op) -> Op:
    return cast(Op, parent_of(op.parent))


def _touches_part(op: Op, varying: Divergence) -> bool:
    """Whether `op` may need only a part of a large value that varies, or forward it unchanged."""
    outer = set(outer_values([op]))
    gradients = op.results if isinstance(op.definition, GradOp) else ()
    buffers = {x for x in (*outer, *gradients) if x in varying and is_large(x)}
    kinds = (inner.definition for inner in walk([op]))
    return bool(buffers) and (
        any(map(selects, kinds))
        or any(carried_from(x, outer) <= buffers for x in op.results if op.regions)
    )
