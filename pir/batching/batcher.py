"""Batching (`vmap`): rebuild the ops of one batch element so that they compute the whole batch.

Each op's `vmap` rule adds a leading batch axis, which saves a loop over the batch:

    y = sum(x) {axis = [0]} : 3xf32 -> f32    =>    y = sum(x) {axis = [1]} : 8x3xf32 -> 8xf32

A loop or branch whose condition varies across the batch is predicated, or else runs sequentially,
one batch element at a time. Under predication an inactive element keeps computing, on operands that
cannot make an op fail, and its results are discarded:

    while cond(x): x = f(x)    =>    while any(active := cond(x)): x = where(active, f(x), x)

The tape records which elements were active in each iteration. That makes every element's tape as
long as the longest, so a CPU runs such loops on small chunks of the batch.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from xdsl.ir import Block, SSAValue

from pir.autodiff.custom_vjp import rule_of
from pir.batching.divergence import Divergence
from pir.batching.predication import chunk_size, keeps_zeros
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
from pir.transforms.licm import fits_any_sizes
from pir.transforms.loop_utils import stack_rows
from pir.transforms.mask_predication.rewriting import predicate_masks

ElementFunction = Callable[[Sequence[Value]], Sequence[Value]]


class Mask(NamedTuple):
    """The active batch elements. A loop body always has one, but a branch may have none."""

    active: Value
    may_be_empty: bool


def batch(
    function: ElementFunction, inputs: Sequence[Value], mask: Mask | None = None
) -> list[Value]:
    """`function` of each row of `inputs`, with its results stacked."""
    return [x.stacked() for x in batch_results(function, inputs, mask)]


def batch_results(
    function: ElementFunction, inputs: Sequence[Value], mask: Mask | None = None
) -> list[Batched]:
    """Like `batch`, but a result that is the same for each row is given only once."""
    # Trace one batch element into a temporary region.
    starts = [_element_like(x) for x in inputs]
    draft = pd_op.while_(False, starts)
    with Builder(draft.body):
        end = cf.yield_.create(function(draft.args), (), {})
    if is_for_gpu() and state.may_speculate:  # or x[mask] would differ in shape across the batch
        predicate_masks(draft.body, FOR_GPU, lambda op: True, is_final=False)
    results = list(end.operands)
    erase(end)
    ops = ops_of(draft.body)
    varying = Divergence(ops, draft.body.args, prefers_masks=is_for_gpu())
    batcher = Batcher(varying, dict(zip(draft.body.args, inputs)), mask, not is_for_gpu())
    batcher.run(ops, results)
    for op in (draft.op, *(start.op for start in starts)):
        erase(op)
    return list(map(batcher.operand, results))


def _element_like(x: Value) -> Any:
    return pd_op.full_with_tensor([size_of(x, axis) for axis in range(1, x.ndim)], 0, x.dtype)


class Batcher:
    def __init__(
        self, varying: Divergence, inputs: dict[SSAValue, Value], mask: Mask | None, may_chunk: bool
    ) -> None:
        self.varying, self.may_chunk = varying, may_chunk
        self.cloner = Cloner(inputs.items())
        self.batch, self.mask = next(iter(inputs.values())), mask
        #: The stacks that also hold the mask of each iteration.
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

    def operand(self, value: SSAValue) -> Batched:
        return Batched(self.cloner[value], value in self.varying, self.batch)

    def stacked(self, value: SSAValue) -> Any:
        return self.operand(value).stacked()

    def matching(self, value: SSAValue, target: Hashable) -> Any:
        """`value` with a batch axis if `target`, a value or a slot, has one."""
        return self.stacked(value) if target in self.varying else self.cloner[value]

    def type_of(self, value: SSAValue) -> TensorType:
        kind, size = tensor_type(value), self.batch.shape[0]
        return kind.with_shape((size, *kind.shape)) if value in self.varying else kind

    def define(self, old: Sequence[SSAValue], new: Sequence[Value]) -> None:
        self.cloner.values.update(zip(old, (x.ssa for x in new), strict=True))

    def run(self, ops: Sequence[Op], kept: Sequence[SSAValue]) -> None:
        """`kept` are needed afterwards, though no op may use them."""
        pending: list[Op] = []
        for op in ops:
            if self.varying.is_sequential(op):
                pending.append(op)
                continue
            if op not in self.varying.spanned:
                self.sequentially(pending, kept)
                pending = []
            if op.definition is not builtin.combine:  # its users see through it
                with derived_from(op):
                    results = self.rules.get(op.kind, self.ordinary)(op)
                self.define(op.results, unpack(results))
        self.sequentially(pending, kept)

    def region(self, ops: Sequence[Op], targets: Sequence[Hashable]) -> list[Value]:
        *computing, end = ops
        self.run(computing, ())
        return list(map(self.matching, end.operands, targets))

    def ordinary(self, op: Op) -> Any:
        definition, operands = op.definition, list(map(self.operand, op.inputs))
        has_varying_effect = definition.has_effect and any(x.varies for x in operands)
        if not (has_varying_effect or any(x in self.varying for x in op.results)):
            return self.unbatched(op, operands)
        if definition is builtin.split:
            return list(map(self.matching, op.inputs, op.results))
        guarded = self.guarded(op, operands)
        rule = definition.vmap
        if rule and guarded and (results := rule(*guarded, **op.attrs)) is not None:
            return results
        is_static = all(tensor_type(x).is_static for x in op.inputs)
        if definition.expand is None or not (is_static or definition.kernel is None):
            self.sequentially([op], op.results)
            return [self.cloner[x] for x in op.results]

        def expanded(elements: Sequence[Value]) -> Sequence[Value]:
            given = iter(elements)
            values = [next(given) if x.varies else x.value for x in operands]
            return expand(definition, values, op.attrs)

        return batch(expanded, [x.value for x in operands if x.varies], self.mask)

    def unbatched(self, op: Op, operands: Sequence[Batched]) -> Sequence[Value]:
        """An op with one result for the whole batch. It reads only the shape of what varies."""
        definition = op.definition
        values = [_element_like(x.value) if x.varies else x.value for x in operands]

        def build() -> Sequence[Value]:
            return handles(definition.create(values, op.result_types, op.attrs).results)

        is_safe = keeps_zeros(definition) and not definition.can_raise(op) and fits_any_sizes(op)
        if is_safe or cf.is_stack_op(definition) or not (self.mask and self.mask.may_be_empty):
            return build()
        return _only_if(self.mask.active.any(), build, op.results)

    def guarded(self, op: Op, operands: Sequence[Batched]) -> Sequence[Batched] | None:
        """Operands on which inactive elements neither raise nor leak NaN into a gradient."""
        if self.mask is None:
            return operands
        safe = safe_operands_of(op)
        if safe is None or (self.mask.may_be_empty and not fits_any_sizes(op)):
            return None
        guarded, active = list(operands), Batched.of(self.mask.active)
        for k, x in enumerate(operands):
            may_leak = x.varies and x.value.type.is_inexact and not keeps_zeros(op.definition)
            if may_leak or (k in safe and (x.varies or self.mask.may_be_empty)):
                keeps = active.aligned(x.ndim) if x.varies else active.value.any()
                guarded[k] = x._replace(value=pd_op.where(keeps, x.value, safe.get(k, int)()))
        return guarded

    def sequentially(self, ops: Sequence[Op], kept: Sequence[SSAValue]) -> None:
        if not ops:
            return
        inside = set(walk(ops))
        needed = [
            x
            for op in ops
            for x in op.results
            if x in kept or any(use.operation not in inside for use in x.uses)
        ]

        width = min(chunk_size(ops, self.varying), self.batch.shape[0])
        if width > 1 and self.may_chunk and not self.mask:
            return self.in_chunks(ops, needed, width)

        def one_element() -> Sequence[Value]:
            outer = ((x, self.cloner[x]) for x in outer_values(ops))
            cloner = Cloner((x, new[position] if x in self.varying else new) for x, new in outer)
            cloner.copy(ops)
            return [cloner[x] for x in needed]

        with derived_from(ops[0]):
            count, first = pd_op.numel(self.batch, 0), pd_op.full((), 0, INT64)
            loop = pd_op.while_(first < count, [first])
            with Builder(loop.body):
                (position,) = loop.args
                if self.mask:
                    rows = _only_if(self.mask.active[position], one_element, needed)
                else:
                    rows = one_element()
                following = position + 1
                cf.yield_([following < count, following])
            self.define(needed, stack_rows(loop.op, position, rows, self.batch))

    def in_chunks(self, ops: Sequence[Op], needed: Sequence[SSAValue], width: int) -> None:
        """`width` elements at a time. The last chunk overlaps the one before, to be full."""
        count, outer = self.batch.shape[0], {x: self.operand(x) for x in outer_values(ops)}

        def one_chunk(done: Value, *stacked: Value) -> list[Value]:
            first = pd_op.minimum(done, count - width)
            chunk = slice(first, first + width)
            rows = {x: new.value[chunk] for x, new in outer.items() if new.varies}
            inner = Batcher(Divergence(ops, rows, prefers_masks=True), rows, None, may_chunk=False)
            shared = [x for x in outer if x not in rows]
            inner.define(shared, [outer[x].value for x in shared])
            inner.run(ops, needed)
            filled = (whole.at[chunk].set(inner.stacked(x)) for whole, x in zip(stacked, needed))
            return [done + width, *filled]

        with derived_from(ops[0]):
            blanks = [pd_op.full(kind.shape, 0, kind.dtype) for kind in map(self.type_of, needed)]
            _, *stacked = repeat(lambda done, *_: done < count, one_chunk, [0, *blanks])
        self.define(needed, stacked)

    def as_mask(self, cond: SSAValue) -> Any:
        return self.stacked(cond).reshape(-1)

    def among_active(self, holds: Value) -> Any:
        return holds & self.mask.active if self.mask else holds

    def select(
        self, mask: Value, yes: Sequence[Value], no: Sequence[Value], targets: Sequence[SSAValue]
    ) -> list[Value]:
        """A target that does not vary takes `yes`."""
        chooser = Batched.of(mask)
        return [
            pd_op.where(chooser.aligned(a.ndim - 1), a, b)
            if a is not b and x in self.varying
            else a
            for a, b, x in zip(yes, no, targets)
        ]

    @contextmanager
    def under(self, mask: Mask | None) -> Iterator[None]:
        outer, self.mask = self.mask, mask
        yield
        self.mask = outer

    def loop(self, op: Op) -> Sequence[Value]:
        body, cond = LoopLike(op).body, LoopLike(op).condition
        starts = list(map(self.matching, LoopLike(op).starts, body.args))
        pop = self.varying.first_pops.get(op)
        if op in self.varying and pop is None:
            return self.masked_loop(op, starts)
        enters, mask = self.cloner[cond], self.mask
        if mask and mask.may_be_empty and pop is None:
            enters = enters & mask.active.any()
        loop = pd_op.while_(enters, starts, list(map(self.type_of, body.args)), **op.attrs)
        self.define(body.args, loop.args)
        with Builder(loop.body):
            if op in self.varying and pop:
                cf.yield_(self.backward_iteration(body, pop, loop.args))
            else:
                with self.under(mask and Mask(mask.active, False)):
                    cf.yield_(self.region(ops_of(body), [None, *body.args]))
        return loop.results

    def masked_loop(self, op: Op, starts: Sequence[Value]) -> Sequence[Value]:
        (body,), entering = op.blocks, self.among_active(self.as_mask(LoopLike(op).condition))
        loop = pd_op.while_(entering.any(), [entering, *starts], **op.attrs)
        active, *variables = loop.args
        self.define(body.args, variables)
        with Builder(loop.body), self.under(Mask(active, False)):
            _, *nexts = self.region(ops_of(body), [None, *body.args])
            still = active & self.as_mask(LoopLike(op).next_condition)
            cf.yield_([still.any(), still, *self.select(active, nexts, variables, body.args)])
        return loop.results[1:]

    def backward_iteration(self, body: Block, pop: Op, variables: Sequence[Value]) -> list[Value]:
        """Run by the elements that were active in the forward iteration, as the tape records."""
        types = [*map(self.type_of, pop.results), TensorType(self.batch.shape[:1], BOOL)]
        *saved, active = cf.tuple_pop(self.cloner[pop.operands[0]], types)
        self.define(pop.results, saved)
        with self.under(Mask(active, False)):
            rest = [op for op in ops_of(body) if op is not pop]
            again, *nexts = self.region(rest, [None, *body.args])
        return [again, *self.select(active, nexts, variables, body.args)]

    def branch(self, op: Op) -> Sequence[Value]:
        if op in self.varying:
            holds, results = self.as_mask(IfLike(op).condition), []
            for block, taking in zip(op.blocks, (holds, ~holds)):
                with self.under(Mask(self.among_active(taking), True)):
                    results.append(self.region(ops_of(block), op.results))
            return self.select(holds, results[0], results[1], op.results)
        branch = pd_op.if_(self.cloner[IfLike(op).condition], list(map(self.type_of, op.results)))
        for old, new in zip(op.blocks, branch.op.blocks):
            with Builder(new):
                cf.yield_(self.region(ops_of(old), op.results))
        return branch.results

    def push(self, op: Op) -> None:
        (inlet, *values), stack = op.operands, cf.stack_of(op)
        entry = [self.matching(x, cf.Slot(stack, position)) for position, x in enumerate(values)]
        masks = [self.mask.active] if self.mask and stack in self.with_masks else []
        cf.tuple_push(self.cloner[inlet], [*entry, *masks])

    def pop(self, op: Op) -> Sequence[Value]:
        return cf.tuple_pop(self.cloner[op.operands[0]], list(map(self.type_of, op.results)))

    def custom(self, op: Op) -> Any:
        if op.results[0] not in self.varying:
            return self.ordinary(op)
        count = len(op.results)
        rule = Labelled(op.attrs["rule"], _batched_rule(rule_of(op), count))
        return op.definition.build(*map(self.stacked, op.operands), rule=rule, results=count)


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


def _batched_rule(rule: Forward, count: int) -> Forward:
    """A user's rule for `count` results, which is batched when it is needed."""

    def forward(inputs: Sequence[Value]) -> tuple[Sequence[Value], Sequence[Value], Backward]:
        backwards = []

        def one_element(elements: Sequence[Value]) -> Sequence[Value]:
            outs, residuals, backward = rule(elements)
            backwards.append(backward)
            return [*outs, *residuals]

        stacked = batch(one_element, inputs)
        return stacked[:count], stacked[count:], _batched_backward(backwards[0])

    return forward


def _batched_backward(backward: Backward) -> Backward:
    def batched(residuals: Sequence[Value], grads: Sequence[Value]) -> list[Value | None]:
        found: list[Value | None] = []

        def one_element(elements: Sequence[Value]) -> Sequence[Value]:
            found.extend(backward(elements[len(grads) :], elements[: len(grads)]))
            return [grad for grad in found if grad is not None]

        stacked = iter(batch(one_element, [*grads, *residuals]))
        return [None if grad is None else next(stacked) for grad in found]

    return batched
