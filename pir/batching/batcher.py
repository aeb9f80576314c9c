"""`vmap`: the ops of one lane built again for all lanes.

Lanes run in step where they can. A loop or branch whose condition differs between them runs under
a mask, or else lane by lane. Under a mask, a lane that has dropped out computes on, with operands
that cannot make an op fail, and its results are left out. The tape records who took part in a trip.
Since that makes every lane's tape as long as the longest, a processor takes a few lanes at a time.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from xdsl.ir import Block, SSAValue

from pir.autodiff.custom_vjp import rule_of
from pir.batching.divergence import Divergence
from pir.batching.predication import keeps_zeros, lanes_per_group
from pir.core.building.builder import Builder, derived_from, is_for_gpu, state
from pir.core.building.value import Value, handles
from pir.core.cloning import Cloner
from pir.core.definition import unpack
from pir.core.definition.composite import expand
from pir.core.definition.op_def import safe_operands_of
from pir.core.ir.attributes import Labelled
from pir.core.ir.interfaces import IfLike, LoopLike
from pir.core.ir.types import BOOL, INT64, TensorType, tensor_type
from pir.core.operation import Op, erase, ops_of, outer_values, walk
from pir.dialects import builtin, cf, pd_op
from pir.dialects.pd_op.control.custom_gradient import Backward, Forward
from pir.dialects.pd_op.control.loops import repeat
from pir.dialects.pd_op.shape.dynamic_shapes import size_of
from pir.dialects.pd_op.support.batching import Batched
from pir.transforms.cost_model import FOR_GPU
from pir.transforms.loop_utils import stack_rows
from pir.transforms.mask_predication.rewriting import uncompact

LaneFunction = Callable[[Sequence[Value]], Sequence[Value]]


class Mask(NamedTuple):
    """The lanes that take part. In a loop there is always one, but not in a branch."""

    lanes: Value
    may_be_empty: bool


def batch(function: LaneFunction, inputs: Sequence[Value], mask: Mask | None = None) -> list[Value]:
    """`function` of each row of `inputs`, with its results stacked."""
    return [x.stacked() for x in on_lanes(function, inputs, mask)]


def on_lanes(
    function: LaneFunction, inputs: Sequence[Value], mask: Mask | None = None
) -> list[Batched]:
    """Like `batch`, but a result that is the same for each row is given only once."""
    # One lane is traced into a region of its own, which is then dropped.
    starts = [_one_lane_like(x) for x in inputs]
    draft = pd_op.while_(False, starts)
    with Builder(draft.body):
        end = cf.yield_.create(function(draft.args), (), {})
    if is_for_gpu() and state.may_speculate:  # or each lane would have a shape of its own
        uncompact(draft.body, FOR_GPU, lambda op: True, is_final=False)
    results = list(end.operands)
    erase(end)
    ops = ops_of(draft.body)
    batcher = _Batcher(ops, dict(zip(draft.body.args, inputs)), mask, prefers_masks=is_for_gpu())
    batcher.run(ops, results)
    for op in (draft.op, *(start.op for start in starts)):
        erase(op)
    return list(map(batcher.lane, results))


def _one_lane_like(x: Value) -> Any:
    return pd_op.full_with_tensor([size_of(x, axis) for axis in range(1, x.ndim)], 0, x.dtype)


class _Batcher:
    def __init__(
        self,
        ops: Sequence[Op],
        inputs: dict[SSAValue, Value],
        mask: Mask | None,
        prefers_masks: bool,
    ) -> None:
        self.varying = Divergence(ops, inputs, prefers_masks)
        self.may_group = not prefers_masks
        self.cloner = Cloner(inputs.items())
        self.lanes_of, self.mask = next(iter(inputs.values())), mask
        #: The stacks that also hold the mask of each trip.
        self.with_masks = {
            cf.stack_of(pop)
            for loop, pop in self.varying.first_pops.items()
            if loop in self.varying
        }
        self.rules = {
            LoopLike: self.loop,
            IfLike: self.branch,
            pd_op.custom_vjp: self.custom,
            cf.tuple_push: self.push,
            cf.tuple_pop: self.pop,
        }

    def lane(self, value: SSAValue) -> Batched:
        return Batched(self.cloner[value], value in self.varying, self.lanes_of)

    def spread(self, value: SSAValue) -> Any:
        return self.lane(value).stacked()

    def like(self, value: SSAValue, target: Hashable) -> Any:
        """`value` with an axis of lanes if `target`, a value or a slot, has one."""
        return self.spread(value) if target in self.varying else self.cloner[value]

    def type_of(self, value: SSAValue) -> TensorType:
        kind, lanes = tensor_type(value), self.lanes_of.shape[0]
        return kind.with_shape((lanes, *kind.shape)) if value in self.varying else kind

    def define(self, old: Sequence[SSAValue], new: Sequence[Value]) -> None:
        self.cloner.values.update(zip(old, (x.ssa for x in new), strict=True))

    def run(self, ops: Sequence[Op], kept: Sequence[SSAValue]) -> None:
        """`kept` are needed afterwards, though no op may use them."""
        waiting: list[Op] = []
        for op in ops:
            if self.varying.runs_by_lanes(op):
                waiting.append(op)
                continue
            if op not in self.varying.stretches:
                self.lane_by_lane(waiting, kept)
                waiting = []
            if op.definition is not builtin.combine:  # its users see through it
                with derived_from(op):
                    results = self.rules.get(op.kind, self.ordinary)(op)
                self.define(op.results, unpack(results))
        self.lane_by_lane(waiting, kept)

    def region(self, ops: Sequence[Op], targets: Sequence[Hashable]) -> list[Value]:
        *computing, end = ops
        self.run(computing, ())
        return list(map(self.like, end.operands, targets))

    def ordinary(self, op: Op) -> Any:
        definition, operands = op.definition, list(map(self.lane, op.inputs))
        acts_on_lanes = definition.has_effect and any(x.varies for x in operands)
        if not (acts_on_lanes or any(x in self.varying for x in op.results)):
            return self.once_for_all(op, operands)
        if definition is builtin.split:
            return list(map(self.like, op.inputs, op.results))
        guarded = self.guarded(op, operands)
        rule = definition.vmap
        if rule and guarded and (results := rule(*guarded, **op.attrs)) is not None:
            return results
        is_static = all(tensor_type(x).is_static for x in op.inputs)
        if definition.expand is None or not (is_static or definition.kernel is None):
            self.lane_by_lane([op], op.results)
            return [self.cloner[x] for x in op.results]

        def expanded(lanes: Sequence[Value]) -> Sequence[Value]:
            given = iter(lanes)
            values = [next(given) if x.varies else x.value for x in operands]
            return expand(definition, values, op.attrs)

        return batch(expanded, [x.value for x in operands if x.varies], self.mask)

    def once_for_all(self, op: Op, operands: Sequence[Batched]) -> Sequence[Value]:
        """Any operand that varies is read only for its shape."""
        definition = op.definition
        values = [_one_lane_like(x.value) if x.varies else x.value for x in operands]

        def build() -> Sequence[Value]:
            return handles(definition.create(values, op.result_types, op.attrs).results)

        is_safe = keeps_zeros(definition) and not definition.can_raise(op)
        if is_safe or cf.is_stack_op(definition) or not (self.mask and self.mask.may_be_empty):
            return build()
        return _only_if(self.mask.lanes.any(), build, op.results)

    def guarded(self, op: Op, operands: Sequence[Batched]) -> Sequence[Batched] | None:
        """So that a lane which has dropped out neither raises, nor leaks NaN into a gradient."""
        if self.mask is None:
            return operands
        if (idle := safe_operands_of(op)) is None:
            return None
        guarded, active = list(operands), Batched.of(self.mask.lanes)
        for k, x in enumerate(operands):
            may_leak = x.varies and x.value.type.is_float and not keeps_zeros(op.definition)
            if may_leak or (k in idle and (x.varies or self.mask.may_be_empty)):
                matters = active.aligned(x.ndim) if x.varies else active.value.any()
                guarded[k] = x._replace(value=pd_op.where(matters, x.value, idle.get(k, int)()))
        return guarded

    def lane_by_lane(self, ops: Sequence[Op], kept: Sequence[SSAValue]) -> None:
        if not ops:
            return
        inside = set(walk(ops))
        needed = [
            x
            for op in ops
            for x in op.results
            if x in kept or any(use.operation not in inside for use in x.uses)
        ]

        width = min(lanes_per_group(ops, self.varying), self.lanes_of.shape[0])
        if width > 1 and self.may_group and not self.mask:
            return self.group_by_group(ops, needed, width)

        def one_lane() -> Sequence[Value]:
            outer = ((x, self.cloner[x]) for x in outer_values(ops))
            cloner = Cloner((x, new[lane] if x in self.varying else new) for x, new in outer)
            cloner.copy(ops)
            return [cloner[x] for x in needed]

        with derived_from(ops[0]):
            count, first = pd_op.numel(self.lanes_of, 0), pd_op.full((), 0, INT64)
            loop = pd_op.while_(first < count, [first])
            with Builder(loop.body):
                (lane,) = loop.args
                rows = (
                    _only_if(self.mask.lanes[lane], one_lane, needed) if self.mask else one_lane()
                )
                following = lane + 1
                cf.yield_([following < count, following])
            self.define(needed, stack_rows(loop.op, lane, rows, self.lanes_of))

    def group_by_group(self, ops: Sequence[Op], needed: Sequence[SSAValue], width: int) -> None:
        """`width` lanes at a time. The last group overlaps the one before, so that it is full."""
        count, outer = self.lanes_of.shape[0], {x: self.lane(x) for x in outer_values(ops)}

        def one_group(done: Value, *stacked: Value) -> list[Value]:
            first = pd_op.minimum(done, count - width)
            lanes = slice(first, first + width)
            rows = {x: lane.value[lanes] for x, lane in outer.items() if lane.varies}
            group = _Batcher(ops, rows, None, prefers_masks=True)
            shared = [x for x in outer if x not in rows]
            group.define(shared, [outer[x].value for x in shared])
            group.run(ops, needed)
            filled = (whole.at[lanes].set(group.spread(x)) for whole, x in zip(stacked, needed))
            return [done + width, *filled]

        with derived_from(ops[0]):
            blanks = [pd_op.full(kind.shape, 0, kind.dtype) for kind in map(self.type_of, needed)]
            _, *stacked = repeat(lambda done, *_: done < count, one_group, [0, *blanks])
        self.define(needed, stacked)

    def holds(self, cond: SSAValue) -> Any:
        return self.spread(cond).reshape(-1)

    def among_active(self, lanes: Value) -> Any:
        return lanes & self.mask.lanes if self.mask else lanes

    @contextmanager
    def under(self, mask: Mask | None) -> Iterator[None]:
        outer, self.mask = self.mask, mask
        yield
        self.mask = outer

    def loop(self, op: Op) -> Sequence[Value]:
        body, cond = LoopLike(op).body, LoopLike(op).condition
        starts = list(map(self.like, LoopLike(op).starts, body.args))
        pop = self.varying.first_pops.get(op)
        if op in self.varying and pop is None:
            return self.masked_loop(op, starts)
        goes, mask = self.cloner[cond], self.mask
        if mask and mask.may_be_empty and pop is None:
            goes = goes & mask.lanes.any()
        loop = pd_op.while_(goes, starts, list(map(self.type_of, body.args)), **op.attrs)
        self.define(body.args, loop.args)
        with Builder(loop.body):
            if op in self.varying and pop:
                cf.yield_(self.trip_undone(body, pop, loop.args))
            else:
                with self.under(mask and Mask(mask.lanes, False)):
                    cf.yield_(self.region(ops_of(body), [None, *body.args]))
        return loop.results

    def masked_loop(self, op: Op, starts: Sequence[Value]) -> Sequence[Value]:
        (body,), entering = op.blocks, self.among_active(self.holds(LoopLike(op).condition))
        loop = pd_op.while_(entering.any(), [entering, *starts], **op.attrs)
        active, *variables = loop.args
        self.define(body.args, variables)
        with Builder(loop.body), self.under(Mask(active, False)):
            _, *nexts = self.region(ops_of(body), [None, *body.args])
            still = active & self.holds(LoopLike(op).next_condition)
            cf.yield_([still.any(), still, *_select(active, nexts, variables)])
        return loop.results[1:]

    def trip_undone(self, body: Block, pop: Op, variables: Sequence[Value]) -> list[Value]:
        """By the lanes that took it. The others wait until the tape comes to their last trip."""
        types = [*map(self.type_of, pop.results), TensorType(self.lanes_of.shape[:1], BOOL)]
        *saved, active = cf.tuple_pop(self.cloner[pop.operands[0]], types)
        self.define(pop.results, saved)
        with self.under(Mask(active, False)):
            rest = [op for op in ops_of(body) if op is not pop]
            again, *nexts = self.region(rest, [None, *body.args])
        return [again, *_select(active, nexts, variables)]

    def branch(self, op: Op) -> Sequence[Value]:
        if op in self.varying:
            holds, results = self.holds(IfLike(op).condition), []
            for block, taking in zip(op.blocks, (holds, ~holds)):
                with self.under(Mask(self.among_active(taking), True)):
                    results.append(self.region(ops_of(block), op.results))
            return _select(holds, *results)
        branch = pd_op.if_(self.cloner[IfLike(op).condition], list(map(self.type_of, op.results)))
        for old, new in zip(op.blocks, branch.op.blocks):
            with Builder(new):
                cf.yield_(self.region(ops_of(old), op.results))
        return branch.results

    def push(self, op: Op) -> None:
        (inlet, *values), stack = op.operands, cf.stack_of(op)
        entry = [self.like(x, cf.Slot(stack, position)) for position, x in enumerate(values)]
        masks = [self.mask.lanes] if self.mask and stack in self.with_masks else []
        cf.tuple_push(self.cloner[inlet], [*entry, *masks])

    def pop(self, op: Op) -> Sequence[Value]:
        return cf.tuple_pop(self.cloner[op.operands[0]], list(map(self.type_of, op.results)))

    def custom(self, op: Op) -> Any:
        if op.results[0] not in self.varying:
            return self.ordinary(op)
        count = len(op.results)
        rule = Labelled(op.attrs["rule"], _batched_rule(rule_of(op), count))
        return op.definition.build(*map(self.spread, op.operands), rule=rule, results=count)


def _only_if(
    cond: Value, build: Callable[[], Sequence[Value]], like: Sequence[SSAValue]
) -> Sequence[Value]:
    """What `build` gives, or else zeros."""
    types = list(map(tensor_type, like))
    branch = pd_op.if_(cond, types)
    with Builder(branch.then_block):
        cf.yield_(build())
    with Builder(branch.else_block):
        cf.yield_([pd_op.full(kind.shape, 0, kind.dtype) for kind in types])
    return branch.results


def _select(mask: Value, yes: Sequence[Value], no: Sequence[Value]) -> list[Value]:
    chooser = Batched.of(mask)
    return [
        a if a is b else pd_op.where(chooser.aligned(a.ndim - 1), a, b) for a, b in zip(yes, no)
    ]


def _batched_rule(rule: Forward, count: int) -> Forward:
    """A user's rule for `count` results, which is mapped over the lanes once it is needed."""

    def forward(inputs: Sequence[Value]) -> tuple[Sequence[Value], Sequence[Value], Backward]:
        ways_back = []

        def one_lane(lanes: Sequence[Value]) -> Sequence[Value]:
            outs, residuals, backward = rule(lanes)
            ways_back.append(backward)
            return [*outs, *residuals]

        stacked = batch(one_lane, inputs)
        return stacked[:count], stacked[count:], _batched_way_back(ways_back[0])

    return forward


def _batched_way_back(backward: Backward) -> Backward:
    def way_back(residuals: Sequence[Value], grads: Sequence[Value]) -> list[Value | None]:
        found: list[Value | None] = []

        def one_lane(lanes: Sequence[Value]) -> Sequence[Value]:
            found.extend(backward(lanes[len(grads) :], lanes[: len(grads)]))
            return [grad for grad in found if grad is not None]

        stacked = iter(batch(one_lane, [*grads, *residuals]))
        return [None if grad is None else next(stacked) for grad in found]

    return way_back
