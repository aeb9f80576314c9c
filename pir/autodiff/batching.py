"""`vmap`: the ops of one lane built again for all lanes.

Lanes run in step where they can. A loop or branch whose condition differs between them runs under
a mask if a lane that has dropped out can do no harm in it, and otherwise lane by lane.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from xdsl.ir import Block, SSAValue

from pir.autodiff.batch_rules import Lane, batched
from pir.autodiff.custom import rule_of
from pir.autodiff.divergence import Divergence
from pir.autodiff.structured import stack_rows
from pir.core.builder import Builder, derived_from
from pir.core.copying import Copier
from pir.core.definition import unpack
from pir.core.expansion import expand
from pir.core.operation import Op, erase, ops_of, outer_values, terminator, walk
from pir.core.types import INT64, TensorType, tensor_type
from pir.core.value import Value, handles
from pir.dialects import builtin, cf, pd_op
from pir.dialects.pd_op.custom import Backward, Forward, NamedRule
from pir.dialects.pd_op.sizes import size_of

LaneFunction = Callable[[Sequence[Value]], Sequence[Value]]


def batch(function: LaneFunction, inputs: Sequence[Value]) -> list[Value]:
    """`function` of each row of `inputs`, with its results stacked."""
    return [x.spread(inputs[0]) for x in on_lanes(function, inputs)]


def on_lanes(function: LaneFunction, inputs: Sequence[Value]) -> list[Lane]:
    """Like `batch`, but a result that is the same for each row is given only once."""
    # One lane is traced into a region of its own, which is then dropped.
    starts = [_one_lane_like(x) for x in inputs]
    draft = pd_op.while_(False, starts)
    with Builder(draft.body):
        results = [x.ssa for x in function(draft.args)]
    ops = ops_of(draft.body)
    batcher = _Batcher(ops, dict(zip(draft.body.args, inputs)), inputs[0])
    batcher.run(ops, results)
    for op in (draft.op, *(start.op for start in starts)):
        erase(op)
    return list(map(batcher.lane, results))


def _one_lane_like(x: Value) -> Any:
    return pd_op.full_with_tensor([size_of(x, axis) for axis in range(1, x.ndim)], 0, x.dtype)


class _Batcher:
    def __init__(self, ops: Sequence[Op], inputs: dict[SSAValue, Value], lanes_of: Value) -> None:
        self.varying = Divergence(ops, inputs)
        self.copier = Copier(inputs.items())
        self.lanes_of = lanes_of
        self.rules = {
            pd_op.while_: self.loop,
            pd_op.if_: self.branch,
            pd_op.custom_vjp: self.custom,
            cf.tuple_push: self.push,
            cf.tuple_pop: self.pop,
        }

    def lane(self, value: SSAValue) -> Lane:
        return Lane(self.copier[value], value in self.varying)

    def spread(self, value: SSAValue) -> Any:
        return self.lane(value).spread(self.lanes_of)

    def like(self, value: SSAValue, target: Hashable) -> Any:
        """`value` with an axis of lanes if `target`, a value or a slot, has one."""
        return self.spread(value) if target in self.varying else self.copier[value]

    def type_of(self, value: SSAValue) -> TensorType:
        kind, lanes = tensor_type(value), self.lanes_of.shape[0]
        return kind.with_shape((lanes, *kind.shape)) if value in self.varying else kind

    def define(self, old: Sequence[SSAValue], new: Sequence[Value]) -> None:
        self.copier.values.update(zip(old, (x.ssa for x in new), strict=True))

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
                    results = self.rules.get(op.definition, self.ordinary)(op)
                self.define(op.results, unpack(results))
        self.lane_by_lane(waiting, kept)

    def region(self, block: Block, targets: Sequence[Hashable]) -> list[Value]:
        self.run(ops_of(block)[:-1], ())
        return list(map(self.like, terminator(block).operands, targets))

    def ordinary(self, op: Op) -> Any:
        definition, operands = op.definition, list(map(self.lane, op.inputs))
        acts_on_lanes = definition.has_effect and any(x.varies for x in operands)
        if not (acts_on_lanes or any(x in self.varying for x in op.results)):
            # Any operand that varies is read only for its shape.
            values = [_one_lane_like(x.value) if x.varies else x.value for x in operands]
            return handles(definition.create(values, op.result_types, op.attrs).results)
        if definition is builtin.split:
            return list(map(self.like, op.inputs, op.results))
        if (results := batched(definition, op, operands, self.lanes_of)) is not None:
            return results
        is_static = all(tensor_type(x).is_static for x in op.inputs)
        if definition.expand is None or not (is_static or definition.kernel is None):
            self.lane_by_lane([op], op.results)
            return [self.copier[x] for x in op.results]

        def expanded(lanes: Sequence[Value]) -> Sequence[Value]:
            given = iter(lanes)
            values = [next(given) if x.varies else x.value for x in operands]
            return expand(definition, values, op.attrs)

        return batch(expanded, [x.value for x in operands if x.varies])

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
        with derived_from(ops[0]):
            count, first = pd_op.numel(self.lanes_of, 0), pd_op.full((), 0, INT64)
            loop = pd_op.while_(first < count, [first])
            with Builder(loop.body):
                (lane,) = loop.args
                copier = Copier((x, self.lane(x).row(lane)) for x in outer_values(ops))
                copier.copy(ops)
                following = lane + 1
                cf.yield_([following < count, following])
            rows = [copier[x] for x in needed]
            self.define(needed, stack_rows(loop.op, lane, rows, self.lanes_of))

    def mask(self, cond: SSAValue) -> Any:
        return self.spread(cond).reshape(-1)

    def loop(self, op: Op) -> Sequence[Value]:
        (body,), (cond, *initial) = op.blocks, op.operands
        starts = list(map(self.like, initial, body.args))
        if op not in self.varying:
            types = list(map(self.type_of, body.args))
            loop = pd_op.while_(self.copier[cond], starts, types, **op.attrs)
            self.define(body.args, loop.args)
            with Builder(loop.body):
                cf.yield_(self.region(body, [None, *body.args]))
            return loop.results
        loop = pd_op.while_((mask := self.mask(cond)).any(), [mask, *starts], **op.attrs)
        active, *state = loop.args
        self.define(body.args, state)
        with Builder(loop.body):
            _, *nexts = self.region(body, [None, *body.args])
            still = active & self.mask(terminator(body).operands[0])
            cf.yield_([still.any(), still, *_select(active, nexts, state)])
        return loop.results[1:]

    def branch(self, op: Op) -> Sequence[Value]:
        if op in self.varying:
            yes, no = (self.region(block, op.results) for block in op.blocks)
            return _select(self.mask(op.operands[0]), yes, no)
        branch = pd_op.if_(self.copier[op.operands[0]], list(map(self.type_of, op.results)))
        for old, new in zip(op.blocks, branch.op.blocks):
            with Builder(new):
                cf.yield_(self.region(old, op.results))
        return branch.results

    def push(self, op: Op) -> None:
        inlet, *values = op.operands
        slots = [cf.Slot(cf.stack_of(op), position) for position in range(len(values))]
        cf.tuple_push(self.copier[inlet], list(map(self.like, values, slots)))

    def pop(self, op: Op) -> Sequence[Value]:
        return cf.tuple_pop(self.copier[op.operands[0]], list(map(self.type_of, op.results)))

    def custom(self, op: Op) -> Any:
        if op.results[0] not in self.varying:
            return self.ordinary(op)
        count = len(op.results)
        rule = NamedRule.of(op.attrs["rule"], _batched_rule(rule_of(op), count))
        return op.definition.build(*map(self.spread, op.operands), rule=rule, results=count)


def _select(mask: Value, yes: Sequence[Value], no: Sequence[Value]) -> list[Value]:
    chooser = Lane(mask, True)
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
