"""`vmap`: the ops of one lane built again for all lanes.

Lanes run in step where they can. A loop or branch whose condition differs between them runs under
a mask if a lane that has dropped out can do no harm in it, and otherwise lane by lane.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any

from xdsl.ir import Block, SSAValue

from pir.autodiff.batch_rules import Lane, rule_for
from pir.autodiff.custom import rule_of
from pir.autodiff.divergence import varying
from pir.autodiff.structured import repeated, stack_rows
from pir.core.builder import Builder, derived_from
from pir.core.copying import Copier
from pir.core.definition import unpack
from pir.core.expansion import expand
from pir.core.operation import Op, erase, ops_of, outer_values, terminator, walk
from pir.core.types import INT64, TensorType, tensor_type
from pir.core.value import Value, handles
from pir.dialects import builtin, cf, pd_op
from pir.dialects.pd_op.custom import NamedRule

LaneFunction = Callable[[Sequence[Value]], Sequence[Value]]


def batch(function: LaneFunction, inputs: Sequence[Value]) -> list[Value]:
    """`function` of each row of `inputs`, with its results stacked."""
    # One lane is traced into a region of its own, which is then dropped.
    starts = [_one_lane_like(x) for x in inputs]
    draft = pd_op.while_(False, starts)
    with Builder(draft.body):
        results = function(draft.args)
    ops = ops_of(draft.body)
    batcher = _Batcher(ops, dict(zip(draft.body.args, inputs)), inputs[0])
    batcher.run(ops, [x.ssa for x in results])
    stacked = [batcher.spread(batcher.lane(x.ssa)) for x in results]
    erase(draft.op)
    for start in starts:
        erase(start.op)
    return stacked


def _one_lane_like(x: Value) -> Any:
    if min(x.shape[1:], default=0) >= 0:
        return pd_op.full(x.shape[1:], 0, x.dtype)
    return pd_op.sum(pd_op.zeros_like(x), 0, dtype=x.dtype)


def _is_harmless(op: Op) -> bool:
    """Whether a lane may run the regions of `op` though its condition is false.

    Its NaNs must not reach a gradient that the lanes share, as they would through a matmul.
    """
    return (
        tensor_type(op.operands[0]).size == 1
        and all(
            (
                kind.is_elementwise
                or kind.is_cheap
                or kind.is_terminator
                or kind is pd_op.if_
                or inner.name in _FOLDS
            )
            and not (kind.has_effect or kind.can_raise(inner))
            and all(tensor_type(x).is_static for x in inner.results)
            for inner in walk([op])
            if inner is not op and (kind := inner.definition)
        )
        and all(tensor_type(x).is_static for x in op.results)
    )


_FOLDS = {f"pd_op.{name}" for name in ("sum", "mean", "max", "min", "any", "all")}


class _Batcher:
    def __init__(self, ops: Sequence[Op], inputs: dict[SSAValue, Value], lanes_of: Value) -> None:
        self.varying = varying(ops, inputs)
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

    def spread(self, x: Lane) -> Any:
        return x.value if x.varies else repeated(x.value, self.lanes_of)

    def like(self, value: SSAValue, target: Any) -> Any:
        """`value` with an axis of lanes if `target`, a value or a slot, has one."""
        return self.spread(self.lane(value)) if target in self.varying else self.copier[value]

    def type_of(self, value: SSAValue) -> TensorType:
        kind = tensor_type(value)
        return (
            kind.with_shape((self.lanes_of.shape[0], *kind.shape))
            if value in self.varying
            else kind
        )

    def define(self, old: Sequence[SSAValue], new: Sequence[Value]) -> None:
        self.copier.values.update(zip(old, (x.ssa for x in new), strict=True))

    def run(self, ops: Sequence[Op], kept: Sequence[SSAValue]) -> None:
        """`kept` are needed afterwards, though no op may use them."""
        for diverges, group in groupby(
            ops, lambda op: op in self.varying and not (op.regions and _is_harmless(op))
        ):
            if diverges:
                self.lane_by_lane(list(group), kept)
                continue
            for op in group:
                if op.definition is not builtin.combine:  # its users see through it
                    with derived_from(op):
                        self.define(
                            op.results, unpack(self.rules.get(op.definition, self.ordinary)(op))
                        )

    def region(self, block: Block, targets: Sequence[Any]) -> list[Value]:
        self.run(ops_of(block)[:-1], ())
        return list(map(self.like, terminator(block).operands, targets))

    def ordinary(self, op: Op) -> Any:
        definition, operands = op.definition, list(map(self.lane, op.inputs))
        if not any(x in self.varying for x in op.results) and not (
            definition.has_effect and any(x.varies for x in operands)
        ):
            # Any operand that varies is read only for its shape.
            values = [_one_lane_like(x.value) if x.varies else x.value for x in operands]
            return handles(definition.create(values, op.result_types, op.attrs).results)
        if definition is builtin.split:
            return [x.value for x in operands]
        if (rule := rule_for(op)) and (results := rule(op, operands, self.spread)) is not None:
            return results
        if definition.expand is None or definition.kernel is not None:
            self.lane_by_lane([op], op.results)
            return [self.copier[x] for x in op.results]

        def expanded(lanes: Sequence[Value]) -> Sequence[Value]:
            given = iter(lanes)
            return expand(
                definition, [next(given) if x.varies else x.value for x in operands], op.attrs
            )

        return batch(expanded, [x.value for x in operands if x.varies])

    def lane_by_lane(self, ops: Sequence[Op], kept: Sequence[SSAValue]) -> None:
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
                outer = [(x, self.lane(x)) for x in outer_values(ops)]
                copier = Copier((x, it.value[lane] if it.varies else it.value) for x, it in outer)
                copier.copy(ops)
                following = lane + 1
                cf.yield_([following < count, following])
            self.define(
                needed, stack_rows(loop.op, lane, [copier[x] for x in needed], self.lanes_of)
            )

    def mask(self, cond: SSAValue) -> Any:
        return self.spread(self.lane(cond)).reshape(-1)

    def select(self, mask: Value, yes: Sequence[Value], no: Sequence[Value]) -> list[Value]:
        return [pd_op.where(Lane(mask, True).aligned(a.ndim - 1), a, b) for a, b in zip(yes, no)]

    def loop(self, op: Op) -> Sequence[Value]:
        (body,), (cond, *initial) = op.blocks, op.operands
        starts = list(map(self.like, initial, body.args))
        if op not in self.varying:
            loop = pd_op.while_(
                self.copier[cond], starts, list(map(self.type_of, body.args)), **op.attrs
            )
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
            cf.yield_([still.any(), still, *self.select(active, nexts, state)])
        return loop.results[1:]

    def branch(self, op: Op) -> Sequence[Value]:
        if op in self.varying:
            yes, no = (self.region(block, op.results) for block in op.blocks)
            return self.select(self.mask(op.operands[0]), yes, no)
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
        """The rule is mapped over the lanes too, once it is needed."""
        if op.results[0] not in self.varying:
            return self.ordinary(op)
        count, name = len(op.results), op.attrs["rule"]
        one_lane = rule_of(op)

        def forward(inputs: Sequence[Value]) -> Any:
            ways_back = []

            def both(lanes: Sequence[Value]) -> Sequence[Value]:
                outs, residuals, backward = one_lane(lanes)
                ways_back.append(backward)
                return [*outs, *residuals]

            def backward(residuals: Sequence[Value], grads: Sequence[Value]) -> list[Value | None]:
                found: list[Value | None] = []

                def present(lanes: Sequence[Value]) -> Sequence[Value]:
                    found.extend(ways_back[0](lanes[count:], lanes[:count]))
                    return [grad for grad in found if grad is not None]

                stacked = iter(batch(present, [*grads, *residuals]))
                return [None if grad is None else next(stacked) for grad in found]

            stacked = batch(both, inputs)
            return stacked[:count], stacked[count:], backward

        operands = (self.spread(self.lane(x)) for x in op.operands)
        return op.definition.build(*operands, rule=NamedRule.of(name, forward), results=count)
